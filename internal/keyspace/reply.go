package keyspace

import (
	"cmp"

	"github.com/tiercache/tiercache/xfetch"
)

// apply updates a step's entry from the replies.
func (b *Batch) apply(s step) {
	switch s.kind {
	case stepUses:
		b.applyUses(s.attempt, s.op)
	case stepDelegate:
		s.attempt.Lease = Won
		b.applyTags(s.attempt, stepCreate)
	default:
		b.applyKey(s)
	}
}

func (b *Batch) applyKey(s step) {
	a, r := s.attempt, &b.ops[s.op].Result
	if s.kind == stepReadAndClaim {
		if r.Text != "" {
			s.kind = stepCreate
		} else { // the key exists, or Redis is full and refuses the claim, but not the read
			s.kind, r = stepRead, &b.ops[s.op+1].Result
		}
	}
	if r.Err != nil {
		a.Err = r.Err
		return
	}
	var code byte
	if r.Text != "" {
		code = r.Text[0]
	}
	switch {
	case s.kind == stepRead:
		a.Raw = r.Text
	case s.kind == stepFill || s.kind == stepRelease:
		a.Lease, a.Awaited = Lost, code == stateAwaited
		if code == stateLeased || code == stateAwaited {
			a.Lease = Ended
		}
	case code == 0: // a first claim has found that the key exists
	case code == replyChanged:
		a.Lease, a.Raw = Unclaimed, r.Text[1:]
	case code == replyHeld:
		a.Lease, a.Holder = HeldByOther, r.Text[1:]
	default:
		a.Lease = Won
	}
	if s.kind != stepRelease {
		b.applyTags(a, s.kind)
	}
}

func (b *Batch) applyTags(a *Attempt, kind stepKind) {
	claimed := kind == stepClaim || kind == stepCreate
	if claimed {
		a.TagStamps = a.TagStamps[:0]
	}
	digest, exist := uint64(0), true
	for _, tag := range a.Tags {
		r := &b.ops[b.tags[tag]].Result
		if r.Err != nil {
			a.Err = r.Err
			return
		}
		stamp := tagStamp(tag, r.Text)
		digest, exist = digest+stamp, exist && stamp != 0 // a sum, since order means nothing
		if claimed {
			a.TagStamps = append(a.TagStamps, stamp)
		}
	}
	if kind == stepFill && digest != a.TagDigest {
		a.Lease = Lost
	}
	a.TagDigest, a.TagsExist = digest, exist
}

// applyUses takes the replies for a's parts from the ops that begin at next.
func (b *Batch) applyUses(a *Attempt, next int) {
	for i := range a.Uses {
		if u := &a.Uses[i]; u.Kind == xfetch.Part {
			u.Stamp, a.Err = xfetch.StampOf(b.ops[next].Text), cmp.Or(b.ops[next].Err, a.Err)
			next++
		} else {
			o := &b.ops[b.tags[u.Name]]
			u.Stamp, a.Err = tagStamp(u.Name, o.Text), cmp.Or(o.Err, a.Err)
		}
	}
}
