package redistest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/pipe"
)

const shards, slotCount = 3, 16384

// Cluster is a Redis Cluster of three shards.
type Cluster struct {
	Nodes []*Server // the first primaries, then their replicas in the same order
	t     T

	elected map[*Server]time.Time // by HandOver
}

// StartCluster runs a cluster with 0 or 1 replicas per shard until the test ends.
// It goes on serving the other slots when a shard is down.
func StartCluster(t T, replicas int, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, elected: map[*Server]time.Time{}}
	settings = append([]string{"cluster-enabled yes", "cluster-require-full-coverage no"}, settings...)
	for i := range shards * (1 + replicas) {
		node := Start(t, settings...)
		node.Do("cluster", "set-config-epoch", i+1)
		if i < shards {
			err := node.Admin.ClusterAddSlotsRange(context.Background(), i*slotCount/shards, (i+1)*slotCount/shards-1).Err()
			require.NoError(t, err)
		}
		for _, other := range c.Nodes {
			node.Do("cluster", "meet", "127.0.0.1", other.port())
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[shards:] {
		id := c.Nodes[i].Do("cluster", "myid").(string)
		await(t, "a replica to join", func() bool { return replica.Admin.ClusterReplicate(context.Background(), id).Err() == nil })
	}
	for i, replica := range c.Nodes[shards:] {
		replica.awaitSync()
		c.Nodes[i].Do("flushall") // a replica is "loading" until it has replicated something
	}
	for _, node := range c.Nodes {
		await(t, "the cluster to form", func() bool {
			ctx := context.Background()
			for _, replica := range c.Nodes[shards:] {
				replica.Do("publish", "news", "") // any message carries its offset
			}
			info, listed := node.Admin.ClusterInfo(ctx).Val(), 0
			for _, slots := range node.Admin.ClusterSlots(ctx).Val() { //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
				listed += len(slots.Nodes)
			}
			return strings.Contains(info, "cluster_state:ok") && listed == len(c.Nodes) &&
				!strings.Contains(fmt.Sprint(node.Admin.ClusterShards(ctx).Val()), "loading")
		})
	}
	return c
}

// Join starts a primary with no slots, which is not one of Nodes.
func (c *Cluster) Join() *Server {
	c.t.Helper()
	joiner := Start(c.t, "cluster-enabled yes")
	id := joiner.Do("cluster", "myid").(string)
	for _, node := range c.Nodes {
		joiner.Do("cluster", "meet", "127.0.0.1", node.port())
	}
	for _, node := range c.Nodes {
		await(c.t, "a node to join", func() bool { return strings.Contains(node.Admin.ClusterNodes(context.Background()).Val(), id) })
	}
	return joiner
}

// Options implements Deployment.
func (c *Cluster) Options() *redis.UniversalOptions {
	o := &redis.UniversalOptions{}
	for _, node := range c.Nodes {
		o.Addrs = append(o.Addrs, node.Addr)
	}
	return o
}

// Primaries implements Deployment. No node may be frozen.
func (c *Cluster) Primaries() []*Server { return primaries(c.Nodes) }

func primaries(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return s.process == nil || s.Info("role") != "master" })
}

// Owner returns the primary that serves a key. No node may be frozen.
func (c *Cluster) Owner(key string) *Server {
	c.t.Helper()
	for _, node := range c.Primaries() {
		if _, moved := redis.IsMovedError(node.Admin.Exists(context.Background(), key).Err()); !moved {
			return node
		}
	}
	require.FailNow(c.t, "no node serves "+key)
	return nil
}

