package l2

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An exchange is a round trip to a node. A sender keeps one, to reuse its slices.
type exchange struct {
	node     *node
	ops      []*op
	results  []result // one for each op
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
func (x *exchange) run(ctx context.Context, ops []*op) {
	n := x.node
	if n.witness.Load() == nil {
		n.serves(ops[0].key)
	}
	x.ops = ops
	x.results = slices.Grow(x.results, len(ops))[:len(ops)]
	x.next = slices.Grow(x.next, len(ops))[:len(ops)]
	x.merge(ctx)
	x.roundTrip(ctx, n.client, x.commands)

	var again []command
	for i := range x.results {
		if err := x.results[i].err; err != nil && n.mendable(ops[i], err) {
			again = append(again, command{Cmder: plainCommand(ctx, ops[i]), first: i, count: 1})
		}
	}
	if len(again) > 0 && ctx.Err() == nil {
		x.roundTrip(ctx, n.store.rdb, again)
	}

	for i := range x.results {
		err := x.results[i].err
		if n.store.noteDenial(err); unhealthy(err) {
			if ctx.Err() == nil { // or else the watchdog has counted it
				n.failed(err, ops[i].key)
			}
			return
		}
	}
	n.answered()
}

func (x *exchange) reset() {
	clear(x.results)
	clear(x.commands)
	clear(x.places)
	x.ops, x.results, x.commands, x.next = nil, x.results[:0], x.commands[:0], x.next[:0]
}

func (n *node) mendable(o *op, err error) bool {
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		return true
	}
	if n.store.cluster == nil || o.key == "" {
		return false
	}
	_, ask := redis.IsAskError(err)
	// A cluster's node clients do not retry on a broken connection.
	return ask || redis.IsTryAgainError(err) || !refused(err)
}

// passesOn reports whether an op is to go again from the root's lane. The key's new
// node may be down, and must not hold up this one's lane: go-redis sends the keys of a
// failed shard to any node.
func (n *node) passesOn(o *op, err error) bool {
	if err == nil || n == n.store.root || o.key == "" {
		return false
	}
	_, moved := redis.IsMovedError(err)
	return moved
}

// merge builds the commands. Reads that can share an MGET do, and deletes likewise
// share a DEL.
func (x *exchange) merge(ctx context.Context) {
	for i, o := range x.ops {
		if g, ok := x.node.store.groupOf(o); ok && !x.node.redirects() {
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
func (n *node) redirects() bool { return n.store.cluster != nil && n == n.store.root }

// A group is a kind of op and, on a cluster, a slot.
type group struct {
	kind opKind
	slot int
}

func (s *Store) groupOf(o *op) (g group, ok bool) {
	switch {
	case o.kind != opDelete && (o.kind != opGet || s.replicaReads):
		return group{}, false
	case s.cluster == nil:
		return group{kind: o.kind}, true
	case strings.Contains(o.key, "{"): // other keys rarely share a slot
		return group{o.kind, Slot(o.key)}, true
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
			keys[n], args[1+n] = x.ops[i].key, &keys[n]
		}
		if first.kind == opDelete {
			args[0] = "del"
			return redis.NewCmd(ctx, args...)
		}
		args[0] = "mget"
		return redis.NewStringSliceCmd(ctx, args...)
	case first.kind == opGet && !x.node.store.replicaReads:
		return redis.NewStringCmd(ctx, "get", first.key)
	case first.kind == opScript:
		return scriptCommand(ctx, "evalsha", first.script.sha, first)
	default:
		return plainCommand(ctx, first)
	}
}

// plainCommand is the form of an op that works on any primary, even while its
// slot migrates.
func plainCommand(ctx context.Context, o *op) redis.Cmder {
	switch o.kind {
	case opGet:
		// GETEX without options is a GET that counts as a write, so neither
		// go-redis nor Redis lets a replica serve it.
		return redis.NewStringCmd(ctx, "getex", o.key)
	case opDelete:
		return redis.NewCmd(ctx, "del", o.key)
	case opScript:
		return scriptCommand(ctx, "eval", o.script.source, o)
	default:
		return redis.NewCmd(ctx, o.args...)
	}
}

func scriptCommand(ctx context.Context, verb, script string, o *op) redis.Cmder {
	args := make([]any, 0, 4+len(o.args))
	cmd := redis.NewCmd(ctx, append(append(args, verb, script, 1, o.key), o.args...)...)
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
	r := result{err: Redact(c.Err())}
	// A key of the wrong type reads as absent, as it does in an MGET.
	if r.err != nil && (errors.Is(r.err, redis.Nil) || redis.HasErrorPrefix(r.err, "WRONGTYPE")) {
		r.err = nil
	}
	var texts []string
	switch cmd := c.Cmder.(type) {
	case *redis.StringCmd:
		r.text = cmd.Val()
	case *redis.StringSliceCmd:
		texts = cmd.Val()
	case *redis.Cmd:
		r.value = cmd.Val()
		r.text, _ = r.value.(string)
	}
	for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
		if x.results[i] = r; n < len(texts) {
			x.results[i].text = texts[n]
		}
	}
}
