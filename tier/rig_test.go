package tier_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		runChild()
		return
	}
	redistest.Main(m)
}

var ctx = context.Background()

const (
	// patience is how long a test waits for what should come promptly.
	patience = 10 * time.Second

	// A busy machine must not pass for a silent Redis, so on a real server RedisTimeout is
	// calmTimeout. A test that has to sit through it takes hastyTimeout.
	calmTimeout, hastyTimeout = 3 * time.Second, time.Second

	// The defaults that the promises are stated in.
	redisTimeout = 250 * time.Millisecond
	maxStaleness = 2 * time.Second
)

type row struct {
	Key     string
	Version int
	Notes   []string
}

type rowConfig = tier.Config[string, row]

// source is a database in which every key has version 1 until it is bumped, but for
// the keys that start with "absent".
type source struct {
	mu            sync.Mutex
	bumps, loads  map[string]int
	calls         int
	running, peak int
	// after runs when a load has read its rows, and may fail it.
	after func(context.Context) error
	next  []func(context.Context) error // each takes the place of after, once
}

func newSource() *source { return &source{bumps: map[string]int{}, loads: map[string]int{}} }

func locked[T any](s *source, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

func (s *source) bump(key string) row {
	return locked(s, func() row { s.bumps[key]++; return row{key, 1 + s.bumps[key], []string{"note"}} })
}

func (s *source) loadsOf(key string) int { return locked(s, func() int { return s.loads[key] }) }
func (s *source) callCount() int         { return locked(s, func() int { return s.calls }) }
func (s *source) mostAtOnce() int        { return locked(s, func() int { return s.peak }) }

func (s *source) always(after func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after, s.peak = after, s.running
}

func (s *source) once(after func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = append(s.next, after)
}

func taking(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func failing(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

// hold stops the next load after it has read its rows. It then ends as given.
func (s *source) hold(then ...func(context.Context) error) (held <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	s.once(func(ctx context.Context) error {
		close(reached)
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
		return append(then, failing(nil))[0](ctx)
	})
	return reached, sync.OnceFunc(func() { close(released) })
}

func (s *source) loadMany(ctx context.Context, keys []string) (map[string]row, error) {
	rows := map[string]row{}
	after := locked(s, func() func(context.Context) error {
		s.calls++
		s.running++
		s.peak = max(s.peak, s.running)
		for _, key := range keys {
			if s.loads[key]++; !strings.HasPrefix(key, "absent") || s.bumps[key] > 0 {
				rows[key] = row{key, 1 + s.bumps[key], []string{"note"}}
			}
		}
		after := s.after
		if len(s.next) > 0 {
			after, s.next = s.next[0], s.next[1:]
		}
		return after
	})
	defer locked(s, func() int { s.running--; return 0 })
	if after != nil {
		return rows, after(ctx)
	}
	return rows, nil
}

func (s *source) load(ctx context.Context, key string) (row, error) {
	rows, err := s.loadMany(ctx, []string{key})
	if _, found := rows[key]; err == nil && !found {
		return row{}, fmt.Errorf("no row %q: %w", key, tier.ErrNotFound)
	}
	return rows[key], err
}

// rig is a source, and the processes that cache it under one prefix.
type rig struct {
	*source
	t      *testing.T
	d      redistest.Deployment  // nil for no Redis
	rdb    redis.UniversalClient // for a test's own commands
	prefix string
	common []option
}

// An option changes one part of a node's configuration.
type option struct {
	redis  func(*redis.UniversalOptions)
	client func(*tier.ClientConfig)
	cache  func(*rowConfig)
}

func cacheWith(change func(*rowConfig)) option              { return option{cache: change} }
func clientWith(change func(*tier.ClientConfig)) option     { return option{client: change} }
func redisWith(change func(*redis.UniversalOptions)) option { return option{redis: change} }

// tagged gives a key the tags "all", and what precedes its first slash.
var tagged = cacheWith(func(c *rowConfig) {
	c.Tags = func(key string) []string { return []string{strings.Split(key, "/")[0], "all"} }
})

// patient keeps a reply that a test holds back from counting as a timeout.
var patient = clientWith(func(c *tier.ClientConfig) { c.RedisTimeout, c.MaxStaleness = patience, 10*patience })

func timeout(d time.Duration) option {
	return clientWith(func(c *tier.ClientConfig) { c.RedisTimeout = d })
}

var hasty = timeout(hastyTimeout)

// oneTimeout is what a silent Redis may cost a call: the default RedisTimeout in virtual time,
// and on a real server anything short of a second hastyTimeout.
func (r *rig) oneTimeout() time.Duration {
	if r.virtual() {
		return redisTimeout + 5*time.Millisecond
	}
	return 2 * hastyTimeout
}

func ttl(d time.Duration) option {
	return cacheWith(func(c *rowConfig) { c.TTL, c.Jitter = d, tier.Off })
}

func newRig(t *testing.T, d redistest.Deployment, common ...option) *rig {
	r := &rig{source: newSource(), t: t, d: d, prefix: redistest.Prefix(), common: common}
	if d != nil {
		r.rdb = redistest.Connect(t, d)
	}
	return r
}

func onCluster(t *testing.T, common ...option) *rig {
	return newRig(t, redistest.SharedCluster(), common...)
}

// bubble runs a test in virtual time, where inMemory is the only Redis within reach.
func bubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(24 * time.Hour) }) // for loaders that ignore their context
		test(t)
	})
}

func subBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { bubble(t, test) })
}

// inMemory returns a rig on a Redis inside the bubble. Each heartbeat costs CPU, so a
// test keeps to minutes.
func inMemory(t *testing.T, common ...option) *rig { return newRig(t, memredis.Start(t), common...) }

func (r *rig) virtual() bool {
	_, ok := r.d.(*memredis.Server)
	return ok
}

func (r *rig) memory() *memredis.Server { return r.d.(*memredis.Server) }

func (r *rig) redisKey(key string) string { return r.prefix + ":row:" + key }
func (r *rig) headKey() string            { return r.prefix + "::head:{" + r.prefix + "}" }
func (r *rig) inL2(key string) bool       { return r.rdb.Exists(ctx, r.redisKey(key)).Val() == 1 }

func (r *rig) leased(key string) bool {
	return strings.ContainsAny(r.rdb.GetRange(ctx, r.redisKey(key), 0, 0).Val(), "LW")
}

func (r *rig) calls(command string) (n int) {
	for _, server := range r.d.Primaries() {
		n += server.Calls(command)
	}
	return n
}

// node is one process's Client and its cache of rows.
type node struct {
	*tier.Cache[string, row]
	t      *testing.T
	client *tier.Client
	proxy  *faultproxy.Proxy
	rdb    redis.UniversalClient // its own, through the proxy
	log    *syncBuffer
}

func (r *rig) node(options ...option) *node {
	r.t.Helper()
	n, err := r.tryNode(options...)
	require.NoError(r.t, err)
	return n
}

func (r *rig) tryNode(options ...option) (n *node, err error) {
	n = &node{t: r.t, log: &syncBuffer{}, proxy: faultproxy.New(r.t)}
	clientConfig := tier.ClientConfig{Prefix: r.prefix, Logger: slog.New(slog.NewTextHandler(n.log, nil))}
	cacheConfig := rowConfig{Name: "row", TTL: time.Hour, Load: r.load, LoadMany: r.loadMany}
	if !r.virtual() {
		clientConfig.RedisTimeout = calmTimeout
	}
	redisChanges := []func(*redis.UniversalOptions){n.proxy.Route}
	for _, o := range append(r.common[:len(r.common):len(r.common)], options...) {
		switch {
		case o.redis != nil:
			redisChanges = append(redisChanges, o.redis)
		case o.client != nil:
			o.client(&clientConfig)
		default:
			o.cache(&cacheConfig)
		}
	}
	if r.d != nil {
		n.rdb = redistest.Connect(r.t, r.d, redisChanges...)
		clientConfig.Redis = n.rdb
	}
	if n.client, err = tier.NewClient(clientConfig); err != nil {
		return nil, err
	}
	r.t.Cleanup(func() {
		_ = n.client.Close() // a test that cares has checked
		if r.t.Failed() {
			r.t.Log("log of a node:\n", n.log)
		}
	})
	n.Cache, err = tier.New(n.client, cacheConfig)
	return n, err
}

