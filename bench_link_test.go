package tiercache_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// gigabit makes all of a proxy's connections share 1 Gbit/s in each direction.
func gigabit(proxy *faultproxy.Proxy) {
	var mu sync.Mutex
	free := map[bool]time.Time{}
	proxy.Add(func(c faultproxy.Chunk) faultproxy.Action {
		mu.Lock()
		start := slices.MaxFunc([]time.Time{free[c.Reply], time.Now().Add(-time.Millisecond)}, time.Time.Compare) // makes up for a long sleep
		end := start.Add(time.Duration(len(c.Data)) * 8 * time.Nanosecond)
		free[c.Reply] = end
		mu.Unlock()
		time.Sleep(time.Until(end))
		return faultproxy.Pass
	})
}

// BenchmarkSmallBesideLarge times small reads from Redis while twelve values of 4 MiB
// are read in each burst. One operation is a burst.
func BenchmarkSmallBesideLarge(b *testing.B) {
	const smallKeys, burst = 1000, 12
	noise := make([]byte, 4<<20) // which does not compress
	_, _ = rand.Read(noise)
	server, prefix, large := redistest.SharedServer(), redistest.Prefix(), string(noise)
	var loads atomic.Int64
	type getter func(key int64) error // negative keys are large
	open := func(b *testing.B, proxy *faultproxy.Proxy, largeCache string) getter {
		client, err := tier.NewClient(tier.ClientConfig{
			Redis: redistest.Connect(b, server, proxy.Route), Prefix: prefix, L1MaxBytes: noL1, Logger: slog.New(slog.DiscardHandler),
		})
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, client.Close()) })
		caches := map[string]*tier.Cache[int64, string]{}
		for _, name := range []string{"small", "large"} {
			caches[name], err = tier.New(client, tier.Config[int64, string]{Name: name, TTL: time.Hour, Load: func(_ context.Context, key int64) (string, error) {
				if loads.Add(1); key < 0 {
					return large, nil
				}
				return "small", nil
			}})
			require.NoError(b, err)
		}
		return func(key int64) error {
			name := "small"
			if key < 0 {
				name = largeCache
			}
			_, err := caches[name].Get(ctx, key)
			return err
		}
	}
	for _, name := range []string{"small", "large"} {
		get := open(b, faultproxy.New(b), name)
		for key := int64(-burst); key < smallKeys; key++ {
			require.NoError(b, get(key))
		}
	}

	run := func(b *testing.B, get getter) {
		loads.Store(0)
		var waits []time.Duration
		for b.Loop() {
			var left atomic.Int64
			left.Store(burst)
			for key := range int64(burst) {
				go func() {
					if err := get(-1 - key); err != nil {
						b.Error(err)
					}
					left.Add(-1)
				}()
			}
			var mu sync.Mutex
			var small sync.WaitGroup
			for key := int64(0); left.Load() > 0; key++ { // at a steady rate, however slow the last was
				small.Go(func() {
					start := time.Now()
					if err := get(key % smallKeys); err != nil {
						b.Error(err)
					}
					mu.Lock()
					defer mu.Unlock()
					waits = append(waits, time.Since(start))
				})
				time.Sleep(2 * time.Millisecond)
			}
			small.Wait()
		}
		slices.Sort(waits)
		b.ReportMetric(waits[len(waits)/2].Seconds()*1000, "p50-ms")
		b.ReportMetric(waits[len(waits)*99/100].Seconds()*1000, "p99-ms")
		b.ReportMetric(float64(loads.Load()), "loads")
	}
	link := func(b *testing.B) *faultproxy.Proxy {
		proxy := faultproxy.New(b)
		gigabit(proxy)
		return proxy
	}
	b.Run("go-redis", func(b *testing.B) {
		rdb := redistest.Connect(b, server, link(b).Route)
		run(b, func(key int64) error { return rdb.Get(ctx, prefix+":small:"+strconv.FormatInt(key, 10)).Err() })
	})
	b.Run("two-caches", func(b *testing.B) { run(b, open(b, link(b), "large")) })
	b.Run("one-cache", func(b *testing.B) { run(b, open(b, link(b), "small")) })
}
