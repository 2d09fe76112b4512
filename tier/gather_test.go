package tier_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/tier"
)

// queried makes each call to the source take 5 ms, and fails one that asks for "bad".
var queried = cacheWith(func(c *rowConfig) {
	loadMany := c.LoadMany
	c.Load, c.LoadMany = nil, func(ctx context.Context, keys []string) (map[string]row, error) {
		rows, err := loadMany(ctx, keys)
		time.Sleep(5 * time.Millisecond)
		if slices.Contains(keys, "bad") {
			return nil, errBroken
		}
		return rows, err
	}
})

func TestConcurrentGetsAreGathered(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n := r.node()
		assert.Less(t, timed(func() { n.version("alone") }), 6*time.Millisecond, "a lone miss does not wait")
		for _, over := range []time.Duration{0, 2 * time.Millisecond} {
			before := r.callCount()
			arrive(200, over, func(i int) { n.version(fmt.Sprint(over, i)) })
			t.Logf("%d queries for 200 Gets over %v", r.callCount()-before, over)
			assert.LessOrEqual(t, r.callCount()-before, 10)
		}
		assert.EqualValues(t, 401, n.Stats().LoadedKeys)
	}, queried)
}

func TestRefreshesAreGathered(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n, keys := r.node(), keysLike("%d", 100)
		_, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		time.Sleep(9500 * time.Millisecond)
		for _, key := range keys {
			assert.Equal(t, tier.FromL1, n.item(key).Source)
		}
		time.Sleep(200 * time.Millisecond)
		assert.EqualValues(t, len(keys), n.Stats().Refreshes)
		assert.LessOrEqual(t, r.callCount(), 1+10)
	}, queried, ttl(10*time.Second))
}

func TestAKeyThatFailsTheQueryFailsOnlyItsOwnCallers(t *testing.T) {
	virtually(t, func(t *testing.T, r *rig) {
		n, keys := r.node(), keysLike("%d", 200)
		keys[150] = "bad"
		arrive(len(keys), 2*time.Millisecond, func(i int) {
			if keys[i] == "bad" {
				assert.ErrorIs(t, n.err("bad"), errBroken)
			} else {
				n.version(keys[i])
			}
		})
		t.Log("queries:", r.callCount())
		before := r.loadsOf("bad")
		assert.ErrorIs(t, n.err("bad"), errBroken)
		assert.Equal(t, before+1, r.loadsOf("bad"), "splitting the batch counts as one failure")
	}, queried)
}

func TestASourceThatIsDownIsAskedNoMoreOftenForGathering(t *testing.T) {
	for _, callers := range []int{2, 3, 5, 9, 20, 200} {
		subBubble(t, fmt.Sprint(callers), func(t *testing.T) {
			r := newRig(t, nil, queried)
			n := r.node()
			r.always(failing(errBroken))
			arrive(callers, 2*time.Millisecond, func(i int) { assert.ErrorIs(t, n.err(fmt.Sprint(i)), errBroken) })
			t.Log("queries:", r.callCount())
			assert.LessOrEqual(t, r.callCount(), callers)
		})
	}
}

func TestLoadsThatInheritValuesAreNotGathered(t *testing.T) {
	type request struct{}
	inProcess(t, func(t *testing.T, _ *rig, n *node) {
		arrive(100, time.Millisecond, func(i int) {
			got, err := n.Get(context.WithValue(ctx, request{}, i), fmt.Sprint(i))
			assert.NoError(t, err)
			assert.Equal(t, i, got.Version)
		})
	}, cacheWith(func(c *rowConfig) {
		c.InheritValues, c.Load = true, nil
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]row, error) {
			time.Sleep(5 * time.Millisecond)
			return map[string]row{keys[0]: {Version: ctx.Value(request{}).(int)}}, nil
		}
	}))
}
