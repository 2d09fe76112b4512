package tier_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// exercise uses every call, and checks that each change reaches b.
func (r *rig) exercise(a, b *node) {
	r.t.Helper()
	for _, change := range []func(row) error{
		func(row) error { return a.Publish(ctx, "t/k") },
		func(v row) error { return a.Set(ctx, "t/k", v) },
		func(row) error { return a.client.PublishTags(ctx, "t") },
		func(row) error { return a.Clear(ctx) },
	} {
		a.version("t/k")
		b.batchVersion("t/k")
		v := r.bump("t/k")
		require.NoError(r.t, change(v))
		require.Equal(r.t, v.Version, a.version("t/k"))
		b.converges("t/k", v.Version, in(maxStaleness))
	}
}

func TestAFullRedis(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lfu", "allkeys-lru", "volatile-lru", "volatile-lfu", "noeviction"} {
		t.Run(policy, func(t *testing.T) {
			server := redistest.Start(t, "maxmemory-policy "+policy)
			r := newRig(t, server, tagged)
			a := r.node()
			a.version("t/k")
			// Another application's keys, which have no TTL, leave no room at all.
			for i := range 400 {
				server.Do("set", i, strings.Repeat("x", 10_000))
			}
			server.Do("config", "set", "maxmemory", "3mb")
			server.Do("del", r.headKey())

			b := r.node()
			rows, err := b.GetMany(ctx, keysLike("%d", 2000))
			require.NoError(t, err)
			assert.Len(t, rows, 2000)
			r.exercise(a, b)
			assert.NotEqual(t, "0,", server.Info("evicted_keys")+","+server.Info("errorstat_OOM")+server.Info("errorstat_ERR"), "it must have been full")
			assert.NotContains(t, a.log.String()+b.log.String(), "node is failing")
		})
	}
}

func TestGoRedisOwnCacheIsBypassed(t *testing.T) {
	r := newRig(t, redistest.SharedServer(), direct, budget(1<<10))
	a := r.node()
	b := r.node(redisWith(func(o *redis.UniversalOptions) {
		o.Protocol, o.ClientSideCacheConfig = 3, &redis.ClientSideCacheConfig{MaxEntries: 1000}
	}))
	for range 200 {
		v := r.bump("k")
		v.Notes = []string{strings.Repeat("too large for L1", 100)}
		require.NoError(t, a.Set(ctx, "k", v))
		require.Equal(t, v.Version, b.version("k"))
	}
	assert.EqualValues(t, 200, b.Stats().L2Hits)
}

func TestAutoPipeliningBesideTheCache(t *testing.T) {
	r := onCluster(t, tagged)
	pipelined, err := r.rdb.AutoPipeline()
	require.NoError(t, err)
	require.NoError(t, pipelined.Get(ctx, r.node().keyInL2(r)).Err())
	client, err := tier.NewClient(tier.ClientConfig{Redis: r.rdb, Prefix: r.prefix, RedisTimeout: calmTimeout})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	r.bump("t/k")
	require.NoError(t, client.PublishTags(ctx, "t"))
	assert.Equal(t, 2, r.node().version("t/k"))
}

func (n *node) keyInL2(r *rig) string {
	n.version("t/k")
	return r.redisKey("t/k")
}

func TestDatabasesDoNotHearEachOther(t *testing.T) {
	r := newRig(t, redistest.SharedServer())
	a, b := r.node(), r.node(redisWith(func(o *redis.UniversalOptions) { o.DB = 1 }))
	b.version("k")
	a.publish("k")
	b.awaitProof()
	assert.Equal(t, tier.FromL1, b.item("k").Source)
}

// grantAsDocumented creates the manual's ACL user, and then applies more rules.
func (r *rig) grantAsDocumented(rules ...any) option {
	manual, err := os.ReadFile("../docs/redis.md")
	require.NoError(r.t, err)
	line := regexp.MustCompile(`(?s)ACL SETUSER .*?\n` + "```").FindString(string(manual))
	var command []any
	for _, word := range strings.Fields(strings.TrimSuffix(line, "```")) {
		command = append(command, word)
	}
	r.prefix = "shop"
	for _, server := range r.d.Primaries() {
		server.Do("acl", "setuser", "shop", "reset", "resetchannels")
		server.Do(append(command, rules...)...)
	}
	return redisWith(func(o *redis.UniversalOptions) { o.Username, o.Password = "shop", "secret" })
}

func TestTLSWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	addr, config := server.EnableTLS()
	r := newRig(t, server, tagged)
	user := r.grantAsDocumented()
	secure := redisWith(func(o *redis.UniversalOptions) { o.Addrs, o.TLSConfig, o.Dialer, o.DB = []string{addr}, config, nil, 2 })
	a, b := r.node(user, secure), r.node(user, secure)
	r.exercise(a, b)
	assert.Equal(t, tier.FromL2, r.node(user, secure).item("t/k").Source)
	assert.Empty(t, a.log.String()+b.log.String())
}

func TestAClusterWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 0)
	r := newRig(t, cluster, tagged)
	user := r.grantAsDocumented()
	a, b := r.node(user), r.node(user)
	r.exercise(a, b)
	cluster.MoveSlot(r.redisKey("t/k"), func() { assert.Equal(t, tier.FromL2, r.node(user).item("t/k").Source) })
	assert.Empty(t, a.log.String()+b.log.String())
}

func TestAMissingGrantIsNamedOnceAndServesNothingStale(t *testing.T) {
	t.Parallel()
	for rule, name := range map[string]string{
		"resetchannels": "channel", "-subscribe": "subscribe", "-evalsha": "evalsha", "-get": "get", "-getex": "getex",
		"-getrange": "getrange", "-set": "set", "-del": "del", "-publish": "publish", "resetkeys": "keys",
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, redistest.Start(t))
			user := r.grantAsDocumented(rule)
			a, b := r.node(), r.node(user, clientWith(func(c *tier.ClientConfig) { c.MaxStaleness = 300 * time.Millisecond }))
			for i := range 3 {
				b.version("k")
				version := r.bump("k").Version
				a.publish("k")
				time.Sleep(300 * time.Millisecond)
				require.Equal(t, version, b.version("k"))

				key := fmt.Sprint("own", i)
				b.version(key)
				r.bump(key)
				if err := b.Publish(ctx, key); err != nil {
					require.ErrorIs(t, err, tier.ErrQueued)
				}
				require.Equal(t, 2, b.version(key))
			}
			reports := regexp.MustCompile(`(?i)lacks a grant.*grant=.*\b`+name).FindAllString(b.log.String(), -1)
			assert.Len(t, reports, 1)
			assert.NotContains(t, b.log.String(), "secret")
		})
	}
}

func TestNoCredentialOrValueReachesTheLog(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"requirepass other", `rename-command AUTH ""` + "\n" + `rename-command HELLO ""`} {
		r := newRig(t, redistest.Start(t, setting), redisWith(func(o *redis.UniversalOptions) { o.Password = "hunter2" }))
		n := r.node()
		err := n.Set(ctx, "k", row{Notes: []string{"private"}})
		require.ErrorIs(t, err, tier.ErrQueued)
		eventually(t, "a line in the log", func() bool { return n.log.String() != "" })
		assert.NotRegexp(t, "hunter2|private", n.log.String()+err.Error()+n.client.Close().Error())
	}
}
