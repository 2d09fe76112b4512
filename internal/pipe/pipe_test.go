package pipe_test

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

var ctx = context.Background()

const patience = 20 * time.Second

type fixture struct {
	*pipe.Pipe
	mu  sync.Mutex
	log bytes.Buffer
}

func open(t *testing.T, rdb redis.UniversalClient, timeout time.Duration) *fixture {
	f := &fixture{}
	var err error
	f.Pipe, err = pipe.New(rdb, pipe.Options{Prefix: "p", Home: "p::home", Timeout: timeout, Logger: slog.New(slog.NewTextHandler(f, nil))})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fixture) get(key string, expect int) pipe.Result {
	return f.DoOne(ctx, pipe.ReadLane, pipe.Op{Kind: pipe.Get, Key: key, Expect: expect})
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, patience, 5*time.Millisecond)
}

func TestSlotAgreesWithRedis(t *testing.T) {
	node := redistest.SharedCluster().Nodes[0]
	for _, key := range []string{"", "123456789", "{a}b", "x{a}{b}", "{}a", "{{b}}", "a{", "}{a", "\xff\x00{\x80}", "{%7D}:k"} {
		assert.EqualValues(t, node.Do("cluster", "keyslot", key), pipe.Slot(key), "%q", key)
	}
}

func TestEverySlotHasATag(t *testing.T) {
	t.Parallel()
	for slot := 0; slot < pipe.SlotCount; slot += 61 {
		require.Equal(t, slot, pipe.Slot("p:"+pipe.TagOfSlot(slot)))
	}
	reached := map[int]bool{}
	for n := range 1 << 16 {
		reached[pipe.Slot(string([]byte{'@' + byte(n>>12), '@' + byte(n>>8&15), '@' + byte(n>>4&15), '@' + byte(n&15)}))] = true
	}
	assert.Len(t, reached, pipe.SlotCount)
}

// go-redis documents none of the three behaviours below.

func TestGoRedisNamesASentinelClientFailoverClient(t *testing.T) {
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{redistest.SharedServer().Addr}})
	defer func() { _ = rdb.Close() }()
	assert.Equal(t, "FailoverClient", rdb.Options().Addr)
}

func TestGoRedisRoutesWithAnEndedContextAndFetchesNothing(t *testing.T) {
	cluster, proxy := redistest.SharedCluster(), faultproxy.New(t)
	rdb := redistest.Connect(t, cluster, proxy.Route).(*redis.ClusterClient)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := rdb.MasterForKey(ended, "k")
	require.Error(t, err)
	assert.Zero(t, proxy.Cut(faultproxy.All), "it must not have dialled")

	require.NoError(t, rdb.Exists(ctx, "k").Err())
	primary, err := rdb.MasterForKey(ended, "k")
	require.NoError(t, err)
	assert.Equal(t, cluster.Owner("k").Addr, primary.Options().Addr)
}

func TestGoRedisShowsTheDatabaseOfEverySentinelClient(t *testing.T) {
	for _, db := range []int{0, 3} {
		for name, change := range map[string]func(*redis.UniversalOptions){
			"plain":      func(*redis.UniversalOptions) {},
			"by latency": func(o *redis.UniversalOptions) { o.RouteByLatency = true },
			"with OnConnect": func(o *redis.UniversalOptions) {
				o.RouteRandomly, o.OnConnect = true, func(ctx context.Context, c *redis.Conn) error { return c.Ping(ctx).Err() }
			},
			"with a cache": func(o *redis.UniversalOptions) {
				o.RouteByLatency, o.Protocol, o.ClientSideCacheConfig = true, 3, &redis.ClientSideCacheConfig{MaxEntries: 10}
			},
		} {
			rdb := redistest.Connect(t, redistest.SharedServer(), change, func(o *redis.UniversalOptions) { o.MasterName, o.DB = "main", db })
			assert.Equal(t, db, open(t, rdb, patience).DB(), name)
		}
	}
}

