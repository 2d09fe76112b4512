package pipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An exchange is a round trip to a node. A sender keeps one, to reuse its slices.
type exchange struct {
	node     *Node
	ops      []*Op
	results  []Result // one for each op
	commands []command
	// next chains the ops of a command: it has the index of each op's successor.
	next   []int
	places map[group]int // in commands
}

// A command is what goes on the wire for one or more of an exchange's ops.
type command struct {
	redis.Cmder
	first, last, count int
}

// run sends ops to the node, and leaves their results first in x.results. It returns an
// error if the node gave no reply.
func (x *exchange) run(ctx context.Context, ops []*Op) (silence error) {
	n := x.node
	if n.sampleKey.Load() == nil {
		n.serves(ops[0].Key)
	}
	x.ops = append(x.ops, ops...)
	// A node that refuses writes still answers reads:
	//  1. A publishes a key. Its delete is refused.
	//  2. B, which never writes, reads the old value, and would go on doing so until its TTL.
	// So reads take a probe along now and then, and fail with it.
	probe := n.dueProbe(ops)
	if probe != nil {
		x.ops = append(x.ops, probe)
	}
	x.results = slices.Grow(x.results, len(x.ops))[:len(x.ops)]
	x.next = slices.Grow(x.next, len(x.ops))[:len(x.ops)]
	x.merge(ctx)
	x.roundTrip(ctx, n.client, x.commands)
	x.mend(ctx)

	failure := x.judge()
	if failure < 0 {
		n.answered(probe != nil)
		return nil
	}
	err := x.results[failure].Err
	if ctx.Err() == nil { // or else the watchdog has counted it
		n.failed(err, x.ops[failure].Key)
	}
	for i, o := range ops {
		if o.Kind == Get && (probe != nil || refusesWrites(err)) {
			x.results[i] = Result{Err: err}
		}
	}
	if refused(err) {
		return nil
	}
	return err
}

// judge notes the refusals, and returns the index of a result that shows the node
// to be unhealthy, or -1.
func (x *exchange) judge() (failure int) {
	failure = -1
	for i, o := range x.ops {
		r := &x.results[i]
		if r.Err == nil {
			continue
		}
		x.node.pipe.noteRefusal(o.name(), r.Err)
		if o.probe && refused(r.Err) && stateOf(r.Err) == "" && !matches(routine, r.Err) && !Unhealthy(r.Err) {
			r.Err = fmt.Errorf("%w: %w", errNoDeletes, r.Err)
		}
		if Unhealthy(r.Err) {
			failure = i // the last, which is the probe's if there is one
		}
	}
	return failure
}

// mend sends again what has failed for a reason that a second try can remove. It goes
// one key at a time, through the application's client, which follows redirects.
func (x *exchange) mend(ctx context.Context) {
	p := x.node.pipe
	var again []command
	for _, c := range x.commands {
		err := x.results[c.first].Err
		if err == nil {
			continue
		}
		if matches(crossSlot, err) {
			p.crossSlotScripts.Store(false)
			if c.count > 1 {
				p.crossSlotCommands.Store(false)
			}
		}
		if x.mendable(c, err) {
			for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
				again = append(again, command{Cmder: p.plainCommand(ctx, x.ops[i]), first: i, count: 1})
			}
		}
	}
	if len(again) > 0 && ctx.Err() == nil {
		x.roundTrip(ctx, p.rdb, again)
	}
}

func (x *exchange) mendable(c command, err error) bool {
	clustered := x.node.pipe.cluster != nil && x.ops[c.first].Key != ""
	if !refused(err) {
		return clustered && !x.node.redirects() // a cluster's node clients do not retry on a broken connection
	}
	_, ask := redis.IsAskError(err)
	return redis.HasErrorPrefix(err, "NOSCRIPT") || c.count > 1 && matches(crossSlot, err) ||
		clustered && (ask || redis.IsTryAgainError(err))
}

func (x *exchange) reset() {
	clear(x.ops)
	clear(x.results)
	clear(x.commands)
	clear(x.places)
	x.ops, x.results, x.commands, x.next = x.ops[:0], x.results[:0], x.commands[:0], x.next[:0]
}

// merge builds the commands. Reads go last, so that they can share an MGET and still see the
// writes that were queued before them. Deletes that follow each other share a DEL.
func (x *exchange) merge(ctx context.Context) {
	for _, reads := range [...]bool{false, true} {
		for i, o := range x.ops {
			if (o.Kind == Get || o.probe) == reads {
				x.place(i, o)
			}
		}
	}
	for i := range x.commands {
		x.commands[i].Cmder = x.fastCommand(ctx, x.commands[i])
	}
}

// place adds the i-th op to a command, or starts one for it.
func (x *exchange) place(i int, o *Op) {
	g, mergeable := x.groupOf(o)
	if mergeable {
		if place, known := x.places[g]; known {
			c := &x.commands[place]
			x.next[c.last], c.last, c.count = i, i, c.count+1
			return
		}
		x.places[g] = len(x.commands)
	} else if o.Kind == Eval || o.Kind == Command {
		clear(x.places)
	}
	x.commands = append(x.commands, command{first: i, last: i, count: 1})
}

// A group is the ops that can share a command.
type group struct {
	kind Kind
	slot int // if the server checks slots
}

func (x *exchange) groupOf(o *Op) (g group, ok bool) {
	p := x.node.pipe
	switch mergeable := o.Kind == Delete || o.Kind == Get && o.transfer != headFirst && !p.replicaReads; {
	case !mergeable || x.node.redirects():
		return group{}, false
	case p.crossSlotCommands.Load():
		return group{o.Kind, 0}, true
	case strings.Contains(o.Key, "{"): // other keys rarely share a slot
		return group{o.Kind, Slot(o.Key)}, true
	}
	return group{}, false
}

func (x *exchange) roundTrip(ctx context.Context, client redis.UniversalClient, commands []command) {
	var err error
	if len(commands) == 1 {
		err = client.Process(ctx, commands[0].Cmder)
	} else {
		pipeline := client.Pipeline()
		for _, c := range commands {
			_ = pipeline.Process(ctx, c.Cmder) // it only queues
		}
		_, err = pipeline.Exec(ctx)
	}
	// A pipeline that fails before it is sent may leave its commands unmarked.
	unmarked := err != nil && !slices.ContainsFunc(commands, func(c command) bool { return c.Err() != nil })
	for _, c := range commands {
		if unmarked {
			c.SetErr(err)
		}
		x.unpack(c)
	}
}

func (x *exchange) unpack(c command) {
	r := Result{Err: c.Err()}
	var texts []string
	switch cmd := c.Cmder.(type) {
	case textCmd:
		r.Text = cmd.Val()
	case textsCmd:
		texts = cmd.Val()
	case anyCmd:
		r.Value = cmd.Val()
		r.Text, _ = r.Value.(string)
	}
	// A key of the wrong type reads as absent, as it does in an MGET.
	if r.Err != nil && (errors.Is(r.Err, redis.Nil) || redis.HasErrorPrefix(r.Err, "WRONGTYPE")) {
		r.Err = nil
	}
	r.Err = Redact(r.Err)
	for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
		if n < len(texts) {
			r.Text = texts[n]
		}
		x.results[i] = r
		if len(r.Text) >= largeBytes {
			x.node.noteLarge(x.ops[i].Expect)
		}
	}
}
