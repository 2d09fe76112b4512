package pipe

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/backoff"
)

// The breaker opens on sustained trouble, not on one slow reply: it takes this
// many failures in a row, over at least this long.
const (
	breakerFailures = 3
	breakerSilence  = 500 * time.Millisecond
)

// probeInterval is how long a node's reads are believed after it has taken a delete.
const probeInterval = 500 * time.Millisecond

// A Node is one Redis primary, with its lanes and its breaker.
type Node struct {
	pipe    *Pipe
	addr    string
	client  redis.UniversalClient
	lanes   [laneCount]lane
	created time.Time

	// open makes every operation but a probe fail at once. While it is set, a
	// prober is running, and only that prober clears it. It is written under mu.
	open     atomic.Bool
	failures atomic.Int32 // since the last reply
	pinging  sync.Mutex   // held by testIdleConnections
	// These are values of age.
	probed      atomic.Int64 // when it last took a probe along with reads; 0 if never
	mixedUntil  atomic.Int64 // see mixedTime
	nextInquiry atomic.Int64 // no slow exchange is asked about before then
	// sampleKey is a key that was routed here, by which the prober finds the shard.
	sampleKey atomic.Pointer[string]
	// successor is the replica that has taken over, for as long as go-redis has not
	// noticed. It asks random nodes for the slot map, and waits seconds on a frozen one.
	successor atomic.Pointer[Node]

	mu      sync.Mutex // may be taken while a lane's mu is held
	since   time.Time  // of the first of those failures
	probing bool
}

func newNode(p *Pipe, addr string, client redis.UniversalClient) *Node {
	n := &Node{pipe: p, addr: addr, client: client, created: time.Now()}
	for i := range n.lanes {
		n.lanes[i].node, n.lanes[i].kind = n, Lane(i)
	}
	return n
}

// Addr returns the node's address, for messages.
func (n *Node) Addr() string { return n.addr }

// Client returns go-redis's client for the node, for what cannot go through a lane.
// Calls to it have no time budget.
func (n *Node) Client() redis.UniversalClient { return n.client }

func (n *Node) age() time.Duration { return time.Since(n.created) }

// answered records a reply, even one that came too late for its caller.
func (n *Node) answered(probed bool) {
	if probed {
		n.probed.Store(int64(n.age()))
	}
	if p := n.pipe; p.cluster != nil {
		p.listing.Do(func() { p.Go(p.listMembers) })
	}
	if n.failures.Load() != 0 {
		n.failures.Store(0)
	}
}

// serves records that a key was routed here.
func (n *Node) serves(key string) {
	if key != "" {
		n.sampleKey.Store(new(key))
	}
}

// failed records an exchange that got no usable reply. key was a part of it.
func (n *Node) failed(err error, key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	failures := n.failures.Add(1)
	if failures == 1 {
		n.since = time.Now()
	}
	n.serves(key)
	sustained := failures >= breakerFailures && time.Since(n.since) >= breakerSilence
	if (sustained || refusesWrites(err)) && !n.open.Load() {
		n.open.Store(true)
		n.pipe.log.Warn("tiercache: Redis node is failing, going on without it", "node", n.addr, "error", err)
	}
	if !n.probing {
		n.probing = n.pipe.Go(n.probe)
	}
	if errors.Is(err, ErrTimeout) {
		n.pipe.Go(n.testIdleConnections)
	}
}

// testIdleConnections pings on all of the pool's idle connections at once. If they have
// died in silence, each would otherwise cost an exchange its timeout before go-redis
// dialled a new one.
func (n *Node) testIdleConnections() {
	client, ok := n.client.(interface {
		WithTimeout(time.Duration) *redis.Client
	})
	if !ok { // a whole cluster has no one pool
		return
	}
	if !n.pinging.TryLock() {
		return
	}
	defer n.pinging.Unlock()
	patience := max(n.pipe.timeout, breakerSilence/2) // a hiccup must not close them all
	ctx, cancel := context.WithTimeout(n.pipe.ctx, patience)
	defer cancel()
	var pings sync.WaitGroup
	impatient, pool := client.WithTimeout(patience), n.client.PoolStats()
	for range pool.IdleConns {
		pings.Go(func() { impatient.Ping(ctx) })
	}
	if pool.PipelineStats != nil {
		for range pool.PipelineStats.IdleConns {
			pings.Go(func() { _, _ = impatient.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Ping(ctx).Err() }) })
		}
	}
	pings.Wait()
}

