package flight

import (
	"context"
	"math/rand/v2"
	"slices"
)

const (
	// probes is how many callers are tried alone before the source is taken to be down.
	probes = 3
	// maxFailuresInARow ends a split whose source has gone down meanwhile. Halving a batch
	// down to one bad key takes far fewer.
	maxFailuresInARow = 24
)

// split deals with a call that has failed. If it gathered the keys of several callers, one
// key may be at fault, and only its own callers should fail. But the source may be down, and
// must not then be asked more often than if nothing had been gathered. So a few callers are
// tried alone. Only if one of them succeeds are the rest halved until the fault is found.
func (t *Table[K, V]) split(ctx context.Context, j *job[K, V], err error) {
	callers := byCaller(j.flights)
	if len(callers) == 1 {
		t.fail(ctx, j, j.flights, err)
		return
	}
	rand.Shuffle(len(callers), func(a, b int) { callers[a], callers[b] = callers[b], callers[a] })
	allowed := min(probes, len(callers))
	if t.failing.Load() > 1 {
		allowed = min(probes, len(callers)-1) // with the call that has failed, no more than one for each
	}
	stack := [][][]*flight[K, V]{callers[allowed:]}
	stack = slices.AppendSeq(stack, slices.Chunk(callers[:allowed], 1))

	for len(stack) > 0 && allowed > 0 {
		part := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if len(part) == 0 {
			continue
		}
		flights := slices.Concat(part...)
		partErr := t.attempt(ctx, j, flights)
		switch {
		case partErr == nil:
			allowed = maxFailuresInARow
			continue
		case len(part) == 1:
			t.fail(ctx, j, flights, partErr)
		default:
			stack = append(stack, part[len(part)/2:], part[:len(part)/2])
		}
		allowed--
	}
	if allowed == 0 {
		t.fail(ctx, j, j.flights, err)
	}
}

func byCaller[K comparable, V any](flights []*flight[K, V]) (callers [][]*flight[K, V]) {
	places := map[uint64]int{}
	for _, f := range flights {
		i, seen := places[f.call]
		if !seen {
			i, callers = len(callers), append(callers, nil)
			places[f.call] = i
		}
		callers[i] = append(callers[i], f)
	}
	return callers
}
