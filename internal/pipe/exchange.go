package pipe

import (
	"context"
	"errors"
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

// run sends ops to the node. What fails for a reason that a second try can mend goes
// again through the application's client, which follows redirects.
func (x *exchange) run(ctx context.Context, ops []*Op) {
	n := x.node
	if n.sampleKey.Load() == nil {
		n.serves(ops[0].Key)
	}
	x.ops = ops
	x.results = slices.Grow(x.results, len(ops))[:len(ops)]
	x.next = slices.Grow(x.next, len(ops))[:len(ops)]
	x.merge(ctx)
	x.roundTrip(ctx, n.client, x.commands)

	var again []command
	for i := range x.results {
		if err := x.results[i].Err; err != nil && n.mendable(ops[i], err) {
			again = append(again, command{Cmder: plainCommand(ctx, ops[i]), first: i, count: 1})
		}
	}
	if len(again) > 0 && ctx.Err() == nil {
		x.roundTrip(ctx, n.pipe.rdb, again)
	}

	for i := range x.results {
		err := x.results[i].Err
		if n.pipe.NoteRefusal(err); Unhealthy(err) {
			if ctx.Err() == nil { // or else the watchdog has counted it
				n.failed(err, ops[i].Key)
			}
			return
		}
	}
	n.answered()
	n.pipe.refreshMembers()
}

func (x *exchange) reset() {
	clear(x.results)
	clear(x.commands)
	clear(x.places)
	x.ops, x.results, x.commands, x.next = nil, x.results[:0], x.commands[:0], x.next[:0]
}

func (n *Node) mendable(o *Op, err error) bool {
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		return true
	}
	if n.pipe.cluster == nil || o.Key == "" {
		return false
	}
	_, ask := redis.IsAskError(err)
	// A cluster's node clients do not retry on a broken connection.
	return ask || redis.IsTryAgainError(err) || !refused(err)
}

// passesOn reports whether an op is to go again from the root's lane. The key's new
// node may be down, and must not hold up this one's lane: go-redis sends the keys of a
// failed shard to any node.
func (n *Node) passesOn(o *Op, err error) bool {
	if err == nil || n == n.pipe.root || o.Key == "" {
		return false
	}
	_, moved := redis.IsMovedError(err)
	return moved
}

// merge builds the commands. Reads that can share an MGET do, and deletes likewise
// share a DEL.
func (x *exchange) merge(ctx context.Context) {
	for i, o := range x.ops {
		if g, ok := x.node.pipe.groupOf(o); ok && !x.node.redirects() {
			if place, known := x.places[g]; known {
				c := &x.commands[place]
				x.next[c.last], c.last, c.count = i, i, c.count+1
				continue
			}
			x.places[g] = len(x.commands)
		}
		x.commands = append(x.commands, command{first: i, last: i, count: 1})
	}
	for i := range x.commands {
		x.commands[i].Cmder = x.fastCommand(ctx, x.commands[i])
	}
}

// redirects reports whether the node stands for whichever node of a cluster has a key.
func (n *Node) redirects() bool { return n.pipe.cluster != nil && n == n.pipe.root }

// A group is a kind of op and, on a cluster, a slot.
type group struct {
	kind Kind
	slot int
}

func (p *Pipe) groupOf(o *Op) (g group, ok bool) {
	switch {
	case o.Kind != Delete && (o.Kind != Get || p.replicaReads):
		return group{}, false
	case p.cluster == nil:
		return group{kind: o.Kind}, true
	case strings.Contains(o.Key, "{"): // other keys rarely share a slot
		return group{o.Kind, Slot(o.Key)}, true
	}
	return group{}, false
}

func (x *exchange) fastCommand(ctx context.Context, c command) redis.Cmder {
	switch first := x.ops[c.first]; {
	case x.node.redirects():
		return plainCommand(ctx, first)
	case c.count > 1:
		// Pointers need no allocation each. They are to copies, since ops are reused
		// and a hook may keep a command.
		args, keys := make([]any, 1+c.count), make([]string, c.count)
		for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
			keys[n], args[1+n] = x.ops[i].Key, &keys[n]
		}
		if first.Kind == Delete {
			args[0] = "del"
			return redis.NewCmd(ctx, args...)
		}
		args[0] = "mget"
		return redis.NewStringSliceCmd(ctx, args...)
	case first.Kind == Get && !x.node.pipe.replicaReads:
		return redis.NewStringCmd(ctx, "get", first.Key)
	case first.Kind == Eval:
		return scriptCommand(ctx, "evalsha", first.Script.sha, first)
	default:
		return plainCommand(ctx, first)
	}
}

// plainCommand is the form of an op that works on any primary, even while its
// slot migrates.
func plainCommand(ctx context.Context, o *Op) redis.Cmder {
	switch o.Kind {
	case Get:
		// GETEX without options is a GET that counts as a write, so neither
		// go-redis nor Redis lets a replica serve it.
		return redis.NewStringCmd(ctx, "getex", o.Key)
	case Delete:
		return redis.NewCmd(ctx, "del", o.Key)
	case Eval:
		return scriptCommand(ctx, "eval", o.Script.source, o)
	default:
		return redis.NewCmd(ctx, o.Args...)
	}
}

func scriptCommand(ctx context.Context, verb, script string, o *Op) redis.Cmder {
	args := make([]any, 0, 4+len(o.MoreKeys)+len(o.Args))
	args = append(args, verb, script, 1+len(o.MoreKeys), o.Key)
	for _, key := range o.MoreKeys {
		args = append(args, key)
	}
	cmd := redis.NewCmd(ctx, append(args, o.Args...)...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

func (x *exchange) roundTrip(ctx context.Context, client redis.UniversalClient, commands []command) {
	var err error
	if len(commands) == 1 {
		err = client.Process(ctx, commands[0].Cmder)
	} else {
		pipe := client.Pipeline()
		for _, c := range commands {
			_ = pipe.Process(ctx, c.Cmder) // it only queues
		}
		_, err = pipe.Exec(ctx)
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
	r := Result{Err: Redact(c.Err())}
	// A key of the wrong type reads as absent, as it does in an MGET.
	if r.Err != nil && (errors.Is(r.Err, redis.Nil) || redis.HasErrorPrefix(r.Err, "WRONGTYPE")) {
		r.Err = nil
	}
	var texts []string
	switch cmd := c.Cmder.(type) {
	case *redis.StringCmd:
		r.Text = cmd.Val()
	case *redis.StringSliceCmd:
		texts = cmd.Val()
	case *redis.Cmd:
		r.Value = cmd.Val()
		r.Text, _ = r.Value.(string)
	}
	for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
		if x.results[i] = r; n < len(texts) {
			x.results[i].Text = texts[n]
		}
	}
}
