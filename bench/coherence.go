package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func coherenceScenarios(deployments []deployment) (scenarios []scenario) {
	for _, d := range deployments {
		scenarios = append(scenarios,
			scenario{"PublishToDrop/" + d.name, func(t *trial) { publishLatency(t, d) }},
			scenario{"PublishBatches/" + d.name, func(t *trial) { publishThroughput(t, d) }},
		)
	}
	cluster := deployments[1]
	return append(scenarios,
		scenario{"UntouchedKeys/10k-publishes-a-second", func(t *trial) { bystanders(t, cluster) }},
		scenario{"Upkeep/idle-process", func(t *trial) { upkeep(t, deployments[0], false) }},
		scenario{"Upkeep/message-to-one-process", func(t *trial) { upkeep(t, deployments[0], true) }},
		scenario{"Stampede/last-caller-after-load", func(t *trial) { stampede(t, cluster) }},
	)
}

// twoProcesses returns a writer, and a reader on another Client.
func twoProcesses(t *trial, d deployment) (writer, reader *tier.Cache[string, product], heard func() uint64) {
	_, writer = openTiercache(t, tiercacheShared, products(d, 40_000))
	client, reader := openTiercache(t, tiercacheShared, products(d, 40_000))
	return writer, reader, func() uint64 { return client.Stats().Invalidations }
}

// publishLatency times a Publish from its start until the other L1 lacks the key.
func publishLatency(t *trial, d deployment) {
	writer, reader, _ := twoProcesses(t, d)
	// With a context that has ended, a Get succeeds only from L1.
	onlyL1, cancel := context.WithCancel(ctx)
	cancel()
	for range *rounds {
		latencies := make([]time.Duration, 500)
		for i := range latencies {
			got(reader.Get(ctx, "k"))
			start := time.Now()
			must(writer.Publish(ctx, "k"))
			for _, err := reader.Get(onlyL1, "k"); err == nil; _, err = reader.Get(onlyL1, "k") {
				// Spinning would starve the subscriber, and a wait in Go's poller can add a millisecond.
				_, _ = unix.Select(0, nil, nil, nil, &unix.Timeval{Usec: 10})
			}
			latencies[i] = time.Since(start)
		}
		t.report(tiercache, float64(percentile(latencies, 0.5)), "p50-ns")
		t.report(tiercache, float64(percentile(latencies, 0.99)), "p99-ns")
	}
}

func publishThroughput(t *trial, d deployment) {
	writer, _, heard := twoProcesses(t, d)
	keys := stringKeys(tiercache, 100_000)
	for range *rounds {
		want, start := heard()+uint64(len(keys)), time.Now()
		harness.Together(2, func(half int) {
			for i := half * 1000; i < len(keys); i += 2000 {
				must(writer.Publish(ctx, keys[i:i+1000]...))
			}
		})
		for heard() < want {
			time.Sleep(100 * time.Microsecond)
		}
		t.report(tiercache, float64(len(keys))/time.Since(start).Seconds(), "keys/s")
	}
}

func bystanders(t *trial, d deployment) {
	writer, reader, _ := twoProcesses(t, d)
	keys := stringKeys(tiercache, 10_000)
	got(reader.GetMany(ctx, keys))
	hits := reader.Stats().L1Hits
	atRate(10_000, time.Second, func(ctx context.Context, n int, _ time.Time) {
		must(writer.Publish(ctx, "other"+strconv.Itoa(n)))
		got(reader.Get(ctx, keys[n]))
	})
	t.report(tiercache, 100*float64(reader.Stats().L1Hits-hits)/float64(len(keys)), "%-hits")
}

// upkeep measures what 100 Clients cost Redis and themselves: for each second while
// idle, or else for each delivery of a message with one key.
func upkeep(t *trial, d deployment, publishing bool) {
	const clients, messages = 100, 500
	var cache *tier.Cache[string, product]
	for range clients {
		_, cache = openTiercache(t, tiercacheShared, products(d, 100))
	}
	spent := func() (redisMicros, ownMicros, bytes float64) {
		info := func(field string) float64 { return got(strconv.ParseFloat(d.Primaries()[0].Info(field), 64)) }
		var usage unix.Rusage
		must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return 1e6 * (info("used_cpu_sys") + info("used_cpu_user")), float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3,
			info("total_net_input_bytes") + info("total_net_output_bytes")
	}
	for range *rounds {
		redisBefore, ownBefore, bytesBefore := spent()
		units := float64(clients * messages)
		if publishing {
			for n := range messages {
				must(cache.Publish(ctx, strconv.Itoa(n)))
			}
		} else {
			time.Sleep(time.Second)
			units = clients
		}
		redisAfter, ownAfter, bytesAfter := spent()
		t.report(tiercache, (redisAfter-redisBefore)/units, "Redis-CPU-µs")
		t.report(tiercache, (ownAfter-ownBefore)/units, "own-CPU-µs")
		t.report(tiercache, (bytesAfter-bytesBefore)/units, "bytes")
	}
}

// stampede sends 5,000 callers over 8 instances to one cold key.
func stampede(t *trial, d deployment) {
	const loadTime = 100 * time.Millisecond
	for _, library := range []string{tiercache, rueidisAside} {
		var loads atomic.Int64
		var loaded atomic.Pointer[time.Time]
		s := products(d, 1000)
		s.loadTime, s.onLoad = loadTime, func(keys int) { loads.Add(int64(keys)); loaded.Store(new(time.Now())) }
		var instances []instance[string, product]
		for range 8 {
			instances = append(instances, open(t, library, s))
		}
		for _, key := range stringKeys(library, *rounds) {
			harness.Together(5000, func(i int) { got(instances[i%8].get(ctx, key)) })
			t.report(library, float64(time.Since(*loaded.Load())), "last-ns")
			t.report(library, float64(loads.Swap(0)), "loads")
		}
	}
}
