package tier_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestAPlainClientOnAnEndpointThatChecksSlots(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.StartSlotChecking(t), tagged)
	a, b, keys := r.node(), r.node(), keysLike("t/%d", 50)
	_, err := a.GetMany(ctx, keys)
	require.NoError(t, err)
	a.awaitIdle()
	_, err = b.GetMany(ctx, keys)
	require.NoError(t, err)
	assert.EqualValues(t, len(keys), b.Stats().L2Hits)

	r.node().publish(keys[0], keys[1]) // its first command with several keys is a delete
	assert.False(t, r.inL2(keys[0]) || r.inL2(keys[1]))
	require.NoError(t, r.node().Clear(ctx))
	assert.Empty(t, r.rdb.Keys(ctx, r.redisKey("*")).Val())
	r.exercise(a, b)
	assert.Empty(t, a.log.String()+b.log.String())
}

func TestARedisThatRefusesWritesIsNoWorseThanOneThatIsDown(t *testing.T) {
	t.Parallel()
	const outage = time.Second
	bounds := clientWith(func(c *tier.ClientConfig) { c.MaxStaleness, c.OutageStaleness = outage, outage })
	for name, c := range map[string]struct {
		cluster bool
		refuse  func(*redistest.Server) (heal func())
	}{
		"MISCONF":            {false, (*redistest.Server).FailToSave},
		"NOREPLICAS":         {false, (*redistest.Server).LackReplicas},
		"MISCONF on a shard": {true, (*redistest.Server).FailToSave},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var r *rig
			var server *redistest.Server
			key := "k"
			if c.cluster {
				cluster := redistest.StartCluster(t, 0)
				r = newRig(t, cluster, bounds)
				for cluster.Owner(r.redisKey(key)) == cluster.Owner(r.headKey()) {
					key += "k"
				}
				server = cluster.Owner(r.redisKey(key))
			} else {
				server = redistest.Start(t)
				r = newRig(t, server, bounds)
			}
			a, b := r.node(), r.node()
			eventually(t, "a fill", func() bool { a.publish(key); a.version(key); a.awaitIdle(); return r.inL2(key) })
			b.version(key)

			heal := c.refuse(server)
			r.bump(key)
			want := tier.ErrQueued
			if name == "NOREPLICAS" && strings.HasPrefix(server.Info("redis_version"), "6.") {
				want = nil // it lets a script write
			}
			require.ErrorIs(t, a.Publish(ctx, key), want)
			b.converges(key, 2, in(outage+patience/4))
			assert.Equal(t, 2, r.node().version(key), "a process that starts now")

			heal()
			eventually(t, "the breaker", func() bool { return a.client.Stats().OpenBreakers+b.client.Stats().OpenBreakers == 0 })
			assert.Contains(t, a.log.String()+b.log.String(), strings.Fields(name)[0])
		})
	}
}

func TestARefusedCommandIsNamedOnceAndNotHammered(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"PUBLISH", "SUBSCRIBE", "EVAL"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "rename-command "+command+` ""`)
			r := newRig(t, server)
			a, b := r.node(), r.node()
			b.version("k")
			b.version("other")
			r.bump("k")
			if err := a.Publish(ctx, "k"); err != nil {
				require.ErrorIs(t, err, tier.ErrQueued)
			}
			b.converges("k", 2, in(patience))

			time.Sleep(time.Second) // the first retries come quickly
			count := func(field string) int { n, _ := strconv.Atoi(server.Info(field)); return n }
			connections, commands, gaps := count("total_connections_received"), count("total_commands_processed"), b.client.Stats().Gaps
			time.Sleep(3 * time.Second)
			assert.Less(t, count("total_connections_received")-connections, 20)
			assert.Less(t, count("total_commands_processed")-commands, 200)
			assert.Equal(t, gaps, b.client.Stats().Gaps)
			assert.Equal(t, 1, strings.Count(a.log.String(), "level=ERROR"))
			assert.Contains(t, a.log.String(), "command="+command)
			assert.NotZero(t, a.client.Stats().Refusals)
		})
	}
}