func (r *rig) nodes(count int, options ...option) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		nodes[i] = r.node(options...)
	}
	return nodes
}

// store has a new node load a key, and returns once the value is in Redis.
func (r *rig) store(key string) {
	r.t.Helper()
	n := r.node()
	n.version(key)
	n.awaitIdle()
}

// item reads a key, which must succeed.
func (n *node) item(key string) tier.Item[row] {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	item, err := n.GetItem(ctx, key)
	if assert.NoError(n.t, err) {
		assert.Equal(n.t, key, item.Value.Key)
	}
	return item
}

func (n *node) version(key string) int {
	n.t.Helper()
	return n.item(key).Value.Version
}

// batchVersion reads a key through GetMany, among others.
func (n *node) batchVersion(key string) int {
	rows, err := n.GetMany(ctx, []string{key + "-before", key, key + "-after"})
	assert.NoError(n.t, err)
	return rows[key].Version
}

func (n *node) err(key string) error {
	_, err := n.Get(ctx, key)
	return err
}

func (n *node) publish(keys ...string) {
	n.t.Helper()
	require.NoError(n.t, n.Publish(ctx, keys...))
}

// converges returns once n serves a version, which it must for every read that
// starts after the deadline.
func (n *node) converges(key string, version int, deadline time.Time) {
	n.t.Helper()
	for {
		start := time.Now()
		got := n.version(key)
		if got == version {
			return
		}
		require.True(n.t, start.Before(deadline), "%q still has version %d, want %d", key, got, version)
		time.Sleep(5 * time.Millisecond)
	}
}

func (n *node) awaitInvalidations(count uint64) {
	n.t.Helper()
	eventually(n.t, "invalidations to arrive", func() bool { return n.client.Stats().Invalidations >= count })
}

func (n *node) awaitJoiners(count uint64) {
	n.t.Helper()
	eventually(n.t, "callers to join", func() bool { return n.Stats().Coalesced >= count })
}

func (n *node) awaitIdle() {
	n.t.Helper()
	eventually(n.t, "flights to land", func() bool { return tier.Flights(n.Cache) == 0 })
}

// awaitProof returns once a heartbeat that is sent after the call has succeeded.
func (n *node) awaitProof() {
	n.t.Helper()
	start := time.Now()
	eventually(n.t, "a proof", func() bool { return time.Since(start) > n.client.Stats().SinceProof })
}

// count counts the chunks of n's traffic that match, from now on.
func (n *node) count(match faultproxy.Match) *atomic.Int64 {
	var matched atomic.Int64
	n.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if match(c) {
			matched.Add(1)
		}
		return faultproxy.Pass
	})
	return &matched
}

func in(d time.Duration) time.Time { return time.Now().Add(d) }

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	within(t, patience, what, done)
}

func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for deadline := in(limit); ; time.Sleep(2 * time.Millisecond) {
		late := time.Now().After(deadline)
		if done() {
			return
		}
		require.False(t, late, "waited %v for %s", limit, what)
	}
}

// async starts work, and returns a function that waits for its result.
func async[T any](t *testing.T, work func() T) (result func() T) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	return func() T {
		t.Helper()
		return receive(t, done)
	}
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(2 * patience):
		require.FailNow(t, "timed out")
	}
	return v
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func keysLike(format string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprintf(format, i)
	}
	return keys
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
