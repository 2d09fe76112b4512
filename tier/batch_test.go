package tier_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestABatchMixesEveryTier(t *testing.T) {
	r := onCluster(t)
	var asked []string
	n := r.node(cacheWith(func(c *rowConfig) {
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]row, error) {
			asked = append(asked, keys...)
			return r.loadMany(ctx, append(keys, "extra"))
		}
	}))
	n.version("in L1")
	r.node().version("in L2")
	items, err := n.GetItems(ctx, []string{"absent", "cold", "in L1", "cold", "in L2", "in L1"})
	require.NoError(t, err)
	sources := map[string]tier.Source{}
	for key, item := range items {
		assert.Equal(t, key, item.Value.Key)
		sources[key] = item.Source
	}
	assert.Equal(t, map[string]tier.Source{"cold": tier.FromLoader, "in L1": tier.FromL1, "in L2": tier.FromL2}, sources)
	assert.Equal(t, []string{"absent", "cold"}, asked)
	assert.ErrorIs(t, n.err("absent"), tier.ErrNotFound)
	assert.Equal(t, 1, r.loadsOf("absent"))
	assert.False(t, r.inL2("extra"))

	none, err := n.GetMany(ctx, nil)
	require.NoError(t, err)
	assert.Equal(t, map[string]row{}, none)
}

func TestEitherLoaderServesBothReads(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		assert.Equal(t, 1, n.version("k"))
		assert.ErrorIs(t, n.err("absent"), tier.ErrNotFound)
		rows, err := n.GetMany(ctx, keysLike("%d", 25))
		require.NoError(t, err)
		assert.Equal(t, []int{25, 2 + 3}, []int{len(rows), r.callCount()}, "in calls of MaxBatch")
	}, cacheWith(func(c *rowConfig) { c.Load, c.MaxBatch = nil, 10 }))

	inProcess(t, func(t *testing.T, r *rig, n *node) {
		r.always(taking(time.Second))
		r.once(failing(errBroken))
		rows, err := n.GetMany(ctx, append(keysLike("%d", 100), "0"))
		assert.ErrorIs(t, err, errBroken)
		assert.Equal(t, []int{99, 32}, []int{len(rows), r.mostAtOnce()}, "what succeeded")
	}, cacheWith(func(c *rowConfig) { c.LoadMany = nil }))
}

func TestRowsThatComeWithAnErrorAreNotCached(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("warm")
		r.once(failing(errBroken))
		rows, err := n.GetMany(ctx, []string{"warm", "a", "absent"})
		assert.ErrorIs(t, err, errBroken)
		assert.Equal(t, []string{"warm"}, slices.Collect(maps.Keys(rows)))
		assert.Equal(t, tier.FromLoader, n.item("a").Source)
		assert.ErrorIs(t, n.err("absent"), tier.ErrNotFound)
		assert.Equal(t, []uint64{4, 1}, []uint64{n.Stats().Loads, n.Stats().LoadErrors})
	})
}

func TestGetAndGetManyAgreeInEveryState(t *testing.T) {
	r := onCluster(t, tagged)
	rewrite := func(key string, change func(string) string) {
		r.rdb.Set(ctx, r.redisKey(key), change(r.rdb.Get(ctx, r.redisKey(key)).Val()), time.Hour)
	}
	writer := r.node()
	for state, c := range map[string]struct {
		prepare func(key string)
		want    string
	}{
		"fresh":       {func(string) {}, "version 1 from l2"},
		"absent":      {func(string) {}, "none"},
		"invalidated": {func(key string) { writer.publish(key) }, "version 2 from loader"},
		"untagged":    {func(key string) { require.NoError(t, writer.client.PublishTags(ctx, key)) }, "version 2 from loader"},
		"corrupt":     {func(key string) { rewrite(key, damages["a changed byte"]) }, "version 2 from loader"},
		"expired": {func(key string) {
			e := r.envelope(key)
			e.Expiry = time.Now()
			rewrite(key, func(string) string { return e.Encode() })
		}, "version 2 from loader"},
	} {
		for _, batch := range []bool{false, true} {
			key := fmt.Sprint(state, batch)
			_ = writer.err(key)
			writer.awaitIdle()
			r.bump(key)
			c.prepare(key)
			var item tier.Item[row]
			if n := r.node(); batch {
				items, err := n.GetItems(ctx, []string{key})
				require.NoError(t, err)
				item = items[key]
			} else {
				item, _ = n.GetItem(ctx, key)
			}
			got := fmt.Sprint("version ", item.Value.Version, " from ", item.Source)
			if item.Source == 0 {
				got = "none"
			}
			assert.Equal(t, c.want, got, key)
		}
	}
}

func TestSetManyWarmsBothTiers(t *testing.T) {
	r := onCluster(t, tagged, patient)
	a, b, rows := r.node(), r.node(), map[string]row{}
	keys := keysLike("t/%d", 2500)
	b.version(keys[0])
	for _, key := range keys {
		rows[key] = r.bump(key)
	}
	require.NoError(t, a.SetMany(ctx, rows))
	require.NoError(t, a.SetMany(ctx, nil))
	b.awaitInvalidations(2500)
	for _, n := range []*node{a, b} {
		got, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		assert.Equal(t, rows, got)
	}
	assert.Equal(t, []uint64{2500, 2500, 1}, []uint64{a.Stats().L1Hits, b.Stats().L2Hits, uint64(r.callCount())})
}

func TestABatchOfLargeValuesIsNotOneReply(t *testing.T) {
	r := newRig(t, redistest.SharedServer(), patient)
	noise := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	keys, rows := keysLike("%d", 40), map[string]row{}
	for _, key := range keys {
		rows[key] = row{Key: key, Notes: []string{string(noise)}}
	}
	writer := r.node(cacheWith(func(c *rowConfig) {
		c.LoadMany = func(context.Context, []string) (map[string]row, error) { return rows, nil }
	}))
	_, err := writer.GetMany(ctx, keys)
	require.NoError(t, err)
	writer.awaitIdle()

	reader := r.node(budget(1 << 10))
	exchanges := reader.count(faultproxy.Request("mget", r.redisKey("")))
	for _, want := range [][2]int64{{1, 1}, {3, 10}} { // the first read shows it their size
		got, err := reader.GetMany(ctx, keys)
		require.NoError(t, err)
		assert.Len(t, got, len(keys))
		count := exchanges.Swap(0)
		assert.GreaterOrEqual(t, count, want[0])
		assert.LessOrEqual(t, count, want[1])
	}
}
