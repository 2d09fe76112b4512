package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

const (
	fleetShards  = 6
	fleetSize    = 1000
	fleetClients = 10 // the other subscribers are bare sockets
	fleetPrefix  = "fleet"
	fleetChannel = fleetPrefix + "::head:{" + fleetPrefix + "}:0"
)

func fleetScenarios() []scenario {
	return []scenario{
		{"Fleet/300-publishes-a-second", func(t *trial) { newFleet(t, true).steady() }},
		{"Fleet/300-publishes-a-second-if-all-on-one-shard", func(t *trial) { newFleet(t, false).steady() }},
		{"Fleet/one-publish-of-20000-keys", func(t *trial) { newFleet(t, true).bulk() }},
	}
}

// A fleet is a thousand subscribers on a cluster.
type fleet struct {
	*trial
	shards  []*redistest.Server
	clients []*tier.Client
	sockets []net.Conn
}

// newFleet spreads the sockets as Clients spread themselves, or else puts them on one shard.
func newFleet(t *trial, spread bool) *fleet {
	f := &fleet{trial: t}
	addrs := f.startShards()
	for range fleetClients {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
		t.Cleanup(func() { must(rdb.Close()) })
		f.clients = append(f.clients, newClient(t, tier.ClientConfig{Redis: rdb, Prefix: fleetPrefix}))
	}
	head := addrs[got(f.shards[0].Admin.ClusterKeySlot(ctx, fleetChannel).Result())*fleetShards/16384]
	if !spread {
		addrs = []string{head}
	}
	for range fleetSize - fleetClients {
		socket := got(new(net.Dialer).DialContext(ctx, "tcp", bus.PickNode(addrs, head)))
		t.Cleanup(func() { must(socket.Close()) })
		got(fmt.Fprintf(socket, "SUBSCRIBE %s\r\n", fleetChannel))
		got(socket.Read(make([]byte, 256)))
		f.sockets = append(f.sockets, socket)
	}
	return f
}

func (f *fleet) startShards() (addrs []string) {
	for i := range fleetShards {
		shard := redistest.Start(f, "cluster-enabled yes")
		shard.Do("cluster", "set-config-epoch", i+1)
		must(shard.Admin.ClusterAddSlotsRange(ctx, i*16384/fleetShards, (i+1)*16384/fleetShards-1).Err())
		for _, addr := range addrs {
			host, port, _ := strings.Cut(addr, ":")
			shard.Do("cluster", "meet", host, port)
		}
		f.shards, addrs = append(f.shards, shard), append(addrs, shard.Addr)
	}
	for _, shard := range f.shards {
		for !strings.Contains(got(shard.Admin.ClusterInfo(ctx).Result()), "cluster_state:ok") {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return addrs
}

// each returns the sum of some fields of INFO, for each shard.
func (f *fleet) each(fields ...string) []float64 {
	sums := make([]float64, len(f.shards))
	for i, shard := range f.shards {
		for _, field := range fields {
			sums[i] += got(strconv.ParseFloat(shard.Info(field), 64))
		}
	}
	return sums
}

// growth returns how much the fields have grown on each shard while work ran.
func (f *fleet) growth(work func(), fields ...string) []float64 {
	before := f.each(fields...)
	work()
	after := f.each(fields...)
	for i := range after {
		after[i] -= before[i]
	}
	return after
}

func (f *fleet) reportGaps() {
	var gaps uint64
	for _, client := range f.clients {
		must(client.CatchUp(ctx, ""))
		gaps += client.Stats().Gaps
	}
	f.report(tiercache, float64(gaps), "gaps")
}

// steady leaves the messages in the sockets, so that reading them takes no core from Redis.
// The Clients read the head as often as the heartbeats of the whole fleet would.
func (f *fleet) steady() {
	const publishes, heartbeats, length = 300, 2 * fleetSize, 2 * time.Second
	start := time.Now()
	spent := f.growth(func() {
		beaten := make(chan struct{})
		go func() {
			defer close(beaten)
			atRate(heartbeats, length, func(ctx context.Context, n int, _ time.Time) { must(f.clients[n%fleetClients].CatchUp(ctx, "")) })
		}()
		atRate(1000, length, func(ctx context.Context, n int, _ time.Time) {
			if n*publishes%1000 >= publishes {
				return
			}
			must(f.clients[n*publishes/1000%fleetClients].Publish(ctx, invalidation.Message{Cache: "product", Keys: []string{strconv.Itoa(n)}}))
		})
		<-beaten
	}, "used_cpu_sys", "used_cpu_user")
	f.report(tiercache, 100*slices.Max(spent)/time.Since(start).Seconds(), "%-busiest-shard")
	f.report(tiercache, 100*slices.Min(spent)/time.Since(start).Seconds(), "%-idlest-shard")
	f.reportGaps()
}

func (f *fleet) bulk() {
	m, keyBytes := invalidation.Message{Cache: "product"}, 0
	for n := range 20_000 {
		m.Keys = append(m.Keys, fmt.Sprintf("%066d", n))
		keyBytes += len("k66:") + 66
	}
	var done atomic.Int64
	for _, socket := range f.sockets {
		go func() {
			got(io.CopyN(io.Discard, socket, int64(keyBytes)))
			done.Add(1)
		}()
	}
	start, sent := time.Now(), 0.0
	for _, bytes := range f.growth(func() {
		must(f.clients[0].Publish(ctx, m))
		for done.Load() < int64(len(f.sockets)) {
			time.Sleep(time.Millisecond)
		}
	}, "total_net_output_bytes") {
		sent += bytes
	}
	f.report(tiercache, float64(time.Since(start)), "last-ns")
	f.report(tiercache, sent/float64(keyBytes*fleetSize), "times-the-messages")
	f.report(tiercache, slices.Max(f.each("used_memory_peak"))/(1<<20), "peak-MiB-of-a-shard")
	f.reportGaps()
}
