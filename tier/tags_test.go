package tier_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func named(name string) option { return cacheWith(func(c *rowConfig) { c.Name = name }) }

func TestATagReachesEveryCacheAtAFixedCost(t *testing.T) {
	r := newRig(t, redistest.SharedServer(), tagged, patient)
	nodes, keys := []*node{r.node(), r.node(named("other"))}, keysLike("t1/%d", 500)
	for _, n := range nodes {
		_, err := n.GetMany(ctx, append(keys, "t2/k"))
		require.NoError(t, err)
		n.awaitIdle()
	}
	noCaches, err := tier.NewClient(tier.ClientConfig{Redis: r.rdb, Prefix: r.prefix, RedisTimeout: calmTimeout})
	require.NoError(t, err)
	defer func() { assert.NoError(t, noCaches.Close()) }()

	stored := func() (count int) {
		for _, kind := range []string{":row:", ":other:", "::tag:"} {
			count += len(r.rdb.Keys(ctx, r.prefix+kind+"*").Val())
		}
		return count
	}
	before := stored()
	require.NoError(t, noCaches.PublishTags(ctx, "t1"))
	assert.Equal(t, before-1, stored(), "it deletes one key")
	for _, n := range nodes {
		n.awaitInvalidations(1)
		items, err := n.GetItems(ctx, keys)
		require.NoError(t, err)
		for _, key := range keys {
			require.Equal(t, tier.FromLoader, items[key].Source)
		}
		assert.NotEqual(t, tier.FromLoader, n.item("t2/k").Source)
	}
}

func TestTagsAndClearWithoutRedis(t *testing.T) {
	inProcess(t, func(t *testing.T, r *rig, n *node) {
		n.version("t/k")
		r.bump("t/k")
		require.NoError(t, n.client.PublishTags(ctx, "all"))
		assert.Equal(t, 2, n.version("t/k"))
		r.bump("t/k")
		require.NoError(t, n.Clear(ctx))
		assert.Equal(t, 3, n.version("t/k"))
	}, tagged)
}

func TestAMissingTagRecordNeverMeansValid(t *testing.T) {
	r := onCluster(t, tagged)
	a := r.node()
	lose := func() { r.rdb.Del(ctx, r.prefix+"::tag:t") }
	invalidate := func() { require.NoError(t, a.client.PublishTags(ctx, "t")) }
	for _, steps := range [][]func(){{lose}, {lose, invalidate}, {invalidate, lose}, {lose, func() { a.version("t/sibling") }}} {
		require.NoError(t, a.Set(ctx, "t/k", r.bump("t/k")))
		want := r.bump("t/k").Version
		for _, step := range steps {
			step()
		}
		assert.Equal(t, want, r.node().version("t/k"))
	}
}

func TestANewNodeWaitsForTheTagsOfAnEntry(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, tagged, patient)
		a := r.node()
		require.NoError(t, a.Set(ctx, "t/k", row{Key: "t/k", Version: -1}))
		require.NoError(t, a.client.PublishTags(ctx, "all"))

		b := r.node()
		held, release := b.proxy.Hold(faultproxy.ReplyTo("get\r\n", "::tag:all"))
		read := async(t, func() int { return b.version("t/k") })
		receive(t, held)
		release()
		assert.Equal(t, 1, read())

		require.NoError(t, a.Set(ctx, "t/k", row{Key: "t/k", Version: -2}))
		assert.Equal(t, -2, r.node().version("t/k"), "a later write is valid")
	})
}

func TestTagRecordsLastAsLongAsTheirEntries(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := inMemory(t, tagged, ttl(50*time.Millisecond))
		n := r.node()
		for i := range 300 {
			n.version(fmt.Sprintf("unique%d/k", i))
		}
		r.node(named("long"), ttl(time.Hour)).version("kept/k")
		n.version("kept/short")
		time.Sleep(patience)
		assert.Len(t, r.rdb.Keys(ctx, "*::tag:*").Val(), 2)
		assert.Greater(t, r.rdb.PTTL(ctx, r.prefix+"::tag:kept").Val(), 59*time.Minute)
	})
}

func TestClearTouchesNoOtherCache(t *testing.T) {
	r := onCluster(t, patient)
	a, b, other := r.node(), r.node(), r.node(named("row.2"))
	keys := keysLike("%d", 3000)
	for _, n := range []*node{a, b, other} {
		_, err := n.GetMany(ctx, keys)
		require.NoError(t, err)
		n.awaitIdle()
	}
	require.NoError(t, a.Clear(ctx))
	for _, server := range r.d.Primaries() {
		assert.Empty(t, server.Admin.Keys(ctx, r.redisKey("*")).Val())
	}
	b.awaitInvalidations(1)
	other.awaitInvalidations(1)
	assert.Equal(t, tier.FromLoader, a.item("1").Source)
	assert.Equal(t, tier.FromLoader, b.item("2").Source)
	assert.Equal(t, tier.FromL1, other.item("1").Source)
	assert.Equal(t, tier.FromL2, r.node(named("row.2")).item("2").Source)
}