func TestScriptsSpanSlotsOnlyWhereATrialShowsIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	f := open(t, redistest.Connect(t, server), patience)
	eventually(t, f.CrossSlotScripts)
	assert.Zero(t, server.Do("dbsize"))

	// A proxy that runs a script on its first key's shard finds some of the keys missing.
	sharded, proxy := redistest.Start(t), faultproxy.New(t)
	proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if i := bytes.LastIndex(c.Data, []byte(":probe:")); faultproxy.Request("eval")(c) {
			c.Data[i+1] = 'X'
		}
		return faultproxy.Pass
	})
	checking := redistest.StartSlotChecking(t)
	for _, c := range []struct {
		f     *fixture
		tried func() bool
	}{
		{open(t, redistest.Connect(t, sharded, proxy.Route), patience), func() bool { return sharded.Calls("eval") > 0 }},
		{open(t, redistest.Connect(t, checking), patience), func() bool { return checking.Info("errorstat_CROSSSLOT") != "" }},
	} {
		c.f.CrossSlotScripts()
		eventually(t, c.tried)
		assert.Never(t, c.f.CrossSlotScripts, 100*time.Millisecond, time.Millisecond)
		assert.Empty(t, c.f.logged())
	}
}

func TestAScriptTakesSeveralKeysAndReturnsAnArray(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		f := open(t, redistest.Connect(t, d), patience)
		script := pipe.NewScript(`return {KEYS[2], ARGV[1], ARGV[2], #KEYS}`)
		r := f.DoOne(ctx, pipe.WriteLane, pipe.Op{Kind: pipe.Eval, Script: script, Key: "{a}1", MoreKeys: []string{"{a}2"}, Args: []any{"x", []byte("y")}})
		require.NoError(t, r.Err)
		assert.Equal(t, []any{"{a}2", "x", "y", int64(2)}, r.Value)
	})
}

func TestReadsShareACommandAndSeeTheWritesBeforeThem(t *testing.T) {
	server := redistest.Start(t)
	f, keys := open(t, redistest.Connect(t, server), patience), []string{"a", "b", "c"}
	var ops []pipe.Op
	for _, key := range keys {
		ops = append(ops, pipe.Op{Kind: pipe.Command, Key: key, Args: []any{"set", key, key}}, pipe.Op{Kind: pipe.Get, Key: key})
	}
	require.NoError(t, f.Do(ctx, pipe.WriteLane, ops))
	assert.Equal(t, []string{"a", "b", "c"}, []string{ops[1].Text, ops[3].Text, ops[5].Text})
	assert.Equal(t, 1, server.Calls("mget"))
}

func TestANodeThatTakesNoDeletesIsNotRead(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*redistest.Server) (heal func()){
		"MISCONF":    (*redistest.Server).FailToSave,
		"NOREPLICAS": (*redistest.Server).LackReplicas,
		"READONLY": func(s *redistest.Server) func() {
			host, port, _ := net.SplitHostPort(redistest.Start(t, "requirepass never-synced").Addr)
			s.Do("replicaof", host, port)
			return func() { s.Do("replicaof", "no", "one") }
		},
		"+del": func(s *redistest.Server) func() {
			s.Do("acl", "setuser", "default", "-del")
			return func() { s.Do("acl", "setuser", "default", "+del") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			server.Do("set", "k", "v")
			early, late := open(t, redistest.Connect(t, server), patience), open(t, redistest.Connect(t, server), patience)
			require.Equal(t, "v", early.get("k", 0).Text)
			heal := refuse(server)
			require.Equal(t, "v", server.Do("get", "k"))

			first := late.get("k", 0)
			assert.Error(t, first.Err)
			assert.Empty(t, first.Text)
			time.Sleep(500 * time.Millisecond)
			assert.Error(t, early.get("k", 0).Err)
			assert.True(t, early.Down("k"))
			assert.Contains(t, early.logged(), name)

			heal()
			eventually(t, func() bool { return early.get("k", 0).Text == "v" })
			assert.Equal(t, 1, strings.Count(early.logged(), "level=ERROR"))
		})
	}
}

func TestAFullNodeIsStillRead(t *testing.T) {
	server := redistest.Start(t)
	server.Do("set", "k", "v")
	server.Do("config", "set", "maxmemory", 1)
	f := open(t, redistest.Connect(t, server), patience)
	for _, op := range []pipe.Op{
		{Kind: pipe.Command, Key: "a", Args: []any{"set", "a", "b"}},
		{Kind: pipe.Eval, Key: "a", Script: pipe.NewScript(`return call('SET', key, 'b')`)},
	} {
		require.ErrorContains(t, f.DoOne(ctx, pipe.WriteLane, op).Err, "OOM")
	}
	assert.Equal(t, "v", f.get("k", 0).Text)
	assert.EqualValues(t, 2, f.Refusals())
	assert.Equal(t, 1, strings.Count(f.logged(), "\n"))
}

