package pipe

import (
	"context"
	"strings"
	"unsafe"

	"github.com/redis/go-redis/v9"
)

// fastCommand is the cheapest form of a command's ops on their own node.
func (x *exchange) fastCommand(ctx context.Context, c command) redis.Cmder {
	p, first := x.node.pipe, x.ops[c.first]
	switch {
	case x.node.redirects(), first.Kind == Command:
		return p.plainCommand(ctx, first)
	case first.Kind == Eval:
		return p.scriptCommand(ctx, "evalsha", first.Script.sha, first)
	case first.transfer == headFirst:
		return textCmd{redis.NewStringCmd(ctx, "getrange", first.Key, 0, headBytes-1)}
	}
	// Pointers need no allocation each. They are to copies, since ops are reused
	// and a hook may keep a command.
	args, keys := make([]any, 1+c.count), make([]string, c.count)
	for n, i := 0, c.first; n < c.count; n, i = n+1, x.next[i] {
		keys[n], args[1+n] = x.ops[i].Key, &keys[n]
	}
	switch {
	case first.Kind == Delete:
		args[0] = "del"
		return redis.NewCmd(ctx, args...)
	case p.replicaReads:
		args[0] = "getex"
	case c.count == 1:
		args[0] = "get"
	default:
		args[0] = "mget"
	}
	if c.count == 1 {
		return textCmd{redis.NewStringCmd(ctx, args...)}
	}
	return textsCmd{redis.NewStringSliceCmd(ctx, args...)}
}

// plainCommand is the form of an op that works on any primary, even while its
// slot migrates.
func (p *Pipe) plainCommand(ctx context.Context, o *Op) redis.Cmder {
	switch {
	case o.Kind == Get && p.cluster == nil:
		return textCmd{redis.NewStringCmd(ctx, "get", o.Key)}
	case o.Kind == Get:
		// GETEX without options is a GET that counts as a write, so neither
		// go-redis nor Redis lets a replica serve it.
		return textCmd{redis.NewStringCmd(ctx, "getex", o.Key)}
	case o.Kind == Delete:
		return redis.NewCmd(ctx, "del", o.Key)
	case o.Kind == Eval:
		return p.scriptCommand(ctx, "eval", o.Script.source, o)
	}
	const longestWord = 16 // of a command's syntax, which go-redis may need to read
	return anyCmd{redis.NewCmd(ctx, p.appendHidden(make([]any, 0, len(o.Args)), o.Args, longestWord)...)}
}

func (p *Pipe) scriptCommand(ctx context.Context, verb, script string, o *Op) redis.Cmder {
	args := make([]any, 0, 4+len(o.MoreKeys)+len(o.Args))
	args = append(args, verb, script, 1+len(o.MoreKeys), o.Key)
	for _, key := range o.MoreKeys {
		args = append(args, key)
	}
	cmd := redis.NewCmd(ctx, p.appendHidden(args, o.Args, 0)...)
	cmd.SetFirstKeyPos(3)
	return anyCmd{cmd}
}

// Hooks such as redisotel's export what a command's arguments and reply print as. The types
// below keep values out of that. Each holds one pointer, so it costs no allocation.

// hidden is an argument, a string or a []byte, that prints as "?".
type hidden struct{ arg *any }

func (hidden) String() string { return "?" }

// MarshalBinary copies nothing: go-redis only reads the result.
func (h hidden) MarshalBinary() ([]byte, error) {
	text := textOf(*h.arg)
	return unsafe.Slice(unsafe.StringData(text), len(text)), nil
}

// textOf returns the bytes of a string or a []byte, and "" for other arguments.
func textOf(arg any) string {
	if data, ok := arg.([]byte); ok {
		return unsafe.String(unsafe.SliceData(data), len(data))
	}
	text, _ := arg.(string)
	return text
}

// appendHidden appends args, and hides those over a length, but for names of keys and channels.
func (p *Pipe) appendHidden(to, args []any, length int) []any {
	for i, arg := range args {
		if text := textOf(arg); len(text) > length && !strings.HasPrefix(text, p.namespace) {
			arg = hidden{&args[i]}
		}
		to = append(to, arg)
	}
	return to
}

// These commands print without their replies.
type (
	textCmd  struct{ *redis.StringCmd }
	textsCmd struct{ *redis.StringSliceCmd }
	anyCmd   struct{ *redis.Cmd }
)

func (c textCmd) String() string  { return withoutReply(c) }
func (c textsCmd) String() string { return withoutReply(c) }
func (c anyCmd) String() string   { return withoutReply(c) }

func withoutReply(c redis.Cmder) string {
	bare := redis.NewCmd(context.Background(), c.Args()...)
	bare.SetErr(Redact(c.Err()))
	return bare.String()
}
