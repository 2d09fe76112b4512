package l2

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

// Delete removes Redis keys, and with them their leases. It returns the indexes
// of those that may still be there, and why.
func (s *Store) Delete(ctx context.Context, keys []string) (failed []int, err error) {
	ops := make([]op, len(keys))
	for i, key := range keys {
		ops[i] = op{kind: opDelete, key: key}
	}
	abandoned := s.do(ctx, laneWrite, ops)
	for i := range ops {
		switch {
		case abandoned != nil:
			failed, err = append(failed, i), abandoned
		case ops[i].err != nil:
			failed, err = append(failed, i), ops[i].err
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
		nodes, err := s.primaries(ctx, 4*s.timeout) // go-redis may ask a dead node first
		if err != nil {
			return err
		}
		before, err := s.layout(ctx, nodes)
		if err != nil {
			return err
		}
		if err := eachNode(nodes, func(n *node) error { return s.sweep(ctx, n, keyPrefix) }); err != nil {
			return err
		}
		if after, err := s.layout(ctx, nodes); err != nil || s.cluster == nil || before != "" && before == after {
			return err
		}
	}
	return nil
}

func (s *Store) sweep(ctx context.Context, n *node, keyPrefix string) error {
	const count, keyBytes = 1000, 100
	for cursor := "0"; ; {
		scan := []any{"scan", cursor, "match", keyPrefix + "*", "count", count}
		r := s.doOne(ctx, laneWrite, op{kind: opCommand, node: n, args: scan, expect: count * keyBytes})
		if r.err != nil {
			return r.err
		}
		reply, _ := r.value.([]any)
		if len(reply) != 2 {
			return fmt.Errorf("unexpected reply to SCAN from %s", n.addr)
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
func (s *Store) layout(ctx context.Context, nodes []*node) (layout string, err error) {
	if s.cluster == nil {
		return "", nil
	}
	settled := true
	for _, r := range s.askEach(ctx, nodes, []any{"cluster", "nodes"}) {
		if failedPrimary.MatchString(r.text) { // go-redis leaves it out, but its keys may return
			return "", errors.New("a primary of the cluster is down")
		}
		if own := ownSlots.FindStringSubmatch(r.text); own != nil && !strings.Contains(own[1], "[") {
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

func eachNode(nodes []*node, work func(*node) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = work(n) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
