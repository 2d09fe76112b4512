// Package l2 is the Redis tier: key names, batched reads, leases, the head of the
// invalidation chain, and the time budget and breaker that make Redis optional.
//
// Callers describe work as a Batch. Its operations are routed to the primary that
// owns each key, and queue there in a lane, which sends whatever has gathered as
// one pipeline. No caller ever blocks inside go-redis.
//
// Programs need only HashTag and Diagnose. The rest serves the packages above, and may change.
package l2

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Patience is how long a Store from Open waits for a silent node.
const Patience = 5 * time.Second

// Options configures a Store. Every field is required.
type Options struct {
	Prefix  string        // valid by CheckName
	Timeout time.Duration // how long an exchange waits for a silent node
	Logger  *slog.Logger
}

// Store is one process's access to the keys of one prefix. It is safe for
// concurrent use.
type Store struct {
	rdb     redis.UniversalClient
	cluster clusterClient // nil unless rdb routes by slot
	// replicaReads is set if rdb's connections accept reads on replicas. A primary
	// may have become one, so only a command that counts as a write is sure to be
	// served by a primary.
	replicaReads bool
	sentinel     bool
	// sendersPerLane leaves room in the pool of connections, for the application and for
	// the senders that replace stuck ones.
	sendersPerLane int

	prefix, head, channel string
	timeout               time.Duration
	log                   *slog.Logger

	// root is the only node of a server that is not a cluster. On a cluster it
	// takes the keys for which go-redis knows no working primary.
	root  *node
	nodes sync.Map // *redis.Client to *node

	// members are the cluster's primaries and replicas by address, as last listed.
	members atomic.Pointer[map[string]*redis.Client]
	// takeovers counts the replicas found to have replaced a failing primary.
	takeovers atomic.Uint64

	denials      sync.Map // the missing grants logged so far
	spareBatches sync.Pool

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	noWait  context.Context // ended from the start
	workers sync.WaitGroup
	mu      sync.RWMutex // held to add a worker, so that none is added after Close
}

type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// New returns a Store on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, o Options) (*Store, error) {
	s := &Store{rdb: rdb, prefix: o.Prefix, head: headKey(o.Prefix), timeout: o.Timeout, log: o.Logger}
	var db, poolSize int
	switch client := rdb.(type) {
	case clusterClient:
		s.cluster, s.replicaReads = client, client.Options().ReadOnly
		poolSize = client.Options().PoolSize
		s.root = newNode(s, "cluster", rdb)
	case interface{ Options() *redis.Options }:
		db, s.sentinel = client.Options().DB, client.Options().Addr == "FailoverClient"
		poolSize = client.Options().PoolSize
		s.root = newNode(s, client.Options().Addr, rdb)
	case *redis.Ring:
		return nil, errors.New("a Ring cannot carry invalidations between its shards: use a Client or a ClusterClient")
	case *redis.AutoPipeliner:
		return nil, errors.New("an AutoPipeliner hides which node is the primary: " +
			"pass the client that AutoPipeline was called on (reads are merged anyway)")
	default:
		return nil, fmt.Errorf("a %T hides which node is the primary: use a Client or a ClusterClient", rdb)
	}
	s.channel, s.sendersPerLane = channelName(o.Prefix, db), min(maxSenders, poolSize/5)
	s.ctx, s.cancel = context.WithCancel(redis.WithoutCache(context.Background()))
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	s.noWait = noWait
	return s, nil
}

// Open is New for a program with no source to fall back on: the Store is patient,
// and logs nothing.
func Open(rdb redis.UniversalClient, prefix string) (*Store, error) {
	if err := CheckName(prefix); err != nil {
		return nil, fmt.Errorf("the Prefix %w", err)
	}
	if rdb == nil {
		return nil, errors.New("the Redis client is nil")
	}
	return New(rdb, Options{Prefix: prefix, Timeout: Patience, Logger: slog.New(slog.DiscardHandler)})
}

// Close fails what is unfinished and stops the Store's goroutines. One that is
// inside go-redis, waiting on a silent server, ends when that wait does.
func (s *Store) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()

	stopped := make(chan struct{})
	go func() {
		s.workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(min(s.timeout, 100*time.Millisecond)):
	}
}

// spawn runs work on a goroutine that Close waits for. It reports false after Close.
func (s *Store) spawn(work func()) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.workers.Go(work)
	return true
}

// Down reports whether the breaker is open for the node that holds a Redis key.
func (s *Store) Down(key string) bool { return s.route(key).open.Load() }

// OpenBreakers counts the nodes that are not being used.
func (s *Store) OpenBreakers() int {
	open := 0
	s.nodes.Range(func(_, n any) bool {
		if n.(*node).open.Load() {
			open++
		}
		return true
	})
	if s.root.open.Load() {
		open++
	}
	return open
}

// ReplicaOnly reports whether err shows a Sentinel client that was told to
// connect to replicas. go-redis keeps that option private.
func (s *Store) ReplicaOnly(err error) bool { return s.sentinel && redis.IsReadOnlyError(err) }

// route returns the node for a key. It never waits.
func (s *Store) route(key string) *node {
	if s.cluster == nil {
		return s.root
	}
	// Given a live context, go-redis would fetch a missing slot map right here.
	client, err := s.cluster.MasterForKey(s.noWait, key)
	if err != nil {
		return s.root
	}
	n := s.nodeOf(client)
	if successor := n.successor.Load(); successor != nil {
		return successor
	}
	return n
}

func (s *Store) nodeOf(client *redis.Client) *node {
	n, ok := s.nodes.Load(client)
	if !ok {
		// The cluster has changed: let go of the nodes that it may have lost.
		s.nodes.Range(func(key, old any) bool {
			if old.(*node).forgettable() {
				s.nodes.Delete(key)
			}
			return true
		})
		n, _ = s.nodes.LoadOrStore(client, newNode(s, client.Options().Addr, client))
	}
	return n.(*node)
}
