package keyspace_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/l2"
)

func TestReadsMergeWhileOneIsInFlight(t *testing.T) {
	server := redistest.Start(t)
	f := newFixture(t, server)
	send := func(key string) (*keyspace.Batch, *keyspace.Attempt) {
		require.NoError(t, f.rdb.Set(ctx, key, "value of "+key, 0).Err())
		b, e := f.Batch(1), &keyspace.Attempt{Key: key}
		b.Read(e, 0)
		b.Send()
		return b, e
	}
	held, release := f.proxy.Hold(faultproxy.ReplyTo("first"))
	send("first")
	<-held
	queued := map[*keyspace.Batch]*keyspace.Attempt{}
	for i := range 50 {
		b, e := send(strconv.Itoa(i))
		queued[b] = e
	}
	release()
	for b, e := range queued {
		require.NoError(t, b.Wait(ctx))
		assert.Equal(t, "value of "+e.Key, e.Raw)
	}
	assert.Equal(t, []int{1, 1}, []int{server.Calls("get"), server.Calls("mget")})
}

func TestLargeBatchesAcrossSlots(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		f := newFixture(t, d)
		keys, entries := make([]string, 10_000), make([]keyspace.Attempt, 10_000)
		pipe, b := f.rdb.Pipeline(), f.Batch(len(keys))
		for i := range keys {
			keys[i] = f.key + l2.HashTag(strconv.Itoa(i%3000), strconv.Itoa(i))
			pipe.Set(ctx, keys[i], i, time.Minute)
			entries[i].Key = keys[i]
			b.Read(&entries[i], 0)
		}
		_, err := pipe.Exec(ctx)
		require.NoError(t, err)
		b.Send()
		require.NoError(t, b.Wait(ctx))
		for i, e := range entries {
			require.NoError(t, e.Err)
			require.Equal(t, strconv.Itoa(i), e.Raw)
		}

		_, err = f.Delete(ctx, keys[:5000])
		require.NoError(t, err)
		assert.Equal(t, []int64{0, 1}, []int64{f.rdb.Exists(ctx, keys[4999]).Val(), f.rdb.Exists(ctx, keys[5000]).Val()})
		require.NoError(t, f.Sweep(f.KeyPrefix("c")).Run(ctx, f.DeleteKeys))
		for _, server := range d.Primaries() {
			assert.Empty(t, server.Admin.Keys(ctx, f.KeyPrefix("c")+"*").Val())
		}
	})
}

func TestASweepCatchesKeysThatMoveDuringIt(t *testing.T) {
	cluster := redistest.StartCluster(t, 0)
	f := newFixture(t, cluster)
	require.NoError(t, f.rdb.Set(ctx, f.key, "v", 0).Err())
	owner := cluster.Owner(f.key).Addr
	scan, scanned := faultproxy.Request("scan"), make(chan struct{}, 100)
	f.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if faultproxy.ReplyTo("scan")(c) {
			scanned <- struct{}{}
		}
		return faultproxy.Pass
	})
	held, release := f.proxy.Hold(func(c faultproxy.Chunk) bool { return c.Server == owner && scan(c) })
	done := make(chan error)
	go func() { done <- f.Sweep(f.KeyPrefix("c")).Run(ctx, f.DeleteKeys) }()
	<-held
	<-scanned
	<-scanned
	cluster.MoveSlot(f.key, func() {}) // to a node that has been swept already
	release()
	require.NoError(t, <-done)
	assert.Zero(t, f.rdb.Exists(ctx, f.key).Val())
}

func TestADeleteThatWasNeverSentIsAnError(t *testing.T) {
	server := redistest.Start(t, "requirepass right")
	rdb := redistest.Connect(t, server, func(o *redis.UniversalOptions) { o.Password = "wrong" })
	store, err := keyspace.New(rdb, keyspace.Options{Prefix: "p", Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer store.Close()
	failed, err := store.Delete(ctx, []string{"a", "b"})
	assert.ErrorContains(t, err, "WRONGPASS")
	assert.Equal(t, []int{0, 1}, failed)
}

func TestLargeValuesAreReadInSeveralExchanges(t *testing.T) {
	server := redistest.Start(t)
	f := newFixture(t, server)
	entries, b := make([]keyspace.Attempt, 90), f.Batch(90)
	for i := range entries {
		entries[i].Key = strconv.Itoa(i)
		b.Read(&entries[i], 220<<10)
	}
	b.Send()
	require.NoError(t, b.Wait(ctx))
	assert.Equal(t, 5, server.Calls("mget"))
}

func TestAReadOfADistantNodeDoesNotWaitForAnother(t *testing.T) {
	proxy := faultproxy.Distant(t, 2*time.Millisecond)
	f := newFixtureBehind(t, redistest.SharedServer(), proxy)
	f.read() // from which it learns the distance
	held, release := proxy.Hold(faultproxy.ReplyTo("held"))
	first, b := &keyspace.Attempt{Key: f.key + "held"}, f.Batch(1)
	b.Read(first, 0)
	b.Send()
	<-held
	f.read()
	release()
	require.NoError(t, b.Wait(ctx))
	assert.NoError(t, first.Err)
}
