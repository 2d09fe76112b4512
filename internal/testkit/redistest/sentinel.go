package redistest

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
)

const masterName = "main"

// Sentinel is a primary, its replica, and a Sentinel that watches them.
type Sentinel struct {
	Primary, Replica *Server // as they were at the start
	Sentinel         *Server
}

// StartSentinel runs the group until the test ends.
func StartSentinel(t T) *Sentinel {
	t.Helper()
	g := &Sentinel{Primary: Start(t), Replica: Start(t)}
	g.Replica.Follow(g.Primary)
	g.Sentinel = start(t, []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 1", masterName, g.Primary.port()),
		"sentinel down-after-milliseconds " + masterName + " 1000",
		"sentinel failover-timeout " + masterName + " 3000",
	}, "--sentinel")
	admin := closing(t, redis.NewSentinelClient(&redis.Options{Addr: g.Sentinel.Addr}))
	await(t, "Sentinel to see the replica", func() bool {
		replicas := admin.Replicas(context.Background(), masterName).Val()
		return len(replicas) == 1 && replicas[0]["flags"] == "slave" && replicas[0]["master-link-status"] == "ok"
	})
	return g
}

// Options implements Deployment.
func (g *Sentinel) Options() *redis.UniversalOptions {
	return &redis.UniversalOptions{Addrs: []string{g.Sentinel.Addr}, MasterName: masterName}
}

// Primaries implements Deployment.
func (g *Sentinel) Primaries() []*Server { return primaries([]*Server{g.Primary, g.Replica}) }

// Failover is an operator's SENTINEL FAILOVER. It does not wait for the result.
func (g *Sentinel) Failover() { g.Sentinel.Do("sentinel", "failover", masterName) }

// Leader returns the address that Sentinel gives clients for the primary.
func (g *Sentinel) Leader() string {
	addr := g.Sentinel.Do("sentinel", "get-master-addr-by-name", masterName).([]any)
	return fmt.Sprint(addr[0], ":", addr[1])
}
