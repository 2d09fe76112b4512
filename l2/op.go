package l2

import (
	"context"
	"slices"
	"sync/atomic"
)

type opKind uint8

const (
	opGet     opKind = iota // merged with others of its slot into an MGET
	opDelete                // merged into a DEL
	opScript                // script, run on key with args
	opCommand               // args is a whole command
)

// An op is one operation on one key, or on one node.
type op struct {
	// These are not written once the op is sent: a sender that was given up on
	// may still be reading them.
	kind   opKind
	probe  bool // it passes an open breaker
	expect int  // about how many bytes the reply will have
	key    string
	script *script
	args   []any
	node   *node // set beforehand for an op without a key
	call   *call

	result // written once, before the call is done
}

type result struct {
	text  string // a string reply; empty for nil
	value any    // the reply to an opCommand
	err   error
}

// A call is a set of ops that one caller waits for.
type call struct {
	unfinished atomic.Int32
	done       chan struct{} // gets one signal when unfinished reaches zero
}

func newCall() *call { return &call{done: make(chan struct{}, 1)} }

// wait returns an error only if ctx ends with ops unfinished, and only then may be
// called again.
func (c *call) wait(ctx context.Context) error {
	if ctx.Done() == nil {
		<-c.done // much cheaper than a select
		return nil
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		if c.unfinished.Load() > 0 {
			return ctx.Err()
		}
		<-c.done
	}
	return nil
}

func (o *op) finish(r result) {
	o.result = r
	if o.call.unfinished.Add(-1) == 0 {
		o.call.done <- struct{}{}
	}
}

// size is roughly what the op puts on the wire, both ways.
func (o *op) size() int {
	size := len(o.key) + o.expect
	for _, arg := range o.args {
		if text, ok := arg.(string); ok {
			size += len(text)
		}
	}
	return size
}

// send queues each op on its node. Those for one node are queued together, so
// that they travel together.
func (s *Store) send(c *call, lane laneKind, ops []op) {
	if len(ops) == 0 {
		c.done <- struct{}{}
		return
	}
	c.unfinished.Store(int32(len(ops)))
	nodes := make([]*node, 0, 8)
	for i := range ops {
		o := &ops[i]
		if o.call = c; o.node == nil {
			o.node = s.route(o.key)
		}
		if !slices.Contains(nodes, o.node) {
			nodes = append(nodes, o.node)
		}
	}
	for _, n := range nodes {
		n.lanes[lane].push(ops)
	}
}

// do sends ops and waits. Their results may be read only if it returns nil.
func (s *Store) do(ctx context.Context, lane laneKind, ops []op) error {
	c := newCall()
	s.send(c, lane, ops)
	return c.wait(ctx)
}

func (s *Store) doOne(ctx context.Context, lane laneKind, o op) result {
	ops := []op{o}
	if err := s.do(ctx, lane, ops); err != nil {
		return result{err: err}
	}
	return ops[0].result
}
