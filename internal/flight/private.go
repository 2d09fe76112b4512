package flight

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/scope"
)

// maxPrivateDepth ends a cycle of private loads, which have no flights to show it.
const maxPrivateDepth = 1000

// loadPrivately answers requests from the loader, on the caller's goroutine and with its
// context. Nobody joins such a load, nothing of it is stored, and it needs no slot, since a
// transaction that waited for one could hold the connection that the slot's holder needs.
func (r *read[K, V]) loadPrivately(s scope.Scope, requests []Request[K, V]) {
	var distinct []*Request[K, V]
	first := map[string]*Request[K, V]{}
	for i := range requests {
		if q := &requests[i]; q.open() && first[q.Name] == nil {
			first[q.Name], distinct = q, append(distinct, q)
		}
	}
	size := 1
	if r.LoadMany != nil {
		size = r.MaxBatch
	}
	s.Depth++
	for group := range slices.Chunk(distinct, size) {
		r.loadGroup(s, group)
	}
	for i := range requests {
		if q := &requests[i]; q.open() {
			q.Own, q.Err, q.Source = first[q.Name].Own, first[q.Name].Err, FromLoader
		}
	}
}

func (r *read[K, V]) loadGroup(s scope.Scope, group []*Request[K, V]) {
	keys := make([]K, len(group))
	for i, q := range group {
		keys[i] = q.Key
	}
	var values []*V
	err := callerGone(r.ctx)
	switch t, o := r.Table, (&origin[K, V]{batch: r.Batch, inline: r.inline}); {
	case err != nil:
	case t.closed():
		err = ErrClosed
	case s.Depth > maxPrivateDepth:
		err = t.Errorf("the load of %q needs its own result", group[0].Name)
	default:
		err = t.guard(r.ctx, o, s, func(ctx context.Context) (err error) {
			values, _, err = t.callLoader(ctx, o, keys)
			return err
		})
		if err != nil {
			err = t.Errorf("%w", err)
		}
	}
	for i, q := range group {
		switch q.Source = FromLoader; {
		case err != nil:
			q.Err = err
		case values[i] == nil:
			q.Err = r.NotFound
		default:
			q.Own = values[i]
		}
	}
}
