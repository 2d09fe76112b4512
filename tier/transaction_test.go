package tier_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

func TestATransactionPublishesHoweverItEnds(t *testing.T) {
	for name, end := range map[string]func(cancel func()) error{
		"a commit":       func(func()) error { return nil },
		"an error":       func(func()) error { return errBroken },
		"a cancellation": func(cancel func()) error { cancel(); return context.Canceled },
		"a panic":        func(func()) error { panic("boom") },
		"Goexit":         func(func()) error { runtime.Goexit(); return nil },
	} {
		subBubble(t, name, func(t *testing.T) {
			r := inMemory(t, tagged)
			a, b := r.node(), r.node()
			versions := func(n *node) []int { return []int{n.version("published"), n.version("set"), n.version("t/k")} }
			versions(a)
			versions(b)
			harness.Together(1, func(int) {
				defer func() { assert.Equal(t, name == "a panic", recover() != nil) }()
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				var want error
				got := a.client.InTx(ctx, func(ctx context.Context) error {
					assert.NoError(t, a.client.InTx(ctx, func(ctx context.Context) error {
						return errors.Join(a.Publish(ctx, "published"), a.Set(ctx, "set", row{Key: "set", Version: -1}), a.client.PublishTags(ctx, "t"))
					}))
					settle()
					assert.Zero(t, b.client.Stats().Invalidations, "not before the outermost ends")
					for _, key := range []string{"published", "set", "t/k"} {
						r.bump(key)
					}
					want = end(cancel)
					return want
				})
				assert.Equal(t, want, got)
			})
			assert.Equal(t, []int{2, 2, 2}, versions(a))
			settle()
			assert.Equal(t, []int{2, 2, 2}, versions(b))
		})
	}
}

func TestPending(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		n := r.node()
		assert.Empty(t, tier.Pending(ctx))
		r.memory().Kill()
		var ended context.Context
		assert.NoError(t, n.client.InTx(ctx, func(ctx context.Context) error {
			ended = ctx
			err := errors.Join(n.Publish(ctx, "a"), n.Set(ctx, "b", row{}), n.client.PublishTags(ctx, "t"),
				n.client.Publish(ctx, invalidation.Message{Cache: "elsewhere", All: true}))
			assert.ElementsMatch(t, []invalidation.Message{
				{Prefix: r.prefix, Cache: "row", Keys: []string{"a", "b"}},
				{Prefix: r.prefix, Tags: []string{"t"}},
				{Prefix: r.prefix, Cache: "elsewhere", All: true},
			}, tier.Pending(ctx))
			return err
		}), "a queued invalidation is no error")
		assert.Equal(t, 4, n.client.Stats().Queued)
		assert.ErrorIs(t, n.Publish(ended, "c"), tier.ErrQueued, "a context that outlives its transaction holds nothing back")
	})
}

// everyRead returns the version that each read which can load gives.
func (n *node) everyRead(ctx context.Context, key string) []int {
	one, err := n.Get(ctx, key)
	many, manyErr := n.GetMany(ctx, []string{key})
	item, itemErr := n.GetItem(ctx, key)
	assert.NoError(n.t, errors.Join(err, manyErr, itemErr))
	return []int{one.Version, many[key].Version, item.Value.Version}
}

func TestAPrivateLoadSeesItsOwnWritesAndSharesNone(t *testing.T) {
	for name, privately := range map[string]func(*node, func(context.Context) error) error{
		"InTx":   func(n *node, work func(context.Context) error) error { return n.client.InTx(ctx, work) },
		"Bypass": func(_ *node, work func(context.Context) error) error { return work(tier.Bypass(ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, r *rig) {
				a := r.node()
				b, v := r.peer(a), a.view(getPart)
				a.version("warm")
				require.NoError(t, privately(a, func(private context.Context) error {
					private = context.WithValue(private, uncommitted{}, -1)
					assert.Equal(t, []int{-1, -1, -1}, a.everyRead(private, "warm"))
					assert.Equal(t, []int{-1, -1, -1}, a.everyRead(private, "cold"))
					sum, err := v.Get(private, "warm+part")
					assert.Equal(t, -2, sum, "also through a view")

					// Neither joins the other's load.
					_, ownErr := a.GetOrLoad(private, "k", func(context.Context) (row, error) {
						assert.Equal(t, 1, a.version("k"))
						return row{Key: "k", Version: -1}, nil
					})
					held, release := r.hold()
					shared := async(t, func() int { return a.version("loading") })
					receive(t, held)
					assert.Equal(t, []int{-1, -1, -1}, a.everyRead(private, "loading"))
					release()
					assert.Equal(t, 1, shared())
					return errors.Join(err, ownErr)
				}))
				for _, key := range []string{"warm", "cold", "part", "k", "loading"} {
					assert.Equal(t, []int{1, 1}, []int{b.version(key), a.version(key)}, key)
				}
				assert.Equal(t, 2, v.sum("warm+part"))
			}, repository)
		})
	}
}

func TestTransactionsThatHoldEveryConnectionDoNotDeadlock(t *testing.T) {
	const connections = 4
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		pool := make(chan struct{}, connections)
		r.always(func(context.Context) error { pool <- struct{}{}; <-pool; return nil })
		harness.Together(2*connections, func(i int) {
			key := fmt.Sprint(i % connections)
			if i >= connections { // these take every slot, and wait for a connection
				settle()
				n.version(key)
				return
			}
			assert.NoError(t, n.client.InTx(ctx, func(ctx context.Context) error {
				pool <- struct{}{}
				defer func() { <-pool }()
				time.Sleep(time.Second)
				assert.Zero(t, timed(func() { n.everyRead(context.WithValue(ctx, uncommitted{}, 1), key) }))
				return nil
			}))
		})
	}, repository, cacheWith(func(c *rowConfig) { c.MaxLoads = connections }))
}
