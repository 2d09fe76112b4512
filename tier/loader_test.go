package tier_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func TestABatchErrorThatWrapsNotFoundIsAFailure(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		a := r.node()
		_, err := a.GetMany(ctx, []string{"a", "b", "gone"})
		assert.NotErrorIs(t, err, tier.ErrNotFound)
		for _, n := range []*node{a, r.peer(a)} {
			assert.Equal(t, []int{1, 1}, []int{n.version("a"), n.version("b")})
		}
		assert.ErrorIs(t, a.err("gone"), tier.ErrNotFound, "alone, it is an answer")
		loads := a.Stats().Loads
		assert.ErrorIs(t, a.err("gone"), tier.ErrNotFound)
		assert.Equal(t, loads, a.Stats().Loads)
	}, cacheWith(func(c *rowConfig) {
		loadMany := c.LoadMany
		c.Load, c.LoadMany = nil, func(ctx context.Context, keys []string) (map[string]row, error) {
			if slices.Contains(keys, "gone") {
				return nil, fmt.Errorf("row gone: %w", tier.ErrNotFound)
			}
			return loadMany(ctx, keys)
		}
	}))
}

// uncommitted is the context key under which a repository finds a transaction's own rows.
type uncommitted struct{}

// repository makes the loader answer from the transaction in its context, if there is one.
var repository = cacheWith(func(c *rowConfig) {
	load := c.Load
	c.LoadMany, c.Load = nil, func(ctx context.Context, key string) (row, error) {
		if version, inTx := ctx.Value(uncommitted{}).(int); inTx {
			return row{Key: key, Version: version}, nil
		}
		return load(ctx, key)
	}
})

func TestASharedLoadDoesNotRunInItsCallersTransaction(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		a, inTx := r.node(), context.WithValue(ctx, uncommitted{}, -1)
		for range 2 { // a load, and then a refresh
			got, err := a.Get(inTx, "k")
			require.NoError(t, err)
			settle()
			assert.Equal(t, []int{1, 1, 1}, []int{got.Version, a.version("k"), r.peer(a).version("k")})
			time.Sleep(1900 * time.Millisecond)
		}
		assert.Equal(t, 2, r.loadsOf("k"))
	}, repository, ttl(2*time.Second))
}

func TestALoaderSeesOnlyWhatTheTraceAdded(t *testing.T) {
	type user struct{}
	type span struct{}
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		r.once(func(ctx context.Context) error {
			assert.Equal(t, []any{nil, "a child of ann's"}, []any{ctx.Value(user{}), ctx.Value(span{})})
			return nil
		})
		_, err := n.Get(context.WithValue(ctx, user{}, "ann"), "k")
		assert.NoError(t, err)
	}, clientWith(func(c *tier.ClientConfig) {
		c.Trace = func(ctx context.Context, _ string, _ tier.Stage) (context.Context, func(error)) {
			return context.WithValue(ctx, span{}, fmt.Sprint("a child of ", ctx.Value(user{}), "'s")), func(error) {}
		}
	}))
}

func TestGetOrLoadsFunctionHasEndedWhenItReturns(t *testing.T) {
	for name, interrupt := range map[string]func(*node, context.CancelFunc){
		"cancelled":   func(_ *node, cancel context.CancelFunc) { cancel() },
		"closed":      func(n *node, _ context.CancelFunc) { _ = n.client.Close() },
		"LoadTimeout": func(*node, context.CancelFunc) {},
	} {
		subBubble(t, name, func(t *testing.T) {
			n := inMemory(t).node(cacheWith(func(c *rowConfig) { c.LoadTimeout = 2 * time.Second }))
			ctx, cancel := context.WithCancel(context.WithValue(ctx, uncommitted{}, 7))
			defer cancel()
			time.AfterFunc(time.Second, func() { interrupt(n, cancel) })
			ended := false
			_, err := n.GetOrLoad(ctx, "k", func(ctx context.Context) (row, error) {
				assert.Equal(t, 7, ctx.Value(uncommitted{}))
				<-ctx.Done()
				time.Sleep(time.Second) // a driver takes a while to give its connection back
				ended = true
				return row{}, ctx.Err()
			})
			assert.Error(t, err)
			assert.True(t, ended)
		})
	}
}

