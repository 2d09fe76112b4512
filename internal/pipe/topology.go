package pipe

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/backoff"
)

// NodeFor returns the node for a key. It never waits.
func (p *Pipe) NodeFor(key string) *Node {
	if p.cluster == nil {
		return p.root
	}
	// Given a live context, go-redis would fetch a missing slot map right here.
	client, err := p.cluster.MasterForKey(p.noWait, key)
	if err != nil {
		return p.root
	}
	n := p.nodeOf(client)
	if successor := n.successor.Load(); successor != nil {
		return successor
	}
	return n
}

func (p *Pipe) nodeOf(client *redis.Client) *Node {
	n, ok := p.nodes.Load(client)
	if !ok {
		// The cluster has changed: let go of the nodes that it may have lost.
		p.nodes.Range(func(key, old any) bool {
			if old.(*Node).forgettable() {
				p.nodes.Delete(key)
			}
			return true
		})
		n, _ = p.nodes.LoadOrStore(client, newNode(p, client.Options().Addr, client))
	}
	return n.(*Node)
}

// AskEach returns the first node's answers, then the second's, and so on.
func (p *Pipe) AskEach(ctx context.Context, nodes []*Node, commands ...[]any) []Result {
	ops := make([]Op, 0, len(nodes)*len(commands))
	for _, n := range nodes {
		for _, command := range commands {
			ops = append(ops, Op{Kind: Command, Node: n, Args: command})
		}
	}
	err := p.Do(ctx, ControlLane, ops)
	results := make([]Result, len(ops))
	for i := range ops {
		results[i].Err = err
		if err == nil {
			results[i] = ops[i].Result
		}
	}
	return results
}

// Primaries asks the cluster afresh which nodes are its primaries.
func (p *Pipe) Primaries(ctx context.Context, patience time.Duration) ([]*Node, error) {
	if p.cluster == nil {
		return []*Node{p.root}, nil
	}
	clients, err := p.list(ctx, patience, p.cluster.ForEachMaster)
	return p.nodesOf(clients), err
}

// list puts a time limit on one of go-redis's ForEach methods, which fetch the slot map.
func (p *Pipe) list(
	ctx context.Context, patience time.Duration,
	forEach func(context.Context, func(context.Context, *redis.Client) error) error,
) (map[string]*redis.Client, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, ErrTimeout)
	defer cancel()
	var mu sync.Mutex
	clients, done := map[string]*redis.Client{}, make(chan error, 1)
	started := p.Go(func() {
		done <- forEach(ctx, func(_ context.Context, client *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			clients[client.Options().Addr] = client
			return nil
		})
	})
	if !started {
		return nil, ErrClosed
	}
	select {
	case err := <-done:
		return clients, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Members is Primaries with a cluster's replicas.
func (p *Pipe) Members(ctx context.Context, patience time.Duration) ([]*Node, error) {
	if p.cluster == nil {
		return []*Node{p.root}, nil
	}
	clients, err := p.list(ctx, patience, p.cluster.ForEachShard)
	return p.nodesOf(clients), err
}

func (p *Pipe) nodesOf(clients map[string]*redis.Client) (nodes []*Node) {
	for _, addr := range slices.Sorted(maps.Keys(clients)) {
		nodes = append(nodes, p.nodeOf(clients[addr]))
	}
	return nodes
}

// listMembers keeps p.members up to date. That must be done beforehand: when a successor
// is needed, go-redis may be stuck on the failed node.
func (p *Pipe) listMembers() {
	retry, refresh := backoff.Backoff{Min: time.Second / 4, Max: time.Minute}, backoff.Backoff{Min: time.Minute, Max: time.Minute}
	for p.ctx.Err() == nil {
		members, err := p.list(p.ctx, time.Second, p.cluster.ForEachShard)
		if err != nil {
			_ = retry.Wait(p.ctx)
			continue
		}
		p.members.Store(&members)
		retry.Reset()
		_ = refresh.Wait(p.ctx)
	}
}

// InfoField returns a field of a reply to INFO, or "".
func InfoField(info, name string) string {
	_, value, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ = strings.Cut(value, "\r")
	return value
}
