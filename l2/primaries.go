package l2

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Primaries remembers which server processes are the primaries.
type Primaries struct {
	runIDs    map[string]string // by address
	takeovers uint64
	nodes     []*node
	listed    time.Time // when the Store's members were
}

// Update asks the primaries who they are, and reports whether one has been
// restarted, replaced or added since the last time that it answered.
func (p *Primaries) Update(ctx context.Context, s *Store) (changed bool) {
	// go-redis may be stuck asking a frozen node for the list. Asking the old
	// primaries instead finds that node out, and starts the search for its successor.
	if nodes, err := s.primaries(ctx, s.timeout); err == nil {
		p.nodes = nodes
		p.listMembers(ctx, s)
	}
	runIDs := map[string]string{}
	for i, r := range s.askEach(ctx, p.nodes, "info", "server") {
		addr := p.nodes[i].addr
		old, known := p.runIDs[addr]
		switch {
		case !unhealthy(r.err): // where INFO is refused, the address must do
			runID := infoField(r.text, "run_id")
			runIDs[addr] = strings.Clone(runID)
			changed = changed || !known || runID != old
		case known:
			runIDs[addr] = old
		}
	}
	takeovers := s.takeovers.Load()
	changed = changed || takeovers != p.takeovers
	p.runIDs, p.takeovers = runIDs, takeovers
	return changed
}

// listMembers now and then notes the replicas too, of which one may be a successor.
func (p *Primaries) listMembers(ctx context.Context, s *Store) {
	if s.cluster != nil && time.Since(p.listed) > time.Minute {
		if members, err := s.list(ctx, s.timeout, s.cluster.ForEachShard); err == nil {
			s.members.Store(&members)
			p.listed = time.Now()
		}
	}
}

func (s *Store) askEach(ctx context.Context, nodes []*node, command ...any) []result {
	ops := make([]op, len(nodes))
	for i, n := range nodes {
		ops[i] = op{kind: opCommand, node: n, args: command}
	}
	err := s.do(ctx, laneControl, ops)
	results := make([]result, len(ops))
	for i := range ops {
		if results[i].err = err; err == nil {
			results[i] = ops[i].result
		}
	}
	return results
}

// primaries asks the cluster afresh which nodes are its primaries.
func (s *Store) primaries(ctx context.Context, patience time.Duration) ([]*node, error) {
	if s.cluster == nil {
		return []*node{s.root}, nil
	}
	clients, err := s.list(ctx, patience, s.cluster.ForEachMaster)
	var nodes []*node
	for _, addr := range slices.Sorted(maps.Keys(clients)) {
		nodes = append(nodes, s.nodeOf(clients[addr]))
	}
	return nodes, err
}

// list puts a time limit on one of go-redis's ForEach methods, which fetch the slot map.
func (s *Store) list(
	ctx context.Context, patience time.Duration,
	forEach func(context.Context, func(context.Context, *redis.Client) error) error,
) (map[string]*redis.Client, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, ErrTimeout)
	defer cancel()
	var mu sync.Mutex
	clients, done := map[string]*redis.Client{}, make(chan error, 1)
	if !s.spawn(func() {
		done <- forEach(ctx, func(_ context.Context, client *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			clients[client.Options().Addr] = client
			return nil
		})
	}) {
		return nil, ErrClosed
	}
	select {
	case err := <-done:
		return clients, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