func TestGetOrLoadKeepsItsLeaseAndSurvivesAPanic(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		a, b := r.node(), r.node()
		waiter := async(t, func() time.Duration { settle(); return timed(func() { b.version("k") }) })
		_, err := a.GetOrLoad(ctx, "k", func(context.Context) (row, error) {
			time.Sleep(5 * time.Second)
			panic("boom")
		})
		assert.ErrorContains(t, err, "panicked: boom")
		assert.InDelta(t, 5, waiter().Seconds(), 0.1)
	})
}

// categories returns a cache in which 11 is a child of 1, and its loader reads the parents.
func categories(n *node) (paths *tier.Cache[int, string]) {
	paths = beside(n, tier.Config[int, string]{Name: "category", LoadMany: func(ctx context.Context, ids []int) (map[int]string, error) {
		time.Sleep(10 * time.Millisecond)
		found := map[int]string{}
		for _, id := range ids {
			var parent string
			if id >= 10 {
				var err error
				if parent, err = paths.Get(ctx, id/10); err != nil {
					return nil, err
				}
			}
			found[id] = fmt.Sprint(parent, "/", id)
		}
		return found, nil
	}})
	return paths
}

func TestBatchingMakesNoCycle(t *testing.T) {
	want := map[int]string{1: "/1", 2: "/2", 11: "/1/11", 22: "/2/22", 111: "/1/11/111", 222: "/2/22/222"}
	for _, batches := range [][][]int{
		{{1, 11}},
		{{1, 22}, {2, 11}},
		{{111, 2, 11}, {222, 1, 22}},
		{{1}, {11}, {22}, {2}, {111}, {222}},
	} {
		t.Run(fmt.Sprint(batches), func(t *testing.T) {
			test := func(t *testing.T, caches ...*tier.Cache[int, string]) {
				assert.Less(t, timed(func() {
					harness.Together(len(batches), func(i int) {
						got, err := caches[i%len(caches)].GetMany(ctx, batches[i])
						assert.NoError(t, err)
						for _, id := range batches[i] {
							assert.Equal(t, want[id], got[id])
						}
					})
				}), time.Second)
			}
			virtually(t, func(t *testing.T, r *rig) { test(t, categories(r.node())) })
			subBubble(t, "two processes", func(t *testing.T) {
				r := inMemory(t)
				test(t, categories(r.node()), categories(r.node()))
			})
		})
	}
}

func TestALeaseThatLapsedDoesNotEndAStandIn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, ttl(time.Second), staleIfError, oneByOne, cacheWith(func(c *rowConfig) { c.MaxLoads, c.LoadTimeout = 1, 5*time.Second }))
		a, b := r.node(), r.node()
		a.version("k")
		time.Sleep(2 * time.Second)
		r.always(failing(errBroken))
		r.once(taking(time.Minute))
		slow := async(t, func() error { return a.err("takes the slot") })
		settle()
		queued := async(t, func() tier.Item[row] { return a.item("k") })
		time.Sleep(2 * time.Second)
		assert.True(t, b.item("k").StandIn)
		assert.True(t, queued().StandIn)
		assert.Error(t, slow())
	})
}

func TestAValueThatCannotBeStoredGoesToOneCaller(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		cache := beside(n, tier.Config[string, []string]{Name: "large", MaxValueBytes: 10, Load: func(context.Context, string) ([]string, error) {
			time.Sleep(time.Second)
			return []string{"more than ten bytes"}, nil
		}})
		harness.Together(5, func(int) {
			got, err := cache.Get(ctx, "k")
			assert.NoError(t, err)
			assert.Equal(t, []string{"more than ten bytes"}, got)
			clear(got)
		})
		assert.EqualValues(t, 5, cache.Stats().Loads)
		assert.Positive(t, cache.Stats().Oversized)
	})
}