func TestEachRefusalIsCountedAndNamedOnce(t *testing.T) {
	server := redistest.Start(t, `rename-command PUBLISH ""`, `rename-command SCAN ""`, `rename-command MGET ""`)
	server.Do("acl", "setuser", "default", "-pttl")
	f := open(t, redistest.Connect(t, server), patience)
	for range 3 {
		require.NoError(t, f.Do(ctx, pipe.WriteLane, []pipe.Op{
			{Kind: pipe.Eval, Key: "k", Script: pipe.NewScript(`return call('PUBLISH', 'c', ARGV[1])`), Args: []any{"private"}},
			{Kind: pipe.Eval, Key: "k", Script: pipe.NewScript(`return call('PTTL', key)`)},
			{Kind: pipe.Command, Key: "k", Args: []any{"scan", "private"}},
			{Kind: pipe.Get, Key: "a"},
			{Kind: pipe.Get, Key: "b"},
		}))
		f.NoteRefusal(server.Admin.Do(ctx, "eval", "return redis.error_reply('ERR not on this plan')", 0).Err())
		f.NoteRefusal(pipe.ErrTimeout)
	}
	assert.EqualValues(t, 18, f.Refusals())
	assert.Equal(t, 5, strings.Count(f.logged(), "\n"), f.logged())
	for _, name := range []string{"command=PUBLISH", "grant=+pttl", "command=SCAN", "command=MGET", "command=SUBSCRIBE"} {
		assert.Contains(t, f.logged(), name)
	}
	assert.NotContains(t, f.logged(), "private")
	assert.Zero(t, f.OpenBreakers())
}

func TestAPlainClientOnAClusterIsToldSo(t *testing.T) {
	cluster := redistest.SharedCluster()
	for _, node := range cluster.Nodes {
		if node != cluster.Owner("k") {
			f := open(t, redistest.Connect(t, node), patience)
			require.Error(t, f.get("k", 0).Err)
			assert.Contains(t, f.logged(), "needs a ClusterClient")
		}
	}
}

func TestEveryWayOfReadingGivesTheSameValues(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		for _, protocol := range []int{2, 3} {
			rdb := redistest.Connect(t, d, func(o *redis.UniversalOptions) { o.Protocol = protocol })
			f, stem := open(t, rdb, patience), "{"+redistest.Prefix()+"}"
			want := map[string]string{stem + "absent": "", stem + "hash": ""}
			require.NoError(t, rdb.HSet(ctx, stem+"hash", "a", "b").Err())
			for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 16<<10 + 1, 300 << 10} {
				key := stem + strconv.Itoa(size)
				want[key] = strings.Repeat("\r\n$-1\r\n-*_", size)[:size]
				require.NoError(t, rdb.Set(ctx, key, want[key], time.Minute).Err())
			}
			for _, expect := range []int{pipe.UnknownSize, 1 << 20, 0, 0} { // the last after a surprise
				var ops []pipe.Op
				for key, value := range want {
					r := f.get(key, expect)
					require.NoError(t, r.Err)
					require.Equal(t, value, r.Text, "%s, expecting %d", key, expect)
					ops = append(ops, pipe.Op{Kind: pipe.Get, Key: key, Expect: expect})
				}
				require.NoError(t, f.Do(ctx, pipe.ReadLane, ops))
				for _, o := range ops {
					require.NoError(t, o.Err)
					require.Equal(t, want[o.Key], o.Text, "%s in a batch, expecting %d", o.Key, expect)
				}
			}
		}
	})
}

func TestASmallReadPassesALargeOne(t *testing.T) {
	server, large := redistest.Start(t), strings.Repeat("x", 1<<20)+"the end"
	server.Do("mset", "large", large, "small", "v")
	for _, expect := range []int{pipe.UnknownSize, len(large), 0} {
		proxy := faultproxy.New(t)
		f := open(t, redistest.Connect(t, server, proxy.Route, func(o *redis.UniversalOptions) { o.PoolSize = 5 }), patience)
		if expect == 0 {
			f.get("large", 0) // it takes one surprise
		}
		held, release := proxy.Hold(func(c faultproxy.Chunk) bool { return c.Reply && bytes.Contains(c.Data, []byte("end\r\n")) })
		call, ops := pipe.NewCall(), []pipe.Op{{Kind: pipe.Get, Key: "large", Expect: expect}}
		f.Send(call, pipe.ReadLane, ops)
		<-held
		soon, cancel := context.WithTimeout(ctx, 3*time.Second) // before go-redis gives up on the other
		assert.Equal(t, "v", f.DoOne(soon, pipe.ReadLane, pipe.Op{Kind: pipe.Get, Key: "small"}).Text, expect)
		cancel()
		release()
		require.NoError(t, call.Wait(ctx))
		assert.Len(t, ops[0].Text, len(large))
	}
}

