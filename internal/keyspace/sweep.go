package keyspace

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/pipe"
)

// A key escapes a pass only if it moves to another node, or its server is replaced, during
// it. A long resharding moves each key once, so it cannot escape them all.
const maxPasses = 4

// A Sweep visits, on every primary, each key with some prefix that exists from the Sweep's
// first Run until its end. It belongs to one goroutine at a time.
type Sweep struct {
	store   *Store
	pattern string

	passes  int              // finished
	layout  string           // as the present pass began
	cursors map[string]*scan // of the present pass, by address; nil between passes
}

// A scan is a pass over one node. Its cursor moves only past keys that were visited.
type scan struct {
	cursor string
	done   bool
}

// Sweep returns a Sweep of the keys that start with a prefix from KeyPrefix or TagPrefix.
func (s *Store) Sweep(keyPrefix string) *Sweep { return &Sweep{store: s, pattern: keyPrefix + "*"} }

// Run shows visit the keys in batches, those of different nodes side by side, and perhaps
// some twice. After an error, its own or visit's, the next Run goes on where it was.
func (w *Sweep) Run(ctx context.Context, visit func(ctx context.Context, keys []string) error) error {
	for w.passes < maxPasses {
		nodes, layout, err := w.store.survey(ctx)
		if err != nil {
			return err
		}
		if w.cursors == nil {
			if w.passes > 0 && layout != "" && layout == w.layout {
				w.passes = maxPasses
				break
			}
			w.layout, w.cursors = layout, map[string]*scan{}
		}
		errs := make([]error, len(nodes))
		var scans sync.WaitGroup
		for i, n := range nodes {
			if w.cursors[n.Addr()] == nil {
				w.cursors[n.Addr()] = &scan{cursor: "0"}
			}
			at := w.cursors[n.Addr()]
			scans.Go(func() { errs[i] = w.scan(ctx, n, at, visit) })
		}
		scans.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
		w.passes, w.cursors = w.passes+1, nil
	}
	return nil
}

func (w *Sweep) scan(ctx context.Context, n *pipe.Node, at *scan, visit func(context.Context, []string) error) error {
	const count, keyBytes = 1000, 100
	for !at.done {
		args := []any{"scan", at.cursor, "match", w.pattern, "count", count}
		r := w.store.pipe.DoOne(ctx, pipe.WriteLane, pipe.Op{Kind: pipe.Command, Node: n, Args: args, Expect: count * keyBytes})
		if r.Err != nil {
			return r.Err
		}
		reply, _ := r.Value.([]any)
		if len(reply) != 2 {
			return fmt.Errorf("unexpected reply to SCAN from %s", n.Addr())
		}
		found, _ := reply[1].([]any)
		keys := make([]string, len(found))
		for i, key := range found {
			keys[i], _ = key.(string)
		}
		if len(keys) > 0 {
			if err := visit(ctx, keys); err != nil {
				return err
			}
		}
		at.cursor = fmt.Sprint(reply[0])
		at.done = at.cursor == "0"
	}
	return nil
}

// In a reply to CLUSTER NODES: the epoch and slots of the node that replies, a slot or a
// range of them, and a failed primary that still has slots.
var (
	ownSlots      = regexp.MustCompile(`myself,master \S+ \d+ \d+ (\d+) \w+(.*)`)
	anySlots      = regexp.MustCompile(`connected (.*)`)
	failedPrimary = regexp.MustCompile(`master,fail[ ,].*connected \d`)
)

// survey returns the primaries to scan, and a layout that changes if a server process is
// replaced or its slots change. The layout is "" if a slot is on the move, or a node of a
// cluster does not say.
func (s *Store) survey(ctx context.Context) (live []*pipe.Node, layout string, err error) {
	nodes, err := s.pipe.Primaries(ctx, 4*s.pipe.Timeout()) // go-redis may ask a dead node first
	if err != nil {
		return nil, "", err
	}
	questions := [][]any{{"info"}, {"cluster", "nodes"}}
	if !s.pipe.Clustered() {
		questions = questions[:1]
	}
	answers := s.pipe.AskEach(ctx, nodes, questions...)
	var down error
	owned, assigned, settled := 0, 0, true
	for i, n := range nodes {
		info, view := answers[i*len(questions)], answers[(i+1)*len(questions)-1]
		if pipe.Unhealthy(view.Err) {
			down = view.Err
			continue
		}
		live, layout = append(live, n), layout+n.Addr()+pipe.InfoField(info.Text, "run_id")
		if !s.pipe.Clustered() || pipe.InfoField(info.Text, "cluster_enabled") == "0" { // as under Sentinel
			continue
		}
		if failedPrimary.MatchString(view.Text) { // go-redis may leave it out, but its keys may return
			down = errors.New("a primary of the cluster is down")
		}
		own := ownSlots.FindStringSubmatch(view.Text)
		if own == nil {
			settled = false
			continue
		}
		layout, settled = layout+own[0], settled && !strings.Contains(own[2], "[")
		all := 0
		for _, line := range anySlots.FindAllStringSubmatch(view.Text, -1) {
			all += countSlots(line[1])
		}
		owned, assigned = owned+countSlots(own[2]), max(assigned, all)
	}
	// go-redis lists primaries that were replaced or never had slots. Those may stay down.
	covered := owned >= assigned
	switch {
	case down != nil && (!covered || owned == 0):
		return nil, "", down
	case !covered || !settled:
		return live, "", nil
	}
	return live, layout, nil
}

// countSlots takes a list such as "0-5460 7000 [7001->-id]".
func countSlots(list string) (count int) {
	for field := range strings.FieldsSeq(list) {
		from, to, isRange := strings.Cut(field, "-")
		first, err := strconv.Atoi(from)
		if err != nil {
			continue
		}
		count++
		if isRange {
			last, _ := strconv.Atoi(to)
			count += last - first
		}
	}
	return count
}
