// Package scope is what a context tells the caches: that it is a loader's, that it is
// inside a transaction, or that it bypasses them. All three share one context key.
package scope

import (
	"context"
	"runtime"
	"sync/atomic"
)

// Scope is what one context carries. The zero Scope is that of an ordinary read.
type Scope struct {
	Load      *Load       // the call to a loader that is given this context
	Untracked bool        // reads do not become parts of Load
	Bypass    bool        // reads are private loads
	Tx        Transaction // reads are private loads, and writes are held back
	Depth     int         // how many private loads enclose one another here
}

// Transaction is a call to InTx.
type Transaction interface{ Ended() bool }

// Private reports whether reads load for their caller alone, and store nothing.
func (s Scope) Private() bool { return s.Bypass || s.Tx != nil }

type key struct{}

// inUse counts the scopes, in the whole process, that can still change what a read does.
var inUse atomic.Int64

// Applies reports whether ctx has a scope that changes what a read does. While no context
// can have one, an L1 hit is spared the walk up its own.
func Applies(ctx context.Context) bool { return inUse.Load() != 0 && applies(ctx) }

func applies(ctx context.Context) bool {
	found, ok := ctx.Value(key{}).(*Scope)
	if !ok {
		return false
	}
	s := found.current()
	return s.Load != nil || s.Private()
}

// Of returns ctx's scope, without a load or a transaction that has ended: a context can
// outlive either.
func Of(ctx context.Context) Scope {
	if inUse.Load() == 0 {
		return Scope{}
	}
	found, ok := ctx.Value(key{}).(*Scope)
	if !ok {
		return Scope{}
	}
	return found.current()
}

func (s Scope) current() Scope {
	if s.Load != nil && s.Load.ended.Load() {
		s.Load = nil
	}
	if s.Tx != nil && s.Tx.Ended() {
		s.Tx = nil
	}
	return s
}

// Enter returns a context with a scope, which counts until leave is called.
func Enter(ctx context.Context, s Scope) (_ context.Context, leave func()) {
	inUse.Add(1)
	return context.WithValue(ctx, key{}, &s), func() { inUse.Add(-1) }
}

// With is Enter for a scope that has no end. It counts until its context is garbage.
func With(ctx context.Context, s Scope) context.Context {
	inUse.Add(1)
	runtime.AddCleanup(&s, func(struct{}) { inUse.Add(-1) }, struct{}{})
	return context.WithValue(ctx, key{}, &s)
}

// Narrow is Enter for a scope that means nothing once the one around it has ended.
func Narrow(ctx context.Context, s Scope) context.Context { return context.WithValue(ctx, key{}, &s) }
