// Package tiertest gives a test several coherent Clients, as if in several processes,
// with no Redis installed.
package tiertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

// Prefix is that of a Fleet's Clients.
const Prefix = "test"

// Fleet is a set of Clients on one embedded Redis. All is closed when the test ends.
type Fleet struct {
	Clients []*tier.Client
	Redis   redis.UniversalClient // for code that calls invalidation.Publish

	t testing.TB
}

// New returns a Fleet of n Clients.
func New(t testing.TB, n int) *Fleet {
	t.Helper()
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	f := &Fleet{Redis: redis.NewClient(&redis.Options{Addr: server.Addr()}), t: t}
	t.Cleanup(func() { _ = f.Redis.Close() })
	for range n {
		client, err := tier.NewClient(tier.ClientConfig{
			Redis: f.Redis, Prefix: Prefix, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			RedisTimeout: 10 * time.Second, // a busy test machine is no outage
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := client.Close(); err != nil {
				t.Error(err)
			}
		})
		f.Clients = append(f.Clients, client)
	}
	return f
}

// Sync returns once every Client has applied every invalidation that was published
// before the call.
func (f *Fleet) Sync() {
	f.t.Helper()
	for _, client := range f.Clients {
		if err := client.CatchUp(context.Background(), ""); err != nil {
			f.t.Fatal("tiertest:", err)
		}
	}
}
