package flight

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/key"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/l1"
)

// A script is a Remote whose every reply is given by the test.
type script struct {
	Remote // the rest is not called
	t      *testing.T
	sent   chan *exchange
	caught chan error // what CatchUp returns
}

type exchange struct {
	Batch
	script  *script
	steps   []string
	entries []*keyspace.Attempt
	reply   chan func(*keyspace.Attempt)
}

func (s *script) Batch(int) Batch {
	return &exchange{script: s, reply: make(chan func(*keyspace.Attempt), 1)}
}
func (s *script) Down(string) bool                      { return false }
func (s *script) CatchUp(context.Context, string) error { return <-s.caught }

func (x *exchange) add(step string, e *keyspace.Attempt) {
	x.steps, x.entries = append(x.steps, step), append(x.entries, e)
}

func (x *exchange) Read(e *keyspace.Attempt, _ int)                     { x.add("read", e) }
func (x *exchange) Claim(e *keyspace.Attempt, _ bool)                   { x.add("claim", e) }
func (x *exchange) Tag(e *keyspace.Attempt, _ time.Duration)            { x.add("tag", e) }
func (x *exchange) Fill(e *keyspace.Attempt, _ string, _ time.Duration) { x.add("fill", e) }
func (x *exchange) Release(e *keyspace.Attempt, _ bool)                 { x.add("release", e) }
func (x *exchange) Send()                                               { x.script.sent <- x }

func (x *exchange) Wait(ctx context.Context) error {
	select {
	case reply := <-x.reply:
		for _, e := range x.entries {
			reply(e)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// expect answers the next exchange, and returns once all that follows from it has happened.
func (s *script) expect(steps string, reply func(*keyspace.Attempt)) {
	s.t.Helper()
	synctest.Wait()
	require.NotEmpty(s.t, s.sent, "expected %s", steps)
	x := <-s.sent
	require.Equal(s.t, steps, strings.Join(x.steps, " "))
	x.reply <- reply
	synctest.Wait()
}

func nothing(*keyspace.Attempt) {}
func becomes(l keyspace.Lease) func(*keyspace.Attempt) {
	return func(e *keyspace.Attempt) { e.Lease, e.Holder = l, "other" }
}

func scripted(t *testing.T, load func(context.Context, string) (int, error), test func(*script, *Table[string, int])) {
	synctest.Test(t, func(t *testing.T) {
		s, trust := &script{t: t, sent: make(chan *exchange, 10), caught: make(chan error)}, bus.NewTrust(time.Second, time.Minute)
		g := NewGroup(Shared{
			Remote: s, Memory: l1.NewStore(1 << 20), Trust: trust, Changes: bus.NewChanges(trust, 1<<20),
			Logger: slog.Default(), PollInterval: PollInterval,
		})
		keys, keyErr := key.Examine[string](nil)
		values, valueErr := value.Examine[int](value.Options{Codec: codec.Msgpack, MaxBytes: 100})
		table, err := New(g, Config[string, int]{
			Rules: entry.Rules[string, int]{Cache: "c", KeyPrefix: "p:c:", Keys: keys, Values: values, Trust: trust, WallClock: time.Now, TTL: time.Hour},
			Load:  load, LoadTimeout: time.Minute, MaxLoads: 1, MaxBatch: 1,
		})
		require.NoError(t, errors.Join(keyErr, valueErr, err))
		test(s, table)
		g.Close()
		g.Memory.Close()
		assert.Empty(t, s.sent)
	})
}

func get(ctx context.Context, table *Table[string, int]) <-chan Answer[string, int] {
	answer := make(chan Answer[string, int], 1)
	go func() {
		requests := []Request[string, int]{NewRequest[string, int]("k", nil, entry.Absent)}
		table.Read(ctx, Call[int]{}, requests)
		answer <- requests[0].Answer
	}()
	synctest.Wait()
	return answer
}

func seven(context.Context, string) (int, error) { return 7, nil }

func tagged(ctx context.Context, _ string) (int, error) {
	scope.Of(ctx).Load.AddTags([]string{"t"})
	return 7, nil
}

func TestTheLeaderIsAnsweredBeforeTheFillAndALaterReadAfterIt(t *testing.T) {
	scripted(t, seven, func(s *script, table *Table[string, int]) {
		first := get(s.t.Context(), table)
		s.expect("read", nothing)
		s.expect("claim", becomes(keyspace.Won))
		require.Len(s.t, first, 1)
		later := get(s.t.Context(), table)
		assert.Empty(s.t, later)

		impatient, leave := context.WithCancel(s.t.Context())
		hurried := get(impatient, table)
		leave()
		assert.NotNil(s.t, (<-hurried).Entry, "the value is in hand")

		s.expect("fill", becomes(keyspace.Ended))
		assert.Equal(s.t, []Source{FromLoader, FromL1}, []Source{(<-first).Source, (<-later).Source})
		assert.NotNil(s.t, table.L1.Get("k"))
	})
}

func TestALostLeaseSendsALaterReadBackToTheStart(t *testing.T) {
	scripted(t, seven, func(s *script, table *Table[string, int]) {
		get(s.t.Context(), table)
		s.expect("read", nothing)
		s.expect("claim", becomes(keyspace.Won))
		later := get(s.t.Context(), table)
		s.expect("fill", becomes(keyspace.Lost))
		assert.Empty(s.t, later)
		assert.Nil(s.t, table.L1.Get("k"))
		s.expect("read", func(e *keyspace.Attempt) { e.Err = pipe.ErrTimeout })
		assert.Equal(s.t, FromLoader, (<-later).Source)
	})
}

func TestAWakeUpDuringTheClaimLeadsToARead(t *testing.T) {
	scripted(t, seven, func(s *script, table *Table[string, int]) {
		ctx, leave := context.WithCancel(s.t.Context())
		answer := get(ctx, table)
		s.expect("read", nothing)
		table.wake([]string{"k"})
		s.expect("claim", becomes(keyspace.HeldByOther))
		s.expect("read", nothing)
		s.expect("claim", becomes(keyspace.HeldByOther))
		assert.Empty(s.t, s.sent)
		time.Sleep(PollInterval)
		s.expect("claim", becomes(keyspace.HeldByOther))
		leave()
		assert.ErrorIs(s.t, (<-answer).Err, context.Canceled)
		assert.Zero(s.t, table.Len(), "nobody waits for it")
	})
}

func TestALateTagIsCheckedAfterItHasAToken(t *testing.T) {
	for _, announced := range []bool{false, true} {
		scripted(t, tagged, func(s *script, table *Table[string, int]) {
			get(s.t.Context(), table)
			s.expect("read", nothing)
			s.expect("claim", becomes(keyspace.Won))
			s.expect("tag", nothing)
			if announced {
				m := bus.Message{Tags: []string{"t"}}
				table.group.Changes.Apply(m, func() { table.group.Invalidate(m) })
			}
			s.caught <- nil
			s.expect(map[bool]string{false: "fill", true: "release"}[announced], becomes(keyspace.Ended))
			assert.Equal(s.t, announced, table.L1.Get("k") == nil)
		})
	}
}

func TestALeaseThatOutlivesItsFlightIsReleased(t *testing.T) {
	scripted(t, seven, func(s *script, table *Table[string, int]) {
		get(s.t.Context(), table)
		s.expect("read", nothing)
		s.expect("claim", becomes(keyspace.Won))
		s.expect("fill", func(e *keyspace.Attempt) { e.Err = pipe.ErrTimeout })
		assert.NotNil(s.t, table.L1.Get("k"), "its readers do not wait for that")
		s.expect("release", becomes(keyspace.Ended))
	})
}
