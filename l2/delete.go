package l2

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/pipe"
)

// Delete removes Redis keys, and with them their leases. It returns the indexes
// of those that may still be there, and why.
func (s *Store) Delete(ctx context.Context, keys []string) (failed []int, err error) {
	ops := make([]pipe.Op, len(keys))
	for i, key := range keys {
		ops[i] = pipe.Op{Kind: pipe.Delete, Key: key}
	}
	abandoned := s.pipe.Do(ctx, pipe.WriteLane, ops)
	for i := range ops {
		switch {
		case abandoned != nil:
			failed, err = append(failed, i), abandoned
		case ops[i].Err != nil:
			failed, err = append(failed, i), ops[i].Err
		}
	}
	return failed, err
}

// DeleteAll removes every key that starts with a prefix from KeyPrefix or
// TagPrefix, on every primary.
func (s *Store) DeleteAll(ctx context.Context, keyPrefix string) error {
	// A key escapes a sweep only by moving to another node during it. A long
	// resharding moves each key once, so it cannot escape them all.
	const maxSweeps = 4
	for range maxSweeps {
		nodes, err := s.pipe.Primaries(ctx, 4*s.pipe.Timeout()) // go-redis may ask a dead node first
		if err != nil {
			return err
		}
		before, err := s.layout(ctx, nodes)
		if err != nil {
			return err
		}
		if err := eachNode(nodes, func(n *pipe.Node) error { return s.sweep(ctx, n, keyPrefix) }); err != nil {
			return err
		}
		if after, err := s.layout(ctx, nodes); err != nil || !s.pipe.Clustered() || before != "" && before == after {
			return err
		}
	}
	return nil
}

func (s *Store) sweep(ctx context.Context, n *pipe.Node, keyPrefix string) error {
	const count, keyBytes = 1000, 100
	for cursor := "0"; ; {
		scan := []any{"scan", cursor, "match", keyPrefix + "*", "count", count}
		r := s.pipe.DoOne(ctx, pipe.WriteLane, pipe.Op{Kind: pipe.Command, Node: n, Args: scan, Expect: count * keyBytes})
		if r.Err != nil {
			return r.Err
		}
		reply, _ := r.Value.([]any)
		if len(reply) != 2 {
			return fmt.Errorf("unexpected reply to SCAN from %s", n.Addr())
		}
		cursor, _ = reply[0].(string)
		found, _ := reply[1].([]any)
		keys := make([]string, len(found))
		for i, key := range found {
			keys[i], _ = key.(string)
		}
		if _, err := s.Delete(ctx, keys); err != nil || cursor == "0" {
			return err
		}
	}
}

// In a reply to CLUSTER NODES: a failed primary that still has slots, and the epoch
// and slots of the node that replies.
var (
	failedPrimary = regexp.MustCompile(`master,fail[ ,].*connected \d`)
	ownSlots      = regexp.MustCompile(`myself,master \S+ \d+ \d+ (.*)`)
)

// layout returns each node's own account of its slots, or "" if a slot is on the
// move or a node does not say.
func (s *Store) layout(ctx context.Context, nodes []*pipe.Node) (layout string, err error) {
	if !s.pipe.Clustered() {
		return "", nil
	}
	settled := true
	for _, r := range s.pipe.AskEach(ctx, nodes, []any{"cluster", "nodes"}) {
		if failedPrimary.MatchString(r.Text) { // go-redis leaves it out, but its keys may return
			return "", errors.New("a primary of the cluster is down")
		}
		if own := ownSlots.FindStringSubmatch(r.Text); own != nil && !strings.Contains(own[1], "[") {
			layout += own[1] + "\n"
		} else {
			settled = false
		}
	}
	if !settled {
		return "", nil
	}
	return layout, nil
}

func eachNode(nodes []*pipe.Node, work func(*pipe.Node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = work(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
