package l2

import (
	"context"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// leasedTagLife is how long a tag's version lasts for a load's sake. It is renewed
// with the lease.
const leasedTagLife = 2 * LeaseTime

// Batch is one exchange with Redis: a step for each of several entries, sent to
// all their nodes side by side. Add the steps, then call Send and Wait, after
// which the Batch must not be used.
type Batch struct {
	store *Store
	lane  pipe.Lane
	call  *pipe.Call
	ops   []pipe.Op
	steps []step
	tags  map[string]int // each tag's place in ops; a tag is asked about once
}

type step struct {
	entry *Entry
	kind  stepKind
	op    int
}

type stepKind uint8

const (
	stepRead stepKind = iota
	stepClaim
	stepCreate
	stepFill
	stepRelease
)

// Batch returns an empty batch with room for n steps.
func (s *Store) Batch(n int) *Batch {
	b, _ := s.spareBatches.Get().(*Batch)
	if b == nil {
		b = &Batch{store: s, call: pipe.NewCall(), tags: map[string]int{}}
	}
	b.lane, b.ops, b.steps = pipe.WriteLane, slices.Grow(b.ops, n), slices.Grow(b.steps, n)
	return b
}

// Read fetches e's bytes and the versions of its tags. A batch with a Read holds
// no other kind of step. expect is a guess at how many bytes there are.
func (b *Batch) Read(e *Entry, expect int) {
	b.lane = pipe.ReadLane
	b.add(e, stepRead, pipe.Op{Kind: pipe.Get, Expect: expect})
	for _, tag := range e.Tags {
		b.tagOp(tag, pipe.Op{Kind: pipe.Get})
	}
}

// Claim asks for the lease, unless the value is no longer the one in e.Raw, in
// which case it fetches the new one. It gives each tag a version. If await is set,
// another holder is told that it is awaited.
func (b *Batch) Claim(e *Entry, await bool) {
	if e.token == nil && e.Raw == "" {
		// A first claim of an absent key costs Redis far less than a script. If it
		// fails, the lease is Unclaimed, and the next Claim finds out why.
		b.add(e, stepCreate, pipe.Op{Kind: pipe.Command, Args: append(e.setLease(), "nx")})
	} else {
		b.add(e, stepClaim, pipe.Op{Kind: pipe.Eval, Script: claimScript, Args: []any{e.newLease(), xfetch.Stamp(e.Raw), await}})
	}
	b.keepTags(e, pipe.FreshRandom{}, leasedTagLife)
}

// Seize replaces whatever the key holds with a lease for e, which fences every
// load in flight as a delete would.
func (b *Batch) Seize(e *Entry) {
	b.add(e, stepCreate, pipe.Op{Kind: pipe.Command, Args: e.setLease()})
	b.keepTags(e, pipe.FreshRandom{}, leasedTagLife)
}

// Fill stores an envelope if the lease is still e's, and makes e's tags last as
// long. The lease is Lost if a tag has another version by then.
func (b *Batch) Fill(e *Entry, envelope string, life time.Duration) {
	b.add(e, stepFill, pipe.Op{Kind: pipe.Eval, Script: fillScript, Args: []any{e.token.held(), envelope, millis(life)}})
	b.keepTags(e, "", life)
}

// Release gives up e's lease, and keeps or deletes the value under it.
func (b *Batch) Release(e *Entry, keepValue bool) {
	b.add(e, stepRelease, pipe.Op{Kind: pipe.Eval, Script: releaseScript, Args: []any{e.token.held(), keepValue}})
}

// Renew extends e's lease. It does not update e, so nobody need Wait. A batch with
// a Renew holds no other kind of step.
func (b *Batch) Renew(e *Entry) {
	b.lane = pipe.ControlLane
	b.ops = append(b.ops, pipe.Op{Kind: pipe.Eval, Key: e.Key, Script: renewScript, Args: []any{e.token.held()}})
	b.keepTags(e, "", leasedTagLife)
}

func (b *Batch) add(e *Entry, kind stepKind, o pipe.Op) {
	o.Key = e.Key
	b.steps = append(b.steps, step{e, kind, len(b.ops)})
	b.ops = append(b.ops, o)
}

func (b *Batch) keepTags(e *Entry, newVersion any, life time.Duration) {
	for _, tag := range e.Tags {
		o := b.tagOp(tag, pipe.Op{Kind: pipe.Eval, Script: tagScript, Args: []any{newVersion, int64(0)}})
		o.Args[1] = max(o.Args[1].(int64), millis(life))
	}
}

// tagOp returns the batch's op for a tag, which is o if it had none.
func (b *Batch) tagOp(tag string, o pipe.Op) *pipe.Op {
	i, ok := b.tags[tag]
	if !ok {
		o.Key = b.store.TagPrefix() + tag
		i, b.ops = len(b.ops), append(b.ops, o)
		b.tags[tag] = i
	}
	return &b.ops[i]
}

// Send starts the exchange, and returns b without waiting.
func (b *Batch) Send() *Batch {
	b.store.pipe.Send(b.call, b.lane, b.ops)
	return b
}

// Wait updates the entries, once every node has answered or run out of time.
func (b *Batch) Wait() { _ = b.WaitContext(context.Background()) }

// WaitContext is Wait, unless ctx ends first. Then it changes nothing, and returns
// the error.
func (b *Batch) WaitContext(ctx context.Context) error {
	if err := b.call.Wait(ctx); err != nil {
		return err
	}
	for _, s := range b.steps {
		b.apply(s)
	}
	b.recycle()
	return nil
}

func (b *Batch) recycle() {
	for i := range b.ops {
		if b.ops[i].Err != nil {
			return // a sender that was given up on may still be reading the ops
		}
	}
	if cap(b.ops) <= pipe.MaxExchangeOps {
		clear(b.ops)
		clear(b.steps)
		clear(b.tags)
		b.ops, b.steps = b.ops[:0], b.steps[:0]
		b.store.spareBatches.Put(b)
	}
}

func (b *Batch) apply(s step) {
	e, r := s.entry, b.ops[s.op].Result
	if r.Err != nil {
		e.Err = r.Err
		return
	}
	var code byte
	if r.Text != "" {
		code = r.Text[0]
	}
	switch s.kind {
	case stepRead:
		e.Raw = r.Text
	case stepCreate:
		if r.Text != "" {
			e.Lease = Won
		}
	case stepClaim:
		switch code {
		case replyChanged:
			e.Lease, e.Raw = Unclaimed, r.Text[1:]
		case replyHeld:
			e.Lease, e.Holder = Held, r.Text[1:]
		default:
			e.Lease = Won
		}
	case stepFill, stepRelease:
		if e.Lease, e.Awaited = Lost, code == replyAwaited; e.Awaited || code == replyWon {
			e.Lease = Ended
		}
	}
	if s.kind != stepRelease {
		b.applyTags(e, s.kind == stepFill)
	}
}

func (b *Batch) applyTags(e *Entry, filled bool) {
	digest, exist := uint64(0), true
	for _, tag := range e.Tags {
		r := b.ops[b.tags[tag]].Result
		if r.Err != nil {
			e.Err = r.Err
			return
		}
		exist = exist && r.Text != ""
		digest += xxhash.Sum64String(r.Text + " " + tag) // a sum, since order means nothing
	}
	if filled && digest != e.TagDigest {
		e.Lease = Lost
	}
	e.TagDigest, e.TagsExist = digest, exist
}