func TestAClearGoesOnAfterEachStall(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("eval", "for i = 1, 20000 do redis.call('set', i, '') end return 1", 0)
	r := newRig(t, server, hasty)
	n := r.node()
	_, err := n.GetMany(ctx, keysLike("%d", 100))
	require.NoError(t, err)
	n.awaitIdle()
	var scans atomic.Int32
	n.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if faultproxy.Request("scan")(c) && scans.Add(1)%8 == 0 { // of the twenty that it takes
			return faultproxy.Swallow
		}
		return faultproxy.Pass
	})
	require.ErrorIs(t, n.Clear(ctx), tier.ErrQueued)
	eventually(t, "the end of the Clear", func() bool { return n.client.Stats().Queued == 0 })
	assert.Empty(t, r.rdb.Keys(ctx, r.redisKey("*")).Val())
}

func TestSentinelClientsOfOneDatabaseHearEachOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.StartSentinel(t), patient, redisWith(func(o *redis.UniversalOptions) { o.DB = 3 }))
	a, b := r.node(), r.node(redisWith(func(o *redis.UniversalOptions) { o.RouteByLatency = true }))
	for _, pair := range [][2]*node{{a, b}, {b, a}} {
		eventually(t, "a message", func() bool { pair[0].publish("k"); return pair[1].client.Stats().Invalidations > 0 })
	}
	require.NoError(t, b.Clear(ctx))
	assert.NotContains(t, a.log.String()+b.log.String(), "refuses")
}

// printingHook writes down commands in the ways that tracing and logging hooks do.
type printingHook struct{ *syncBuffer }

func (printingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h printingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h.print(next(ctx, cmd), cmd) }
}

func (h printingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return h.print(next(ctx, cmds), cmds...) }
}

func (h printingHook) print(err error, cmds ...redis.Cmder) error {
	for _, cmd := range cmds {
		_, _ = fmt.Fprintf(h, "%v %s %v %#v %v\n", cmd, cmd.Args(), cmd.Args(), cmd.Args(), err)
	}
	return err
}

func TestNoValueLeavesThroughAHook(t *testing.T) {
	t.Parallel()
	for name, d := range map[string]redistest.Deployment{
		"standalone": redistest.SharedServer(),
		"cluster":    redistest.SharedCluster(),
		// Redis echoes the first bytes of an unknown command.
		"no scripts": redistest.Start(t, `rename-command EVALSHA ""`),
	} {
		t.Run(name, func(t *testing.T) {
			r, hook := newRig(t, d), printingHook{&syncBuffer{}}
			connect := func() *tier.Cache[string, string] {
				rdb := redistest.Connect(t, d)
				rdb.AddHook(hook)
				if cluster, ok := rdb.(*redis.ClusterClient); ok {
					cluster.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
				}
				client, err := tier.NewClient(tier.ClientConfig{
					Redis: rdb, Prefix: r.prefix, RedisTimeout: patience, Logger: slog.New(slog.DiscardHandler), L1MaxBytes: 1 << 10,
				})
				require.NoError(t, err)
				t.Cleanup(func() { _ = client.Close() })
				cache, err := tier.New(client, tier.Config[string, string]{Name: "c", TTL: time.Hour, Load: func(context.Context, string) (string, error) {
					return strings.Repeat("private", 200), nil
				}})
				require.NoError(t, err)
				return cache
			}
			for _, cache := range []*tier.Cache[string, string]{connect(), connect()} {
				_, err := cache.GetMany(ctx, []string{"{a}1", "{a}2", "b"})
				require.NoError(t, err)
				if name == "no scripts" {
					eventually(t, "a fill", func() bool { return strings.Contains(hook.String(), "c:b ?") })
					break
				}
				require.NoError(t, cache.Set(ctx, "set", "private"))
				_, err = cache.GetMany(ctx, []string{"{a}1", "{a}2", "set"})
				require.NoError(t, err)
			}
			assert.Contains(t, hook.String(), r.prefix+":c:b")
			assert.NotContains(t, hook.String(), "private")
		})
	}
}
