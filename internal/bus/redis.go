package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
)

var errSlotMoves = errors.New("its slot is moving")

// A reply is an error that a script has caught.
type reply string

func (r reply) Error() string { return string(r) }
func (reply) RedisError()     {}

type redisServer struct {
	store *keyspace.Store
	pipe  *pipe.Pipe
}

func newServer(store *keyspace.Store) redisServer { return redisServer{store, store.Pipe()} }

// redisKey returns a target's key, or what all of its keys begin with.
func (s redisServer) redisKey(t target) string {
	if t.cache == "" {
		return s.store.TagPrefix() + t.name
	}
	return s.store.KeyPrefix(t.cache) + t.name
}

func (s redisServer) chainOp(script *pipe.Script, args ...any) pipe.Op {
	head := s.store.HeadKey()
	return pipe.Op{Kind: pipe.Eval, Key: head, MoreKeys: []string{head + ":log"}, Script: script, Args: args}
}

// withoutLog runs an op again with the head alone, if Redis would not take its keys
// together: the log is then on another node, for as long as their slot takes to move.
func (s redisServer) withoutLog(ctx context.Context, op pipe.Op, r pipe.Result) pipe.Result {
	if !redis.IsTryAgainError(r.Err) && !redis.HasErrorPrefix(r.Err, "CROSSSLOT") {
		return r
	}
	if _, err := s.store.Delete(ctx, op.MoreKeys[1:]); err != nil {
		return pipe.Result{Err: err}
	}
	return s.pipe.DoOne(ctx, pipe.ControlLane, pipe.Op{Kind: pipe.Eval, Key: op.Key, Script: op.Script, Args: op.Args})
}

func (s redisServer) deletesInScripts() bool { return s.pipe.CrossSlotScripts() }

func (s redisServer) remove(ctx context.Context, tasks []task) (err error) {
	keys, single := make([]string, 0, len(tasks)), make([]*task, 0, len(tasks))
	for i := range tasks {
		switch e := &tasks[i]; {
		case e.deleted:
		case e.all:
			sweepErr := s.sweep(ctx, e, s.store.DeleteKeys)
			e.deleted, err = sweepErr == nil, cmp.Or(err, sweepErr)
		default:
			keys, single = append(keys, s.redisKey(e.target)), append(single, e)
			e.deleted = true
		}
	}
	failed, deleteErr := s.store.Delete(ctx, keys)
	for _, i := range failed {
		single[i].deleted = false
	}
	return cmp.Or(err, deleteErr)
}

// sweep visits all of a task's keys. After an error it goes on where it was.
func (s redisServer) sweep(ctx context.Context, e *task, visit func(context.Context, []string) error) error {
	if e.sweep == nil {
		e.sweep = s.store.Sweep(s.redisKey(e.target))
	}
	return e.sweep.Run(ctx, visit)
}

func (s redisServer) announce(ctx context.Context, drafts []draft) ([]ack, error) {
	ops, bodies := make([]pipe.Op, len(drafts)), make([]string, len(drafts))
	for i, l := range drafts {
		bodies[i] = encode(l.origin, l.targets)
		ops[i] = s.chainOp(announceScript, s.store.Channel(), spellID(l.id), l.formerID, l.age.Milliseconds(),
			cost(len(bodies[i]), len(l.targets)), bodies[i])
		var deleted []string
		for _, w := range l.writes {
			if w.lease == nil {
				deleted = append(deleted, s.redisKey(w.target))
			} else {
				ops[i].MoreKeys, ops[i].Args = append(ops[i].MoreKeys, s.redisKey(w.target)), append(ops[i].Args, w.lease)
			}
		}
		ops[i].MoreKeys = append(ops[i].MoreKeys, deleted...)
	}
	if err := s.pipe.Do(ctx, pipe.WriteLane, ops); err != nil {
		return nil, err
	}
	acks := make([]ack, len(ops))
	for i, op := range ops {
		result := s.withoutLog(ctx, op, op.Result)
		fields, _ := result.Value.([]any)
		if len(fields) != 3 {
			return nil, cmp.Or(result.Err, errors.New("unreadable reply to an announcement"))
		}
		r := &acks[i]
		heads, _ := fields[0].(string)
		r.announcement, _ = parse(heads + " " + bodies[i])
		r.repeated = fields[2] == int64(0)
		switch published := fields[1].(type) {
		case int64:
			r.subscribers = int(published)
			if s.pipe.Clustered() {
				r.subscribers *= headRelief
			}
		case string:
			r.unpublished = s.notePublishRefused(published)
		}
	}
	return acks, nil
}

func (s redisServer) notePublishRefused(text string) error {
	// In a script, Redis does not name what an ACL lacks in the words that it uses elsewhere.
	if strings.Contains(text, "executing the script") || strings.Contains(text, "ACL") {
		if strings.Contains(text, "channel") {
			text = "NOPERM for the channel in a script"
		} else {
			text = "NOPERM for the 'publish' command in a script"
		}
	}
	err := fmt.Errorf("PUBLISH: %w", pipe.Redact(reply(text)))
	s.pipe.NoteRefusal(err)
	return err
}

func (s redisServer) notify(payload string) {
	publish := pipe.Op{Kind: pipe.Command, Key: s.store.HeadKey(), Args: []any{"publish", s.store.Channel(), payload}}
	s.pipe.Send(pipe.NewCall(), pipe.WriteLane, []pipe.Op{publish})
}

