package keyspace_test

import (
	"bufio"
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/xfetch"
)

func TestMain(m *testing.M) { redistest.Main(m) }

var ctx = context.Background()

type fixture struct {
	*keyspace.Store
	t     *testing.T
	rdb   redis.UniversalClient // which bypasses the proxy
	proxy *faultproxy.Proxy
	key   string
}

func newFixture(t *testing.T, d redistest.Deployment) *fixture {
	return newFixtureBehind(t, d, faultproxy.New(t))
}

func newFixtureBehind(t *testing.T, d redistest.Deployment, proxy *faultproxy.Proxy) *fixture {
	store, err := keyspace.New(redistest.Connect(t, d, proxy.Route),
		keyspace.Options{Prefix: redistest.Prefix(), Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	_, err = store.Delete(ctx, []string{store.HeadKey()}) // so that go-redis learns the slots
	require.NoError(t, err)
	return &fixture{store, t, redistest.Connect(t, d), proxy, store.KeyPrefix("c") + "k"}
}

func (f *fixture) step(e *keyspace.Attempt, add func(*keyspace.Batch)) *keyspace.Attempt {
	f.t.Helper()
	b := f.Batch(1)
	add(b)
	b.Send()
	require.NoError(f.t, b.Wait(ctx))
	require.NoError(f.t, e.Err)
	return e
}

func (f *fixture) read(tags ...string) *keyspace.Attempt {
	e := &keyspace.Attempt{Key: f.key, Tags: tags}
	return f.step(e, func(b *keyspace.Batch) { b.Read(e, 0) })
}

func (f *fixture) claim(e *keyspace.Attempt) *keyspace.Attempt {
	claim := func(b *keyspace.Batch) { b.Claim(e, true) }
	if f.step(e, claim).Lease == keyspace.Unclaimed && e.Raw == "" {
		f.step(e, claim)
	}
	return e
}

func (f *fixture) fill(e *keyspace.Attempt, payload string, life time.Duration) *keyspace.Attempt {
	return f.step(e, func(b *keyspace.Batch) { b.Fill(e, (&xfetch.Envelope{Payload: payload}).Encode(), life) })
}

func (f *fixture) release(e *keyspace.Attempt, keep bool) *keyspace.Attempt {
	return f.step(e, func(b *keyspace.Batch) { b.Release(e, keep) })
}

func (f *fixture) payload() string {
	e, _ := xfetch.Decode(f.read().Raw)
	return e.Payload
}

// Processes of different releases share these names. They must never change.
func TestGoldenNames(t *testing.T) {
	server := redistest.Start(t)
	rdb := redistest.Connect(t, server, func(o *redis.UniversalOptions) { o.DB = 3 })
	store, err := keyspace.New(rdb, keyspace.Options{Prefix: "shop", Timeout: 5 * time.Second, Logger: slog.Default()})
	require.NoError(t, err)
	defer store.Close()
	subscription := rdb.Subscribe(ctx, "shop::head:{shop}:3")
	defer func() { _ = subscription.Close() }()
	_, err = subscription.Receive(ctx)
	require.NoError(t, err)

	e := &keyspace.Attempt{Key: store.KeyPrefix("product") + "42", Tags: []string{"tenant:7"}}
	require.NoError(t, rdb.Set(ctx, "shop::tag:tenant:7", "0123456789abcdef", 0).Err())
	b := store.Batch(1)
	b.Claim(e, false)
	b.Send()
	require.NoError(t, b.Wait(ctx))
	require.NoError(t, bus.Publish(ctx, store, bus.Message{Tags: []string{"t"}}))

	assert.ElementsMatch(t, []string{"shop:product:42", "shop::tag:tenant:7", "shop::head:{shop}", "shop::head:{shop}:log"}, rdb.Keys(ctx, "*").Val())
	lease := rdb.Get(ctx, "shop:product:42").Val()
	assert.Equal(t, "L 0000000000000", lease[:1]+" "+lease[9:])
	assert.Equal(t, uint64(0xd312534add9e32e4), e.TagDigest)
	message, err := subscription.ReceiveMessage(ctx)
	require.NoError(t, err)
	assert.Regexp(t, `^- 1:[0-9a-f]{16} 1t1:t$`, message.Payload)
}

func TestLeaseLifeCycle(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		f := newFixture(t, d)
		first, second := f.read(), f.read()
		require.Equal(t, keyspace.Won, f.claim(first).Lease)
		require.Equal(t, keyspace.HeldByOther, f.claim(second).Lease)
		assert.Equal(t, keyspace.Lost, f.release(&keyspace.Attempt{Key: f.key}, false).Lease, "only the holder can release")

		assert.Equal(t, keyspace.Ended, f.fill(first, "v1", time.Hour).Lease)
		assert.True(t, first.Awaited)
		require.Equal(t, keyspace.Unclaimed, f.claim(second).Lease, "the value has changed")
		assert.True(t, strings.HasSuffix(second.Raw, "v1"))

		// A refresh leases the key over its value.
		require.Equal(t, keyspace.Won, f.claim(second).Lease)
		f.step(second, func(b *keyspace.Batch) { b.Renew(second) })
		assert.Equal(t, "v1", f.payload())
		assert.Equal(t, keyspace.HeldByOther, f.claim(f.read()).Lease)
		f.release(second, true)
		assert.Equal(t, "v1", f.payload())
		assert.Greater(t, f.rdb.PTTL(ctx, f.key).Val(), 59*time.Minute, "a lease must not shorten a life")

		third := f.release(f.claim(f.read()), false)
		assert.Equal(t, keyspace.Ended, third.Lease)
		assert.False(t, third.Awaited)
		assert.Zero(t, f.rdb.Exists(ctx, f.key).Val())
	})
}

