package tiercache_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

const gridBatch = 10

// A cell is one point of the grid: a cache with no L1 to speak of, and some keys in L2.
type cell struct {
	*tier.Cache[int64, string]
	client *tier.Client
	rdb    redis.UniversalClient
	value  string
	keys   []int64
}

func (c *cell) warmKey(n int64) int64 { return n % int64(len(c.keys)) }

func (c *cell) get(n int64) error { _, err := c.Get(ctx, c.warmKey(n)); return err }

func coldBatch(n int64) []int64 {
	return makeKeys(gridBatch, func(i int64) int64 { return -n*gridBatch - i })
}

type gridCall struct {
	name   string
	values int // that one call carries
	cache  tier.Config[int64, string]
	trace  tier.TraceFunc
	call   func(c *cell, n int64) error
}

func tenTags(key int64) []string { return []string{stringKey(key % 10)} }

var gridCalls = []gridCall{
	{name: "bare-GET", values: 1, call: func(c *cell, _ int64) error { return c.rdb.Get(ctx, "bare").Err() }},
	{name: "bare-SET", values: 1, call: func(c *cell, _ int64) error { return c.rdb.Set(ctx, "bare", c.value, time.Hour).Err() }},
	{name: "Get", values: 1, call: (*cell).get},
	{name: "Get-JSON", values: 1, cache: tier.Config[int64, string]{Codec: codec.JSON}, call: (*cell).get},
	{name: "Get-Raw", values: 1, cache: tier.Config[int64, string]{Codec: codec.Raw}, call: (*cell).get},
	{name: "Get-tagged", values: 1, cache: tier.Config[int64, string]{Tags: tenTags}, call: (*cell).get},
	{name: "Get-traced", values: 1, call: (*cell).get, trace: func(ctx context.Context, _ string, _ tier.Stage) (context.Context, func(error)) {
		return ctx, func(error) {}
	}},
	{name: "GetOrLoad", values: 1, call: func(c *cell, n int64) error {
		_, err := c.GetOrLoad(ctx, c.warmKey(n), func(context.Context) (string, error) { return c.value, nil })
		return err
	}},
	{name: "Peek", values: 1, call: func(c *cell, n int64) error { _, _, err := c.Peek(ctx, c.warmKey(n)); return err }},
	{name: "GetMany", values: gridBatch, call: func(c *cell, n int64) error {
		_, err := c.GetMany(ctx, c.keys[c.warmKey(n*gridBatch):][:gridBatch])
		return err
	}},
	{name: "ColdGet", values: 1, call: func(c *cell, n int64) error { _, err := c.Get(ctx, -n); return err }},
	{name: "ColdGetMany", values: gridBatch, call: func(c *cell, n int64) error { _, err := c.GetMany(ctx, coldBatch(n)); return err }},
	{name: "Set", values: 1, call: func(c *cell, n int64) error { return c.Set(ctx, c.warmKey(n), c.value) }},
	{name: "SetMany", values: gridBatch, call: func(c *cell, n int64) error {
		values := map[int64]string{}
		for _, key := range c.keys[c.warmKey(n*gridBatch):][:gridBatch] {
			values[key] = c.value
		}
		return c.SetMany(ctx, values)
	}},
	{name: "Publish", call: func(c *cell, n int64) error { return c.Publish(ctx, n) }},
	{name: "PublishTags", call: func(c *cell, n int64) error { return c.client.PublishTags(ctx, stringKey(n)) }},
	{name: "Clear", call: func(c *cell, _ int64) error { return c.Clear(ctx) }},
}

// prose compresses about as well as English does.
func prose(size int) string {
	var words strings.Builder
	for z := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.1, 1, 5000); words.Len() < size; {
		fmt.Fprintf(&words, "%x ", z.Uint64()*2654435761%(1<<24))
	}
	return words.String()[:size]
}

// BenchmarkGrid times each call that goes to Redis, near and far, for small and large
// values, and for few and many callers.
func BenchmarkGrid(b *testing.B) {
	const maxBytesInFlight = 64 << 20
	for _, g := range gridCalls {
		sizes := []int{16, 1 << 10, 64 << 10, 1 << 20}
		if g.values == 0 {
			sizes = sizes[:1]
		}
		for _, size := range sizes {
			most := maxBytesInFlight / max(1, size*g.values)
			for _, lag := range []time.Duration{0, time.Millisecond} {
				for _, callers := range slices.Compact([]int{1, min(16, most), min(1000, most)}) {
					b.Run(fmt.Sprintf("%s/bytes=%d/lag=%v/callers=%d", g.name, size, lag, callers), func(b *testing.B) {
						c := newCell(b, g, prose(size), lag, callers)
						withCallers(b, callers, func(n int64) error { return g.call(c, n) })
						require.Zero(b, c.Stats().L2Errors)
					})
				}
			}
		}
	}
}

func newCell(b *testing.B, g gridCall, value string, lag time.Duration, callers int) *cell {
	server := redistest.SharedServer()
	c := &cell{value: value, rdb: redistest.Connect(b, server)}
	if lag > 0 {
		c.rdb = redistest.Connect(b, server, faultproxy.Distant(b, lag).Route)
	}
	require.NoError(b, c.rdb.Set(ctx, "bare", value, 0).Err())
	c.client = newClientWith(b, server, tier.ClientConfig{Redis: c.rdb, L1MaxBytes: noL1, Trace: g.trace})
	// Enough that callers seldom share one, and that L1 cannot hold them.
	c.keys = makeKeys(max(4*min(callers, b.N)*max(g.values, 1), 4*gridBatch), intKey)
	c.Cache = warm(b, c.client, g.cache, c.keys, func(int64) string { return value })
	return c
}
