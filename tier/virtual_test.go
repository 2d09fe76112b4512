package tier_test

import (
	"cmp"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/tier"
)

// The default SourceLag.
const sourceLag = 5 * time.Second

var (
	// oneByOne keeps keys from being gathered, so that each has its own call.
	oneByOne = cacheWith(func(c *rowConfig) { c.LoadMany = nil })
)

// virtually runs a test in virtual time, with a Redis and with none.
func virtually(t *testing.T, test func(*testing.T, *rig), options ...option) {
	subBubble(t, "redis", func(t *testing.T) { test(t, inMemory(t, options...)) })
	subBubble(t, "in-process", func(t *testing.T) { test(t, newRig(t, nil, options...)) })
}

// peer returns a node that shares n's entries: another process, or without Redis n itself.
func (r *rig) peer(n *node) *node {
	if r.d == nil {
		return n
	}
	return r.node()
}

// settle lets the fills and messages that are under way arrive, in virtual time.
func settle() { time.Sleep(20 * time.Millisecond) }

// beside makes another cache on n's Client, with a TTL of an hour unless cfg has one.
func beside[K comparable, V any](n *node, cfg tier.Config[K, V]) *tier.Cache[K, V] {
	n.t.Helper()
	cfg.TTL = cmp.Or(cfg.TTL, time.Hour)
	cache, err := tier.New(n.client, cfg)
	require.NoError(n.t, err)
	return cache
}

// errWithin reads a key with a deadline.
func (n *node) errWithin(limit time.Duration, key string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := n.Get(ctx, key)
	return err
}

// arrive makes count calls at a steady rate, each on its own goroutine, and waits for them.
func arrive(count int, over time.Duration, call func(i int)) {
	var calls sync.WaitGroup
	for i := range count {
		calls.Go(func() { call(i) })
		time.Sleep(over / time.Duration(count))
	}
	calls.Wait()
}

// during calls step at an interval, until some time has passed.
func during(span, interval time.Duration, step func(elapsed time.Duration)) {
	for start := time.Now(); time.Since(start) < span; time.Sleep(interval) {
		step(time.Since(start))
	}
}
