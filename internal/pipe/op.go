package pipe

import (
	"context"
	"slices"
	"sync/atomic"
)

// Kind says what an Op does.
type Kind uint8

// The kinds of Op.
const (
	Get     Kind = iota // reads Key; merged with others into an MGET
	Delete              // deletes Key; merged into a DEL
	Eval                // runs Script on Key and MoreKeys, with Args
	Command             // Args is a whole command
)

// An Op is one operation on one key, or on one node. It may reach Redis more than once.
type Op struct {
	// These are not written once the Op is sent: a sender that was given up on
	// may still be reading them.
	Kind     Kind
	probe    bool     // it passes an open breaker, and its refusal opens one
	transfer transfer // set by a lane, while no sender has the Op
	Expect   int      // about how many bytes the reply will have; UnknownSize if a Get has no idea
	Key      string   // by which it is routed
	MoreKeys []string // a script's KEYS after the first, in the same slot
	Script   *Script
	Args     []any
	Node     *Node // set beforehand for an Op without a Key
	call     *Call

	Result // written once, before the Call is done
}

// Result is the outcome of an Op. A nil reply is not an error.
type Result struct {
	Text  string // a string reply; empty for nil
	Value any    // the reply to an Eval or a Command: a string, an int64, a []any or nil
	Err   error
}

// A Call is a set of ops that one caller waits for. It can be used again after Wait.
type Call struct {
	unfinished atomic.Int32
	done       chan struct{} // gets one signal when unfinished reaches zero
}

// NewCall returns a Call for Send.
func NewCall() *Call { return &Call{done: make(chan struct{}, 1)} }

// Wait returns an error only if ctx ends with ops unfinished, and only then may be
// called again.
func (c *Call) Wait(ctx context.Context) error {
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

func (o *Op) finish(r Result) {
	o.Result = r
	if o.call.unfinished.Add(-1) == 0 {
		o.call.done <- struct{}{}
	}
}

func fail(ops []*Op, err error) {
	for _, o := range ops {
		o.finish(Result{Err: err})
	}
}

// size is roughly what the op puts on the wire, both ways.
func (o *Op) size() int {
	switch o.transfer {
	case headFirst:
		return headBytes
	case tooLong:
		return max(o.Expect, largeBytes)
	case whole:
	}
	size := len(o.Key) + max(o.Expect, 0)
	for _, arg := range o.Args {
		size += len(textOf(arg))
	}
	return size
}

// name is that of the op's command, for the log.
func (o *Op) name() string {
	if o.Kind == Command {
		return textOf(o.Args[0])
	}
	return [...]string{Get: "get", Delete: "del", Eval: "eval"}[o.Kind]
}

// Send queues each op on its node. Those for one node are queued together, so
// that they travel together.
func (p *Pipe) Send(c *Call, lane Lane, ops []Op) {
	if len(ops) == 0 {
		c.done <- struct{}{}
		return
	}
	c.unfinished.Store(int32(len(ops)))
	nodes := make([]*Node, 0, 8)
	for i := range ops {
		o := &ops[i]
		o.call, o.transfer = c, whole
		if o.Node == nil {
			o.Node = p.NodeFor(o.Key)
		}
		if !slices.Contains(nodes, o.Node) {
			nodes = append(nodes, o.Node)
		}
	}
	lane = p.laneFor(lane, ops)
	for _, n := range nodes {
		n.lanes[lane].push(ops)
	}
}

// Do sends ops and waits. Their results may be read only if it returns nil.
func (p *Pipe) Do(ctx context.Context, lane Lane, ops []Op) error {
	c := NewCall()
	p.Send(c, lane, ops)
	return c.Wait(ctx)
}

// DoOne is Do for a single Op.
func (p *Pipe) DoOne(ctx context.Context, lane Lane, o Op) Result {
	ops := []Op{o}
	if err := p.Do(ctx, lane, ops); err != nil {
		return Result{Err: err}
	}
	return ops[0].Result
}

// DoAll is Do in the WriteLane, and returns the first error of any op.
func (p *Pipe) DoAll(ctx context.Context, ops ...Op) error {
	err := p.Do(ctx, WriteLane, ops)
	for i := 0; err == nil && i < len(ops); i++ {
		err = ops[i].Err
	}
	return err
}