func TestATransferIsNotSilenceWhileTheNodeAnswers(t *testing.T) {
	t.Parallel()
	const timeout = 600 * time.Millisecond
	server, proxy := redistest.Start(t), faultproxy.New(t)
	large := strings.Repeat("x", 1<<20) + "the end"
	server.Do("mset", "a", large, "b", large, "c", large, "small", "v")
	// The values are a surprise, so they travel in the read lane.
	begin := func() (f *fixture, release func(), result func() error) {
		f = open(t, redistest.Connect(t, server, proxy.Route), timeout)
		held, release := proxy.Hold(func(c faultproxy.Chunk) bool { return bytes.Contains(c.Data, []byte("end\r\n")) })
		call, ops := pipe.NewCall(), []pipe.Op{{Kind: pipe.Get, Key: "a"}, {Kind: pipe.Get, Key: "b"}, {Kind: pipe.Get, Key: "c"}}
		f.Send(call, pipe.ReadLane, ops)
		<-held
		return f, release, func() error { return cmp.Or(call.Wait(ctx), ops[0].Err) }
	}
	f, release, result := begin()
	assert.Equal(t, "v", f.get("small", 0).Text)
	time.Sleep(2 * timeout)
	release()
	require.NoError(t, result())

	f, release, result = begin()
	defer release()
	assert.Equal(t, "v", f.get("small", 0).Text)
	server.Freeze()
	frozen := time.Now()
	require.ErrorIs(t, result(), pipe.ErrTimeout)
	assert.Less(t, time.Since(frozen), 4*timeout, "three large values may take longer than that")
}

func TestWhatQueuesBehindAnExchangeWithNoReplyDoesNotWaitAgain(t *testing.T) {
	server, proxy := redistest.Start(t), faultproxy.New(t)
	f := open(t, redistest.Connect(t, server, proxy.Route, func(o *redis.UniversalOptions) { o.MaxRetries = -1 }), patience)
	held, release := proxy.Hold(faultproxy.ReplyTo("first"))
	defer release()
	f.Send(pipe.NewCall(), pipe.ReadLane, []pipe.Op{{Kind: pipe.Get, Key: "first"}})
	<-held
	call, queued := pipe.NewCall(), []pipe.Op{{Kind: pipe.Get, Key: "second"}}
	f.Send(call, pipe.ReadLane, queued)
	proxy.Cut(faultproxy.All)
	require.NoError(t, call.Wait(ctx))
	assert.Error(t, queued[0].Err)
	assert.NoError(t, f.get("third", 0).Err)
}

func TestACrowdIsServedByTwoExchangesAtOnce(t *testing.T) {
	server, proxy := redistest.Start(t), faultproxy.New(t)
	f := open(t, redistest.Connect(t, server, proxy.Route), patience)
	held, release := proxy.Hold(faultproxy.ReplyTo("first"))
	defer release()
	f.Send(pipe.NewCall(), pipe.ReadLane, []pipe.Op{{Kind: pipe.Get, Key: "first"}})
	<-held
	soon, cancel := context.WithTimeout(ctx, 3*time.Second) // before go-redis gives up on the first
	defer cancel()
	assert.NoError(t, f.Do(soon, pipe.ReadLane, slices.Repeat([]pipe.Op{{Kind: pipe.Get, Key: "k"}}, 64)))
}

func TestALargeWriteIsGivenTimeAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	proxy := faultproxy.New(t)
	f := open(t, redistest.Connect(t, redistest.Start(t), proxy.Route), timeout)
	held, release := proxy.Hold(faultproxy.Request("large"))
	call, ops := pipe.NewCall(), []pipe.Op{{Kind: pipe.Command, Key: "large", Args: []any{"set", "large", strings.Repeat("x", 32<<20)}}}
	f.Send(call, pipe.WriteLane, ops)
	<-held
	assert.NoError(t, f.DoOne(ctx, pipe.WriteLane, pipe.Op{Kind: pipe.Delete, Key: "small"}).Err)
	time.Sleep(timeout * 3 / 2)
	release()
	require.NoError(t, call.Wait(ctx))
	assert.NoError(t, ops[0].Err)
}