// probe tries the node until it answers or has lost its place in the cluster.
func (n *Node) probe() {
	p, pause := n.pipe, backoff.Backoff{Min: 100 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		if p.cluster != nil {
			p.cluster.ReloadState(p.ctx)
		}
		if err := pause.Wait(p.ctx); err != nil {
			return
		}
		key := p.home
		if sampleKey := n.sampleKey.Load(); sampleKey != nil {
			key = *sampleKey
		}
		// A primary that was replaced may wake up and answer as if it had not been.
		if !n.routedTo(key) || n.successor.Load() == nil && n.answers(key) {
			break
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.probing = false
	n.failures.Store(0)
	n.sampleKey.Store(nil)
	n.successor.Store(nil)
	if n.open.Load() {
		n.open.Store(false)
		p.log.Info("tiercache: Redis node is back or replaced", "node", n.addr)
	}
}

// answers probes with a delete, which a replica refuses. If that fails on a cluster, it
// looks for a successor.
func (n *Node) answers(key string) bool {
	if !Unhealthy(n.try(key)) {
		return true
	}
	if n != n.pipe.root {
		n.seekSuccessor(key)
	}
	return false
}

// seekSuccessor asks one other member of the cluster, at random, who serves key.
func (n *Node) seekSuccessor(key string) {
	p := n.pipe
	members := p.members.Load()
	if members == nil {
		return
	}
	for addr, client := range *members {
		if addr == n.addr {
			continue
		}
		err := p.nodeOf(client).try(key)
		if owner, moved := redis.IsMovedError(err); moved && owner != n.addr {
			client, err = (*members)[owner], nil
		}
		if err == nil && client != nil {
			n.successor.Store(p.nodeOf(client))
		}
		return
	}
}

// try sends the node a probe for key's slot, which follows no redirect.
func (n *Node) try(key string) error {
	probe := n.pipe.probeOf(key)
	probe.Key, probe.Node = "", n
	return n.pipe.DoOne(context.Background(), ControlLane, *probe).Err
}

// probeOf returns a delete of a key that never exists, in the slot of the key given.
func (p *Pipe) probeOf(key string) *Op {
	key = p.namespace + ":probe:" + TagOfSlot(Slot(key))
	return &Op{Kind: Command, Key: key, Args: []any{"del", key}, probe: true}
}

// dueProbe returns a probe if ops include a read, and the node has taken none lately.
func (n *Node) dueProbe(ops []*Op) *Op {
	read := slices.IndexFunc(ops, func(o *Op) bool { return o.Kind == Get })
	if read < 0 || n.redirects() { // the latter reads with GETEX, which counts as a write
		return nil
	}
	if last := time.Duration(n.probed.Load()); last != 0 && n.age()-last < probeInterval {
		return nil
	}
	return n.pipe.probeOf(ops[read].Key)
}

// redirects reports whether the node stands for whichever node of a cluster has a key.
func (n *Node) redirects() bool { return n.pipe.cluster != nil && n == n.pipe.root }

// routedTo reports whether go-redis takes the node to be key's primary.
func (n *Node) routedTo(key string) bool {
	if n == n.pipe.root {
		return true
	}
	client, err := n.pipe.cluster.MasterForKey(n.pipe.noWait, key)
	return err == nil && n.client == redis.UniversalClient(client)
}

// forgettable reports whether the node holds no state that a new one would lack.
func (n *Node) forgettable() bool {
	return n.age() > time.Minute && !n.mixed() && n.failures.Load() == 0 && !n.open.Load() && n.successor.Load() == nil
}
