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
	var keys []K
	places := map[string]int{} // in keys
	for i := range requests {
		q := &requests[i]
		if _, seen := places[q.Name]; !seen && q.open() {
			places[q.Name], keys = len(keys), append(keys, q.Key)
		}
	}
	size := 1
	if r.LoadMany != nil {
		size = r.MaxBatch
	}
	s.Depth++
	var answers []Answer[K, V]
	for batch := range slices.Chunk(keys, size) {
		values, err := r.callPrivately(s, batch)
		for i := range batch {
			a := Answer[K, V]{Err: err, Source: FromLoader}
			if err == nil && values[i] == nil {
				a.Err = r.NotFound
			} else if err == nil {
				a.Own = values[i]
			}
			answers = append(answers, a)
		}
	}
	for i := range requests {
		if q := &requests[i]; q.open() {
			q.Answer = answers[places[q.Name]]
		}
	}
}

func (r *read[K, V]) callPrivately(s scope.Scope, keys []K) (values []*V, err error) {
	t, o := r.Table, &origin[K, V]{batch: r.Batch, inline: r.inline}
	switch gone := callerGone(r.ctx); {
	case t.closed():
		return nil, ErrClosed
	case gone != nil:
		return nil, gone
	case s.Depth > maxPrivateDepth:
		return nil, t.Errorf("the load of %q needs its own result", t.Keys.Spell(keys[0]))
	}
	err = t.guard(r.ctx, o, s, func(ctx context.Context) (err error) {
		values, _, err = t.callLoader(ctx, o, keys)
		return err
	})
	if err != nil {
		return nil, t.Errorf("%w", err)
	}
	return values, nil
}
