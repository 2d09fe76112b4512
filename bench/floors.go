package main

import (
	"context"
	"maps"
	"math/big"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"
)

// A floor is not a peer. It does the least that a job takes, and keeps none of the promises.
const (
	bareRedis = "floor-GET"        // GET and decode, with no cache in the process
	handedOff = "floor-handed-off" // the same on another goroutine, the least it takes to leave on time
	bareMap   = "floor-map"        // a clock read and a Go map with no lock, and a copy written by hand
	bareTiers = "floor-two-tiers"  // otter before autopipelining, with no lease and no messages
)

// handOff serves reads, one at a time, on a goroutine of their own.
func handOff[K comparable, V any](t *trial, cache instance[K, V]) instance[K, V] {
	keys, rows := make(chan K, 1), make(chan V, 1)
	t.Cleanup(func() { close(keys) })
	go func() {
		for key := range keys {
			rows <- got(cache.get(ctx, key))
		}
	}()
	return instance[K, V]{get: func(_ context.Context, key K) (V, error) {
		keys <- key
		return <-rows, nil
	}}
}

// openMap holds the keys from the start. clone is nil if callers share the value.
func openMap[K comparable, V any](s setup[K, V], keys []K, clone func(V) V) instance[K, V] {
	rows, start := map[K]*V{}, time.Now()
	for _, key := range keys {
		rows[key] = new(s.row(s.spell(key)))
	}
	return instance[K, V]{get: func(_ context.Context, key K) (V, error) {
		expectThat(time.Since(start) < ttl, "the entries have expired")
		if clone != nil {
			return clone(*rows[key]), nil
		}
		return *rows[key], nil
	}}
}

// openTiers needs no messages, since an invalidation reaches into the other L1s of the trial.
func openTiers[K comparable, V any](t *trial, s setup[K, V]) instance[K, V] {
	rdb := got(s.connect(t).AutoPipeline())
	l1, l2 := newOtter[K, V](t, s.entries), openGoRedis(s, rdb)
	t.tiers = append(t.tiers, l1)
	return instance[K, V]{
		get: func(ctx context.Context, key K) (V, error) { return l1.Get(ctx, key, otter.LoaderFunc[K, V](l2.get)) },
		invalidate: func(ctx context.Context, key K) error {
			err := rdb.Del(ctx, s.spell(key)).Err()
			for _, other := range t.tiers {
				other.(*otter.Cache[K, V]).Invalidate(key)
			}
			return err
		},
	}
}

func cloneProduct(p product) product {
	p.Labels = slices.Clone(p.Labels)
	return p
}

func cloneOrder(o order) order {
	o.Lines, o.Notes = slices.Clone(o.Lines), maps.Clone(o.Notes)
	return o
}

func cloneAccount(a account) account {
	a.Balance.Int, a.Limit.Int, a.Roles = new(big.Int).Set(a.Balance.Int), new(big.Int).Set(a.Limit.Int), slices.Clone(a.Roles)
	return a
}

func cloneArticle(a article) article {
	a.Sections, a.Links, a.Settings = slices.Clone(a.Sections), maps.Clone(a.Links), maps.Clone(a.Settings)
	for i := range a.Sections {
		s := &a.Sections[i]
		s.Paragraphs, s.Table = slices.Clone(s.Paragraphs), slices.Clone(s.Table)
		for j, row := range s.Table {
			s.Table[j] = slices.Clone(row)
		}
	}
	for name, links := range a.Links {
		a.Links[name] = slices.Clone(links)
	}
	a.Settings["theme"] = maps.Clone(a.Settings["theme"].(map[string]any))
	return a
}