// listen subscribes on a connection of its own. It calls subscribed when Redis has
// confirmed that, and then deliver for each message. It returns when the connection
// fails, is not ready within patience, or ctx ends; a call to deliver may then still be
// under way.
func (s redisServer) listen(ctx context.Context, patience time.Duration, subscribed func(), deliver func(string)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unconfirmed := time.AfterFunc(patience, func() { cancel(pipe.ErrTimeout) })
	defer unconfirmed.Stop()

	receive := func() {
		pubsub := s.anyNode(ctx, patience/2).Client().Subscribe(ctx)
		err := pubsub.Subscribe(ctx, s.store.Channel())
		defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })() // only Close interrupts Receive
		defer func() { _ = pubsub.Close() }()
		// With a live context, Receive would dial again after a failure, without backing off.
		noDial, end := context.WithCancel(context.Background())
		end()
		for err == nil && ctx.Err() == nil {
			var event any
			event, err = pubsub.Receive(noDial) // Channel() would hide errors and drop messages
			switch event := event.(type) {
			case *redis.Subscription:
				unconfirmed.Stop()
				subscribed()
			case *redis.Message:
				deliver(event.Payload)
			}
		}
		if err != nil {
			s.pipe.NoteRefusal(err)
			cancel(pipe.Redact(err))
		}
	}
	started := s.pipe.Go(receive)
	if !started {
		return pipe.ErrClosed
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// anyNode spreads subscribers over a cluster, which delivers each message to every node.
func (s redisServer) anyNode(ctx context.Context, patience time.Duration) *pipe.Node {
	nodes, err := s.pipe.Primaries(ctx, patience)
	head := s.pipe.NodeFor(s.store.HeadKey())
	if err != nil || len(nodes) == 0 {
		return head
	}
	return PickNode(nodes, head)
}

// headRelief is how many times fewer subscribers the head's node gets than each other one,
// since it also runs every announcement and heartbeat. It keeps some, by which to pace.
const headRelief = 4

// PickNode picks the node for a subscriber.
func PickNode[N comparable](nodes []N, head N) N {
	for {
		if n := nodes[rand.N(len(nodes))]; n != head || rand.N(headRelief) == 0 {
			return n
		}
	}
}

func (s redisServer) read(ctx context.Context, from uint64, bytes int) (p page, err error) {
	op := s.chainOp(readScript, pipe.FreshRandom{}, from, bytes)
	result := s.withoutLog(ctx, op, s.pipe.DoOne(ctx, pipe.ControlLane, op))
	fields, _ := result.Value.([]any)
	texts := make([]string, max(len(fields), 3))
	for i, field := range fields {
		texts[i], _ = field.(string)
	}
	var ok bool
	p.head, ok = parseHead(texts[0])
	if !ok {
		return page{}, cmp.Or(result.Err, fmt.Errorf("unreadable head %.40q", texts[0]))
	}
	if failure := texts[1]; failure != "" {
		p.next, p.noLog = p.head.Count+1, pipe.Redact(reply(failure))
		if failure == "-" {
			p.noLog = errSlotMoves
		}
		return p, nil
	}
	var now, since int64
	if _, err := fmt.Sscan(texts[2], &p.next, &p.first, &p.whole, &p.passed, &p.cost, &now, &since); err != nil {
		return page{}, fmt.Errorf("unreadable state of the log: %w", err)
	}
	p.covered = min(time.Duration(now-since)*time.Millisecond, span)
	for _, text := range texts[3:] {
		millis, rest, _ := strings.Cut(text, " ")
		_, payload, _ := strings.Cut(rest, " ")
		at, err := strconv.ParseInt(millis, 10, 64)
		if a, ok := parse(payload); ok && a.numbered() && err == nil {
			p.entries = append(p.entries, logEntry{a, time.Duration(max(now-at, 0)) * time.Millisecond})
		}
	}
	return p, nil
}

func (s redisServer) fill(ctx context.Context, records []record, now time.Duration) error {
	var args []any
	for _, r := range records {
		args = append(args, (now - r.at).Milliseconds(), r.cost, r.payload)
	}
	return s.pipe.DoOne(ctx, pipe.WriteLane, s.chainOp(fillScript, args...)).Err
}

func (s redisServer) trim(ctx context.Context, last record) error {
	fields := strings.SplitN(last.payload, " ", 3)
	return s.pipe.DoOne(ctx, pipe.WriteLane, s.chainOp(trimScript, fields[0]+" "+fields[1])).Err
}

func (s redisServer) lead(ctx context.Context, origin string) (bool, error) {
	r := s.pipe.DoOne(ctx, pipe.ControlLane, pipe.Op{
		Kind: pipe.Eval, Key: s.store.HeadKey() + ":pass", Script: leadScript, Args: []any{origin, passLease.Milliseconds()},
	})
	return r.Text == origin, r.Err
}

func (s redisServer) outdate(ctx context.Context, tasks []task, older ageTest) error {
	outdate := func(ctx context.Context, keys []string, steps []uint64) error {
		return s.store.Outdate(ctx, keys, func(positions []position) ([]bool, error) { return older(ctx, positions, steps) })
	}
	var keys []string
	var steps []uint64
	for i := range tasks {
		if e := &tasks[i]; !e.all {
			keys, steps = append(keys, s.redisKey(e.target)), append(steps, e.serial)
		} else if !e.deleted {
			err := s.sweep(ctx, e, func(ctx context.Context, keys []string) error {
				return outdate(ctx, keys, slices.Repeat([]uint64{e.serial}, len(keys)))
			})
			if err != nil {
				return err
			}
			e.deleted = true
		}
	}
	return outdate(ctx, keys, steps)
}
