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
	Untracked bool        // reads do not become parts of Load
	Bypass    bool        // reads are private loads
	Tx        Transaction // reads are private loads, and writes are held back
}

// Transaction is a call to InTx.
type Transaction interface{ Ended() bool }

// Private reports whether reads load for their caller alone, and store nothing.
func (s Scope) Private() bool { return s.Bypass || s.Tx != nil }

type key struct{}

// inUse counts the scopes, in the whole process, that can still change what a read does.
var inUse atomic.Int64

// InUse reports whether any context may have a scope. While none does, an L1 hit is
// spared the walk up its context.
func InUse() bool { return inUse.Load() != 0 }

// Of returns ctx's scope, without a load or a transaction that has ended: a context can
// outlive either.
func Of(ctx context.Context) Scope {
	if !InUse() {
		return Scope{}
	}
	found, ok := ctx.Value(key{}).(*Scope)
	if !ok {
		return Scope{}
	}
	s := *found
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
