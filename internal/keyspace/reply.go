package keyspace

import (
	"cmp"

	"github.com/tiercache/tiercache/xfetch"
)

// apply updates a step's entry from the replies.
func (b *Batch) apply(s step) {
	switch s.kind {
	case stepUses:
		b.applyUses(s.entry, s.op)
	case stepDelegate:
		s.entry.Lease = Won
		b.applyTags(s.entry, stepCreate)
	default:
		b.applyKey(s)
	}
}

func (b *Batch) applyKey(s step) {
	e, r := s.entry, &b.ops[s.op].Result
	if s.kind == stepReadAndClaim {
		if r.Text != "" {
			s.kind = stepCreate
		} else { // the key exists, or Redis is full and refuses the claim, but not the read
			s.kind, r = stepRead, &b.ops[s.op+1].Result
		}
	}
	if r.Err != nil {
		e.Err = r.Err
		return
	}
	var code byte
	if r.Text != "" {
		code = r.Text[0]
	}
	switch {
	case s.kind == stepRead:
		e.Raw = r.Text
	case s.kind == stepFill || s.kind == stepRelease:
		e.Lease, e.Awaited = Lost, code == stateAwaited
		if code == stateLeased || code == stateAwaited {
			e.Lease = Ended
		}
	case code == 0: // a first claim has found that the key exists
	case code == replyChanged:
		e.Lease, e.Raw = Unclaimed, r.Text[1:]
	case code == replyHeld:
		e.Lease, e.Holder = Held, r.Text[1:]
	default:
		e.Lease = Won
	}
	if s.kind != stepRelease {
		b.applyTags(e, s.kind)
	}
}

func (b *Batch) applyTags(e *Entry, kind stepKind) {
	claimed := kind == stepClaim || kind == stepCreate
	if claimed {
		e.TagStamps = e.TagStamps[:0]
	}
	digest, exist := uint64(0), true
	for _, tag := range e.Tags {
		r := &b.ops[b.tags[tag]].Result
		if r.Err != nil {
			e.Err = r.Err
			return
		}
		stamp := tagStamp(tag, r.Text)
		digest, exist = digest+stamp, exist && stamp != 0 // a sum, since order means nothing
		if claimed {
			e.TagStamps = append(e.TagStamps, stamp)
		}
	}
	if kind == stepFill && digest != e.TagDigest {
		e.Lease = Lost
	}
	e.TagDigest, e.TagsExist = digest, exist
}

// applyUses takes the replies for e's parts from the ops that begin at next.
func (b *Batch) applyUses(e *Entry, next int) {
	for i := range e.Uses {
		if u := &e.Uses[i]; u.Kind == xfetch.Part {
			u.Stamp, e.Err = xfetch.StampOf(b.ops[next].Text), cmp.Or(b.ops[next].Err, e.Err)
			next++
		} else {
			o := &b.ops[b.tags[u.Name]]
			u.Stamp, e.Err = tagStamp(u.Name, o.Text), cmp.Or(o.Err, e.Err)
		}
	}
}
