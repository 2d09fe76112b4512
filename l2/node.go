package l2

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// The breaker opens on sustained trouble, not on one slow reply: it takes this
// many failures in a row, over at least this long.
const (
	breakerFailures = 3
	breakerSilence  = 500 * time.Millisecond
	probeInterval   = 100 * time.Millisecond
)

// A node is one Redis primary, with its lanes and its breaker.
type node struct {
	store   *Store
	addr    string
	client  redis.UniversalClient
	lanes   [laneCount]lane
	created time.Time

	// open makes every operation but a probe fail at once. While it is set, a
	// prober is running, and only that prober clears it.
	open     atomic.Bool
	failures atomic.Int32 // since the last reply

	mu         sync.Mutex // may be taken while a lane's mu is held
	since      time.Time  // of the first of those failures
	probing    bool
	witnessKey string // a key that was last known to live here
}

func newNode(s *Store, addr string, client redis.UniversalClient) *node {
	n := &node{store: s, addr: addr, client: client, created: time.Now(), witnessKey: s.head}
	for i := range n.lanes {
		n.lanes[i].node = n
	}
	return n
}

// unhealthy reports whether err says that a node cannot serve at all, rather than
// that it objects to one command.
func unhealthy(err error) bool {
	return err != nil && (!refused(err) || redis.IsLoadingError(err) || redis.IsMasterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsAuthError(err) || redis.IsMaxClientsError(err))
}

// answered records a reply, even one that came too late for its caller.
func (n *node) answered() {
	if n.failures.Load() != 0 {
		n.failures.Store(0)
	}
}

// failed records an exchange that got no usable reply. key was a part of it.
func (n *node) failed(err error, key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	failures := n.failures.Add(1)
	if failures == 1 {
		n.since = time.Now()
	}
	if key != "" {
		n.witnessKey = key
	}
	// A replica answers reads, but with values that may have been invalidated.
	sustained := failures >= breakerFailures && time.Since(n.since) >= breakerSilence
	if (sustained || redis.IsReadOnlyError(err)) && !n.open.Swap(true) {
		n.store.log.Warn("tiercache: Redis node is failing, going on without it",
			"prefix", n.store.prefix, "node", n.addr, "error", Redact(err))
	}
	if !n.probing {
		n.probing = n.store.spawn(n.probe)
	}
}

// probe tries the node until it answers or has lost its place in the cluster.
func (n *node) probe() {
	for {
		if n.store.cluster != nil {
			n.store.cluster.ReloadState(n.store.ctx)
		}
		select {
		case <-time.After(probeInterval):
		case <-n.store.ctx.Done():
			return
		}
		try := op{kind: opCommand, probe: true, node: n, args: []any{"ping"}}
		if n == n.store.root {
			try.args = []any{"getex", n.store.head} // which a replica refuses
		}
		healthy := !unhealthy(n.store.doOne(context.Background(), laneControl, try).err)
		if n.endProbing(healthy) {
			return
		}
	}
}

func (n *node) endProbing(healthy bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !healthy && n.serves(n.witnessKey) {
		return false
	}
	n.probing = false
	n.failures.Store(0)
	if n.open.Swap(false) {
		n.store.log.Info("tiercache: Redis node is back or replaced", "prefix", n.store.prefix, "node", n.addr)
	}
	return true
}

func (n *node) serves(key string) bool {
	if n.store.cluster == nil {
		return true
	}
	client, err := n.store.cluster.MasterForKey(n.store.noWait, key)
	if err != nil {
		return n == n.store.root
	}
	return n.client == redis.UniversalClient(client)
}

// forgettable reports whether the node holds no state that a new one would lack.
func (n *node) forgettable() bool {
	return time.Since(n.created) > time.Minute && n.failures.Load() == 0 && !n.open.Load()
}
