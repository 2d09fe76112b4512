package keyspace

import (
	"context"
	"encoding"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// leasedTagLife is how long a tag's token lasts for a load's sake. It is renewed
// with the lease.
const leasedTagLife = 2 * LeaseTime

// Batch is one exchange with Redis: a step for each of several entries, sent to
// all their nodes side by side. Add the steps, then call Send and Wait, after
// which the Batch must not be used.
type Batch struct {
	store *Store
	lane  pipe.Lane // the ReadLane until a step writes
	call  *pipe.Call
	ops   []pipe.Op
	steps []step
	tags  map[string]int // each tag's place in ops; a tag is asked about once
}

type step struct {
	attempt *Attempt
	kind    stepKind
	op      int // the first of its own, in ops
}

type stepKind uint8

const (
	stepRead stepKind = iota
	stepReadAndClaim
	stepClaim
	stepCreate
	stepDelegate
	stepUses
	stepFill
	stepRelease
)

// Batch returns an empty batch with room for n steps.
func (s *Store) Batch(n int) *Batch {
	b, _ := s.spareBatches.Get().(*Batch)
	if b == nil {
		b = &Batch{store: s, call: pipe.NewCall(), tags: map[string]int{}}
	}
	b.lane, b.ops, b.steps = pipe.ReadLane, slices.Grow(b.ops, n), slices.Grow(b.steps, n)
	return b
}

// Read fetches a's bytes and the tokens of its tags. expect is a guess at how many bytes
// there are.
func (b *Batch) Read(a *Attempt, expect int) {
	b.steps = append(b.steps, step{a, stepRead, len(b.ops)})
	b.ops = append(b.ops, pipe.Op{Kind: pipe.Get, Key: a.Key, Expect: expect})
	for _, tag := range a.Tags {
		b.tagOp(tag)
	}
}

// ReadAndClaim is Read for a key that is likely to be absent. If it is, the lease is Won.
func (b *Batch) ReadAndClaim(a *Attempt, expect int) {
	b.write(a, stepReadAndClaim, pipe.Op{Kind: pipe.Command, Args: append(a.setLease(), "nx")})
	b.ops = append(b.ops, pipe.Op{Kind: pipe.Get, Key: a.Key, Expect: expect})
	b.makeTags(a)
}

// Claim asks for the lease, unless the value is no longer the one in a.Raw, in
// which case it fetches the new one. It gives each tag a token. If await is set,
// another holder is told that it is awaited.
func (b *Batch) Claim(a *Attempt, await bool) {
	if a.holder == nil && a.Raw == "" {
		// A first claim of an absent key costs Redis far less than a script. If it
		// fails, the lease is Unclaimed, and the next Claim finds out why.
		b.write(a, stepCreate, pipe.Op{Kind: pipe.Command, Args: append(a.setLease(), "nx")})
	} else {
		b.write(a, stepClaim, pipe.Op{Kind: pipe.Eval, Script: claimScript, Args: []any{a.claim(), xfetch.WriteID(a.Raw), await}})
	}
	b.makeTags(a)
}

// Seize replaces whatever the key holds with a lease for a, which fences every
// load in flight as a delete would.
func (b *Batch) Seize(a *Attempt) {
	b.write(a, stepCreate, pipe.Op{Kind: pipe.Command, Args: a.setLease()})
	b.makeTags(a)
}

// Delegate is Seize for a lease that the caller has another script write. It returns that
// script's argument, and asks only about the tags.
func (b *Batch) Delegate(a *Attempt) encoding.BinaryMarshaler {
	b.lane = pipe.WriteLane
	b.steps = append(b.steps, step{attempt: a, kind: stepDelegate})
	b.makeTags(a)
	return a.claim()
}

// Check gives each of a.Uses the stamp that it has now, or zero if Redis lacks it. Of a
// part it fetches only the header.
func (b *Batch) Check(a *Attempt) {
	b.steps = append(b.steps, step{a, stepUses, len(b.ops)})
	for _, u := range a.Uses {
		if u.Kind == xfetch.Part {
			key := b.store.prefix + ":" + u.Name
			b.ops = append(b.ops, pipe.Op{Kind: pipe.Command, Key: key, Args: []any{"getrange", key, 0, xfetch.HeaderSize - 1}})
		}
	}
	for _, u := range a.Uses {
		if u.Kind != xfetch.Part {
			b.tagOp(u.Name)
		}
	}
}

// Tag gives each of a.Uses, which are all tags, a token that lasts at least for life, and
// that token's stamp.
func (b *Batch) Tag(a *Attempt, life time.Duration) {
	b.lane = pipe.WriteLane
	b.steps = append(b.steps, step{a, stepUses, len(b.ops)})
	for _, u := range a.Uses {
		b.keepTag(u.Name, max(life, leasedTagLife)).Args[0] = newToken(a.Position)
	}
}

// Fill stores an envelope if the lease is still a's, and makes a's tags last as
// long. The lease is Lost if a tag has another token by then.
func (b *Batch) Fill(a *Attempt, envelope string, life time.Duration) {
	b.write(a, stepFill, pipe.Op{Kind: pipe.Eval, Script: fillScript, Args: []any{a.holder.held(), envelope, millis(life)}})
	for _, tag := range a.Tags {
		b.keepTag(tag, life)
	}
}

// Release gives up a's lease, and keeps or deletes the value under it.
func (b *Batch) Release(a *Attempt, keepValue bool) {
	b.write(a, stepRelease, pipe.Op{Kind: pipe.Eval, Script: releaseScript, Args: []any{a.holder.held(), keepValue}})
}

// Renew extends a's lease. It does not update a, so nobody need Wait. A batch with
// a Renew holds no other kind of step.
func (b *Batch) Renew(a *Attempt) {
	b.lane = pipe.ControlLane
	b.ops = append(b.ops, pipe.Op{Kind: pipe.Eval, Key: a.Key, Script: renewScript, Args: []any{a.holder.held()}})
	for _, tag := range a.Tags {
		b.keepTag(tag, leasedTagLife)
	}
}

func (b *Batch) write(a *Attempt, kind stepKind, o pipe.Op) {
	b.lane, o.Key = pipe.WriteLane, a.Key
	b.steps = append(b.steps, step{a, kind, len(b.ops)})
	b.ops = append(b.ops, o)
}

// tagOp returns the batch's op for a tag, which is a read unless another step needs more.
func (b *Batch) tagOp(tag string) *pipe.Op {
	i, ok := b.tags[tag]
	if !ok {
		i, b.ops = len(b.ops), append(b.ops, pipe.Op{Kind: pipe.Get, Key: b.store.TagPrefix() + tag})
		b.tags[tag] = i
	}
	return &b.ops[i]
}

// keepTag makes a tag's token last at least for life. The op's first argument is the token
// for a tag that has none.
func (b *Batch) keepTag(tag string, life time.Duration) *pipe.Op {
	o := b.tagOp(tag)
	if o.Kind == pipe.Get {
		o.Kind, o.Script, o.Args = pipe.Eval, tagScript, []any{"", int64(0)}
	}
	o.Args[1] = max(o.Args[1].(int64), millis(life))
	return o
}

func (b *Batch) makeTags(a *Attempt) {
	for _, tag := range a.Tags {
		b.keepTag(tag, leasedTagLife).Args[0] = newToken(a.Position)
	}
}

// Send starts the exchange, and does not wait.
func (b *Batch) Send() { b.store.pipe.Send(b.call, b.lane, b.ops) }

// Wait updates the entries, once every node has answered or run out of time. If ctx ends
// first, it changes nothing and returns the error.
func (b *Batch) Wait(ctx context.Context) error {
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