func TestDeleteAndSeizeFenceAFill(t *testing.T) {
	f := newFixture(t, redistest.SharedCluster())
	overtaken := f.claim(f.read())
	_, err := f.Delete(ctx, []string{f.key})
	require.NoError(t, err)
	next := f.claim(f.read())
	assert.Equal(t, keyspace.Lost, f.fill(overtaken, "old", time.Hour).Lease)

	setter := &keyspace.Attempt{Key: f.key}
	f.step(setter, func(b *keyspace.Batch) { b.Seize(setter) })
	assert.Equal(t, keyspace.Lost, f.fill(next, "old", time.Hour).Lease)
	assert.Equal(t, keyspace.Ended, f.fill(setter, "new", time.Hour).Lease)
	assert.Equal(t, "new", f.payload())
}

func TestLeaseIsMeasuredAgainstTheKeysTTL(t *testing.T) {
	f := newFixture(t, redistest.SharedServer())
	f.fill(f.claim(f.read()), "v1", time.Hour)
	holder := f.claim(f.read())
	passTime := func(d time.Duration) { f.rdb.PExpire(ctx, f.key, f.rdb.PTTL(ctx, f.key).Val()-d) }

	passTime(time.Second)
	f.step(holder, func(b *keyspace.Batch) { b.Renew(holder) })
	passTime(700 * time.Millisecond)
	assert.Equal(t, keyspace.HeldByOther, f.claim(f.read()).Lease, "it was renewed")
	passTime(time.Second)
	assert.Equal(t, keyspace.Won, f.claim(f.read()).Lease, "it has lapsed")
	assert.Equal(t, keyspace.Lost, f.fill(holder, "late", time.Hour).Lease)
}

func TestDamagedKeysCanBeClaimedAtOnce(t *testing.T) {
	f := newFixture(t, redistest.SharedCluster())
	for name, damage := range map[string]func(){
		"a lease with no TTL":   func() { f.rdb.Set(ctx, f.key, "Ltokentok0000000000000", 0) },
		"a lease that is long":  func() { f.rdb.Set(ctx, f.key, "Ltokentok0000000000000", time.Hour) },
		"a lease with no time":  func() { f.rdb.Set(ctx, f.key, "Ltokentok------------- and more", time.Second) },
		"a lease that is short": func() { f.rdb.Set(ctx, f.key, "L", time.Second) },
		"a hash":                func() { f.rdb.HSet(ctx, f.key, "a", "b") },
	} {
		f.rdb.Del(ctx, f.key)
		damage()
		require.Equal(t, keyspace.Won, f.claim(f.read()).Lease, name)
	}
}

func TestScriptsSurviveBeingSentTwice(t *testing.T) {
	redistest.OnBoth(t, func(t *testing.T, d redistest.Deployment) {
		f := newFixture(t, d)
		e := f.read()
		dropped := f.proxy.Drop(faultproxy.ReplyTo("nx", f.key))
		assert.Equal(t, keyspace.Won, f.claim(e).Lease, "it must know its own token")
		<-dropped
		dropped = f.proxy.Drop(faultproxy.ReplyTo("eval", f.key))
		assert.Equal(t, keyspace.Ended, f.fill(e, "v1", time.Hour).Lease, "it must know its own value")
		<-dropped
	})
}

func TestALateCopyOfAClaimDoesNotUndoAnInvalidation(t *testing.T) {
	server := redistest.SharedServer()
	f := newFixture(t, server)
	var late []byte
	dropped := f.proxy.Drop(func(c faultproxy.Chunk) bool {
		matches := faultproxy.Request("nx", f.key)(c)
		if matches {
			late = bytes.Clone(c.Data)
		}
		return matches
	})
	e := f.claim(&keyspace.Attempt{Key: f.key})
	<-dropped
	require.Equal(t, keyspace.Won, e.Lease)
	require.NoError(t, f.rdb.Del(ctx, f.key).Err())

	conn, err := net.Dial("tcp", server.Addr)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	_, err = conn.Write(late)
	require.NoError(t, err)
	reply, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "+OK\r\n", reply)
	assert.Equal(t, keyspace.Lost, f.fill(e, "old", time.Hour).Lease)
}

func TestAResentCommandDoesNotBringBackATagsVersion(t *testing.T) {
	f := newFixture(t, redistest.SharedServer())
	f.release(f.claim(f.read("other")), false) // loads the scripts
	tagKey, e := f.TagPrefix()+"t", f.read("t")
	var deleted string
	f.proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		if deleted != "" || !faultproxy.ReplyTo(tagKey)(c) {
			return faultproxy.Pass
		}
		deleted = f.rdb.GetDel(ctx, tagKey).Val()
		return faultproxy.Close
	})
	f.claim(e)
	require.NotEmpty(t, deleted)
	assert.NotContains(t, []string{"", deleted}, f.rdb.Get(ctx, tagKey).Val())
}