// MoveSlot migrates the slot of a key to the next primary, a few keys at a time. It
// calls midway after each step, while the slot is split between two nodes.
func (c *Cluster) MoveSlot(key string, midway func()) {
	c.t.Helper()
	all := c.Primaries()
	from := c.Owner(key)
	to := all[(slices.Index(all, from)+1)%len(all)]
	slot, toID := int(from.Do("cluster", "keyslot", key).(int64)), to.Do("cluster", "myid")
	to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", slot, "migrating", toID)
	for {
		keys, err := from.Admin.ClusterGetKeysInSlot(context.Background(), slot, 8).Result()
		require.NoError(c.t, err)
		if len(keys) == 0 {
			break
		}
		migrate := []any{"migrate", "127.0.0.1", to.port(), "", 0, 5000, "keys"}
		for _, key := range keys {
			migrate = append(migrate, key)
		}
		from.Do(migrate...)
		midway()
	}
	// A new owner that has not heard of the old one's last epoch can lose the slot to a late
	// ping. The two would then redirect to each other for good.
	await(c.t, "the new owner to outrank the old", func() bool {
		to.Do("cluster", "bumpepoch")
		return to.epoch() > from.epoch()
	})
	to.Do("cluster", "setslot", slot, "node", toID)
	for _, node := range all {
		node.Do("cluster", "setslot", slot, "node", toID)
	}
}

func (s *Server) epoch() int {
	epoch, err := strconv.Atoi(pipe.InfoField(s.Admin.ClusterInfo(context.Background()).Val(), "cluster_my_epoch"))
	require.NoError(s.t, err)
	return epoch
}

// HandOver makes a primary and its replica change places, with no loss of writes. It
// does nothing if that replica was elected within four node timeouts. Redis 7.0 would
// count the old votes again, promote it, and then discard the writes that it took.
func (c *Cluster) HandOver(primary *Server) {
	c.t.Helper()
	replica := c.Nodes[(slices.Index(c.Nodes, primary)+shards)%len(c.Nodes)]
	if time.Since(c.elected[replica]) < time.Minute {
		return
	}
	c.awaitAgreement() // or else the replica would leave behind a slot that has just moved
	await(c.t, "a failover", func() bool {
		if replica.Info("role") != "master" {
			replica.Admin.ClusterFailover(context.Background()) // it may be refused for now
			time.Sleep(200 * time.Millisecond)
		}
		return replica.Info("role") == "master"
	})
	c.elected[replica] = time.Now()
	primary.awaitSync()
	id := replica.Do("cluster", "myid").(string)
	for _, node := range c.Nodes {
		await(c.t, "the news to spread", func() bool {
			return strings.Contains(node.Admin.ClusterNodes(context.Background()).Val(), "slave "+id)
		})
	}
	c.awaitAgreement()
}

// awaitAgreement returns once every node names the same primary for each slot.
func (c *Cluster) awaitAgreement() {
	c.t.Helper()
	await(c.t, "the nodes to agree on the slots", func() bool {
		views := map[[slotCount]string]bool{}
		for _, node := range c.Nodes {
			var owners [slotCount]string
			for _, slots := range node.Admin.ClusterSlots(context.Background()).Val() { //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
				for slot := slots.Start; slot <= slots.End; slot++ {
					owners[slot] = slots.Nodes[0].ID
				}
			}
			views[owners] = true
		}
		return len(views) == 1
	})
}

// Follow makes a server that is not in a cluster a replica, with the primary's data.
func (s *Server) Follow(primary *Server) {
	s.t.Helper()
	s.Do("replicaof", "127.0.0.1", primary.port())
	s.awaitSync()
}

func (s *Server) awaitSync() {
	await(s.t, "a replica to catch up", func() bool { return s.Info("master_link_status") == "up" })
}

// AwaitReplication returns once a replica has all that this primary has taken.
func (s *Server) AwaitReplication(replica *Server) {
	s.t.Helper()
	await(s.t, "replication", func() bool { return s.Info("master_repl_offset") == replica.Info("slave_repl_offset") })
}

// StallReplication cuts a replica off from this primary for good: later writes are
// acknowledged, and never reach it.
func (s *Server) StallReplication(replica *Server) {
	s.t.Helper()
	s.AwaitReplication(replica)
	replica.Do("config", "set", "masterauth", "wrong")
	replica.Do("config", "set", "masteruser", "nobody")
	s.Do("client", "kill", "type", "replica")
}
