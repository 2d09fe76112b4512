package l2

import (
	"context"
	"strings"

	"github.com/tiercache/tiercache/internal/pipe"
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
	nodes     []*pipe.Node
}

// Update asks the primaries who they are, and reports whether one has been added, or
// may have lost writes since the last time that it answered.
func (p *Primaries) Update(ctx context.Context, s *Store) (changed bool) {
	// go-redis may be stuck asking a frozen node for the list. Asking the old
	// primaries instead finds that node out, and starts the search for its successor.
	if nodes, err := s.pipe.Primaries(ctx, s.pipe.Timeout()); err == nil {
		p.nodes = nodes
	}
	var questions [][]any
	for _, field := range lineageFields {
		questions = append(questions, []any{"info", field.section})
	}
	answers, lineages := s.pipe.AskEach(ctx, p.nodes, questions...), map[string]lineage{}
	for i, n := range p.nodes {
		old, known := p.lineages[n.Addr()]
		if now, answered := lineageOf(answers[i*len(questions):]); answered {
			lineages[n.Addr()] = now
			changed = changed || !known || now != old
		} else if known {
			lineages[n.Addr()] = old
		}
	}
	takeovers := s.pipe.Takeovers()
	changed = changed || takeovers != p.takeovers
	p.lineages, p.takeovers = lineages, takeovers
	return changed
}

// lineageOf takes a refusal of INFO for an answer: the node's address must then do.
func lineageOf(answers []pipe.Result) (l lineage, answered bool) {
	for i, field := range lineageFields {
		if pipe.Unhealthy(answers[i].Err) {
			return l, false
		}
		l[i] = strings.Clone(infoField(answers[i].Text, field.name))
	}
	return l, true
}
