package tier_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

func TestACacheThatIsOffLoadsEveryReadAndStillPublishes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, oneByOne)
		a, b := r.node(), r.node()
		for _, key := range []string{"k", "published", "set", "by another"} {
			a.version(key)
			b.version(key)
		}
		a.SetEnabled(false)
		r.bump("k")
		assert.Equal(t, []int{2, 2, 2}, a.everyRead(ctx, "k"))
		assert.Equal(t, 1+3, r.loadsOf("k"))
		a.version("cold")
		settle()
		assert.False(t, r.inL2("cold"))

		r.bump("published")
		a.publish("published")
		r.bump("set")
		require.NoError(t, a.Set(ctx, "set", row{Key: "set", Version: -1}))
		r.bump("by another")
		b.publish("by another")
		settle()
		assert.Equal(t, []int{2, 2}, []int{b.version("published"), b.version("set")})

		a.SetEnabled(true)
		assert.Equal(t, []int{2, 2, 2}, []int{a.version("published"), a.version("set"), a.version("by another")})
		assert.Equal(t, tier.FromL1, a.item("set").Source)
	})
}

func TestACacheThatIsOffStillProtectsItsSource(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.SetEnabled(false)
		r.always(taking(time.Second))
		harness.Together(200, func(i int) { n.version(fmt.Sprint(i % 50)) })
		assert.Equal(t, []int{50, 32}, []int{r.callCount(), r.mostAtOnce()})
	}, oneByOne)
}

func TestNoLoadIsStoredAcrossASwitch(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		v := n.view(getPart)
		n.SetEnabled(false)
		assert.Equal(t, 1, v.sum("part"))
		r.bump("part")
		assert.Equal(t, 2, v.sum("part"), "a view must not keep what its part may not")

		held, release := r.hold()
		first := async(t, func() int { return n.version("k") })
		receive(t, held)
		r.bump("k")
		n.publish("k")
		n.SetEnabled(true)
		release()
		assert.Equal(t, []int{1, 2}, []int{first(), n.version("k")})
	})
}

func TestAClientPublishesForACacheThatItLacks(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		writer, reader := r.node(named("other")), r.node()
		reader.version("k")
		r.bump("k")
		require.NoError(t, writer.client.Publish(ctx, invalidation.Message{Cache: "row", Keys: []string{"k"}}))
		settle()
		assert.Equal(t, 2, reader.version("k"))
		assert.ErrorContains(t, writer.client.Publish(ctx, invalidation.Message{Keys: []string{"k"}}), "Cache is required")
		assert.ErrorContains(t, writer.client.Publish(ctx, invalidation.Message{Prefix: "foreign", Tags: []string{"t"}}), "Prefix")
	})
}

func TestWritesAreCountedAndTraced(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t)
		var ends []error
		n := r.node(clientWith(func(c *tier.ClientConfig) {
			c.Trace = func(ctx context.Context, cache string, stage tier.Stage) (context.Context, func(error)) {
				assert.Equal(t, []any{"row", tier.StageWrite}, []any{cache, stage})
				return ctx, func(err error) { ends = append(ends, err) }
			}
		}))
		require.NoError(t, errors.Join(n.Publish(ctx, "a", "b"), n.SetMany(ctx, map[string]row{"c": {}, "d": {}, "e": {}})))
		assert.Equal(t, []uint64{2, 3}, []uint64{n.Stats().Published, n.Stats().Sets})
		r.memory().Kill()
		require.Error(t, n.Publish(ctx, "a"))
		require.Len(t, ends, 3)
		assert.NoError(t, errors.Join(ends[:2]...))
		assert.ErrorIs(t, ends[2], tier.ErrQueued)
	})
}

func TestARefreshFindsAForgottenPublish(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		cache := beside(r.node(), tier.Config[string, map[string]int]{
			Name: "map", TTL: 4 * time.Second, Jitter: tier.Off,
			Load: func(ctx context.Context, key string) (map[string]int, error) {
				got, err := r.load(ctx, key)
				fields := map[string]int{}
				for _, field := range keysLike("%d", 20) {
					fields[field] = got.Version
				}
				return fields, err
			},
		})
		use := func() { during(12*time.Second, 100*time.Millisecond, func(time.Duration) { get(t, cache, "k") }) }
		use()
		assert.Equal(t, []uint64{4, 0}, []uint64{cache.Stats().Loads, cache.Stats().Unpublished}, "unchanged")

		require.NoError(t, cache.Publish(ctx, "k"))
		get(t, cache, "k")
		r.bump("k") // as a replica would show it
		use()
		assert.Zero(t, cache.Stats().Unpublished, "published")

		r.bump("k")
		use()
		assert.EqualValues(t, 1, cache.Stats().Unpublished)
	})
}
