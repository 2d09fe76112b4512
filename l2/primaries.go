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

// lineageFields are the parts of INFO that change when a shard may have lost writes. The
// last two show a failover that was undone between two looks, as Redis 7.0 undoes one
// that comes too soon after the last.
var lineageFields = [...]struct{ section, name string }{
	{"server", "run_id"},             // the primary was restarted
	{"replication", "master_replid"}, // it was a replica for a while
	{"stats", "sync_full"},           // another node, perhaps primary for a while, has discarded its data
}

// A lineage is a primary's values of lineageFields.
type lineage [len(lineageFields)]string

// Primaries remembers which server processes are the primaries.
type Primaries struct {
	lineages  map[string]lineage // by address
	takeovers uint64
	nodes     []*node
	listed    time.Time // when the Store's members were
}

// Update asks the primaries who they are, and reports whether one has been added, or
// may have lost writes since the last time that it answered.
func (p *Primaries) Update(ctx context.Context, s *Store) (changed bool) {
	// go-redis may be stuck asking a frozen node for the list. Asking the old
	// primaries instead finds that node out, and starts the search for its successor.
	if nodes, err := s.primaries(ctx, s.timeout); err == nil {
		p.nodes = nodes
		p.listMembers(ctx, s)
	}
	var questions [][]any
	for _, field := range lineageFields {
		questions = append(questions, []any{"info", field.section})
	}
	answers, lineages := s.askEach(ctx, p.nodes, questions...), map[string]lineage{}
	for i, n := range p.nodes {
		old, known := p.lineages[n.addr]
		if now, answered := lineageOf(answers[i*len(questions):]); answered {
			lineages[n.addr] = now
			changed = changed || !known || now != old
		} else if known {
			lineages[n.addr] = old
		}
	}
	takeovers := s.takeovers.Load()
	changed = changed || takeovers != p.takeovers
	p.lineages, p.takeovers = lineages, takeovers
	return changed
}

// lineageOf takes a refusal of INFO for an answer: the node's address must then do.
func lineageOf(answers []result) (l lineage, answered bool) {
	for i, field := range lineageFields {
		if unhealthy(answers[i].err) {
			return l, false
		}
		l[i] = strings.Clone(infoField(answers[i].text, field.name))
	}
	return l, true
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

// askEach returns the first node's answers, then the second's, and so on.
func (s *Store) askEach(ctx context.Context, nodes []*node, commands ...[]any) []result {
	ops := make([]op, 0, len(nodes)*len(commands))
	for _, n := range nodes {
		for _, command := range commands {
			ops = append(ops, op{kind: opCommand, node: n, args: command})
		}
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
