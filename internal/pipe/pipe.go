// Package pipe carries commands to Redis within a time budget, so that Redis is optional.
//
// Callers describe work as ops. Each is routed to the primary that owns its key, and
// queues there in a lane, which sends whatever has gathered as one pipeline. A node that
// keeps failing has its breaker opened. No caller ever blocks inside go-redis.
package pipe

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Options configures a Pipe. Every field is required.
type Options struct {
	Prefix  string        // of every key and channel, for the log
	Home    string        // a key whose slot is probed when no other is known
	Timeout time.Duration // how long an exchange waits for a silent node
	Logger  *slog.Logger
}

// Pipe is one process's way to Redis. It is safe for
// concurrent use.
type Pipe struct {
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

	prefix, namespace, home string // namespace starts every key and channel
	db                      int
	timeout                 time.Duration
	log                     *slog.Logger

	// root is the only node of a server that is not a cluster. On a cluster it
	// takes the keys for which go-redis knows no working primary.
	root  *Node
	nodes sync.Map // *redis.Client to *Node

	// members are the cluster's primaries and replicas by address, as last listed.
	members atomic.Pointer[map[string]*redis.Client]
	listing sync.Once // starts listMembers

	// A plain client may front several shards. Whether one MGET or DEL may span slots is
	// assumed until it is refused; whether one script may is denied until trial has shown it.
	crossSlotCommands, crossSlotScripts atomic.Bool
	trial                               sync.Once

	refusals atomic.Uint64
	logged   sync.Map // the kinds of refusal logged so far

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	noWait  context.Context // ended from the start
	workers sync.WaitGroup
	mu      sync.RWMutex // held to add a worker, so that none is added after Close
}

// New returns a Pipe on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, o Options) (*Pipe, error) {
	p := &Pipe{
		rdb: rdb, prefix: o.Prefix, namespace: o.Prefix + ":", home: o.Home,
		timeout: o.Timeout, log: o.Logger.With("prefix", o.Prefix),
	}
	if err := p.adopt(); err != nil {
		return nil, err
	}
	p.ctx, p.cancel = context.WithCancel(redis.WithoutCache(context.Background()))
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	p.noWait = noWait
	return p, nil
}

// Close fails what is unfinished and stops the Pipe's goroutines. One that is
// inside go-redis, waiting on a silent server, ends when that wait does.
func (p *Pipe) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()

	stopped := make(chan struct{})
	go func() {
		p.workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(min(p.timeout, 100*time.Millisecond)):
	}
}

// Go runs work on a goroutine that Close waits for. It reports false after Close.
func (p *Pipe) Go(work func()) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.workers.Go(work)
	return true
}

// Down reports whether the breaker is open for the node that holds a Redis key.
func (p *Pipe) Down(key string) bool { return p.NodeFor(key).open.Load() }

// OpenBreakers counts the nodes that are not being used.
func (p *Pipe) OpenBreakers() int {
	open := 0
	p.nodes.Range(func(_, n any) bool {
		if n.(*Node).open.Load() {
			open++
		}
		return true
	})
	if p.root.open.Load() {
		open++
	}
	return open
}

// ReplicaOnly reports whether err shows a Sentinel client that was told to
// connect to replicas. go-redis keeps that option private.
func (p *Pipe) ReplicaOnly(err error) bool { return p.sentinel && redis.IsReadOnlyError(err) }

// DB returns the number of the client's database.
func (p *Pipe) DB() int { return p.db }

// Clustered reports whether the client routes by slot.
func (p *Pipe) Clustered() bool { return p.cluster != nil }

// Timeout returns how long an exchange waits for a silent node.
func (p *Pipe) Timeout() time.Duration { return p.timeout }
