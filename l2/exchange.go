package l2

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A command is what goes on the wire for one or more ops.
type command struct {
	redis.Cmder
	ops []int // indexes into the exchange's ops
}

// exchange sends ops to the node in one round trip, and returns their results in
// the empty slice given. What fails for a reason that a second try can mend goes
// again through the application's client, which follows redirects.
func (n *node) exchange(ctx context.Context, ops []*op, results []result) []result {
	if n.witness.Load() == nil {
		n.serves(ops[0].key)
	}
	results = slices.Grow(results, len(ops))[:len(ops)]
	roundTrip(ctx, n.client, n.merge(ctx, ops), results)

	var again []command
	for i, r := range results {
		if r.err != nil && n.mendable(ops[i], r.err) {
			again = append(again, command{plainCommand(ctx, ops[i]), []int{i}})
		}
	}
	if len(again) > 0 && ctx.Err() == nil {
		roundTrip(ctx, n.store.rdb, again, results)
	}

	for i, r := range results {
		n.store.noteDenial(r.err)
		if unhealthy(r.err) {
			if ctx.Err() == nil { // or else the watchdog has counted it
				n.failed(r.err, ops[i].key)
			}
			return results
		}
	}
	n.answered()
	return results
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

// merge builds the commands for ops. Reads that can share an MGET do, and deletes
// likewise share a DEL.
func (n *node) merge(ctx context.Context, ops []*op) []command {
	var (
		commands = make([]command, 0, min(len(ops), 64))
		indexes  = make([]int, len(ops))
		places   = map[group]int{} // in commands
	)
	for i, o := range ops {
		if g, ok := n.store.groupOf(o); ok && !n.redirects() {
			if place, known := places[g]; known {
				commands[place].ops = append(commands[place].ops, i)
				continue
			}
			places[g] = len(commands)
		}
		indexes[i] = i
		commands = append(commands, command{ops: indexes[i : i+1 : i+1]})
	}
	for i := range commands {
		commands[i].Cmder = n.fastCommand(ctx, ops, commands[i].ops)
	}
	return commands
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

func (n *node) fastCommand(ctx context.Context, ops []*op, merged []int) redis.Cmder {
	switch first := ops[merged[0]]; {
	case n.redirects():
		return plainCommand(ctx, first)
	case len(merged) > 1:
		args := make([]any, 1, 1+len(merged))
		for _, i := range merged {
			args = append(args, &ops[i].key) // a pointer needs no allocation
		}
		if first.kind == opDelete {
			args[0] = "del"
			return redis.NewCmd(ctx, args...)
		}
		args[0] = "mget"
		return redis.NewStringSliceCmd(ctx, args...)
	case first.kind == opGet && !n.store.replicaReads:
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

func roundTrip(ctx context.Context, client redis.UniversalClient, commands []command, results []result) {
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
		c.unpack(results)
	}
}

func (c command) unpack(results []result) {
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
	for n, i := range c.ops {
		results[i] = r
		if n < len(texts) {
			results[i].text = texts[n]
		}
	}
}
