package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

var ctx = context.Background()

const (
	timeout      = 250 * time.Millisecond
	maxStaleness = 2 * time.Second
	heartbeat    = maxStaleness / heartbeatsPerStaleness

	headKey = "p::head:{p}"
	logKey  = headKey + ":log"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// A rig is a Redis, and the Buses on it.
type rig struct {
	t   *testing.T
	d   redistest.Deployment
	rdb redis.UniversalClient
}

func newRig(t *testing.T, d redistest.Deployment) *rig { return &rig{t, d, redistest.Connect(t, d)} }

// inBubble runs a test in virtual time.
func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for go-redis's own timers
		test(t, newRig(t, memredis.Start(t)))
	})
}

func (r *rig) store(logger *slog.Logger) *keyspace.Store {
	store, err := keyspace.New(redistest.Connect(r.t, r.d), keyspace.Options{Prefix: "p", Timeout: timeout, Logger: logger})
	require.NoError(r.t, err)
	r.t.Cleanup(store.Close)
	return store
}

// A node is a Bus, its Handler, and the faults between it and Redis.
type node struct {
	*Bus
	server
	t *testing.T

	deaf                     atomic.Bool // its subscription delivers nothing
	refused                  atomic.Bool // it cannot subscribe
	cutOff                   atomic.Bool // it can neither announce nor read
	repliesLost              atomic.Bool // its announcements are made, but seem to fail
	reads, listens, attempts atomic.Int64
	gate                     atomic.Pointer[chan struct{}] // holds back replies until it is closed

	mu      sync.Mutex
	dropped []string
	log     bytes.Buffer
}

func (r *rig) node(prepare ...func(*node)) *node {
	n := &node{t: r.t}
	for _, p := range prepare {
		p(n)
	}
	logger := slog.New(slog.NewTextHandler(n, nil))
	store, trust := r.store(logger), NewTrust(maxStaleness, 30*time.Second)
	n.server = newServer(store)
	n.Bus, _ = start(Config{store, trust, NewChanges(trust, 0), handler{n}, timeout, logger}, faulty{n.server, n})
	r.t.Cleanup(func() { _ = n.Close() })
	return n
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(p)
}

type handler struct{ *node }

func (handler) Released(Message) {}

func (h handler) Invalidate(m Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropped = append(append(h.dropped, m.Keys...), m.Tags...)
	if m.All {
		h.dropped = append(h.dropped, "all of "+m.Cache)
	}
}

const emptied = "all of "

// drops returns what was dropped from L1 since the last call.
func (n *node) drops() (dropped []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	dropped, n.dropped = n.dropped, nil
	return dropped
}

// joined returns a node with nothing dropped so far.
func (r *rig) joined() *node {
	n := r.node()
	n.drops()
	return n
}

type faulty struct {
	server
	n *node
}

func (f faulty) listen(ctx context.Context, patience time.Duration, subscribed func(), deliver func(string)) error {
	f.n.listens.Add(1)
	if f.n.refused.Load() {
		return errors.New("refused")
	}
	return f.server.listen(ctx, patience, subscribed, func(payload string) {
		if !f.n.deaf.Load() {
			deliver(payload)
		}
	})
}

func (f faulty) announce(ctx context.Context, drafts []draft) ([]ack, error) {
	f.n.attempts.Add(1)
	if f.n.cutOff.Load() {
		return nil, pipe.ErrTimeout
	}
	acks, err := f.server.announce(ctx, drafts)
	f.wait()
	if f.n.repliesLost.Load() {
		return nil, pipe.ErrTimeout
	}
	return acks, err
}

func (f faulty) read(ctx context.Context, from uint64, bytes int) (page, error) {
	f.n.reads.Add(1)
	if f.n.cutOff.Load() {
		return page{}, pipe.ErrTimeout
	}
	defer f.wait()
	return f.server.read(ctx, from, bytes)
}

func (f faulty) wait() {
	if gate := f.n.gate.Load(); gate != nil {
		<-*gate
	}
}

func (n *node) holdReplies() (release func()) {
	gate := make(chan struct{})
	n.gate.Store(&gate)
	return func() { n.gate.Store(nil); close(gate) }
}

func keys(names ...string) Message { return Message{Cache: "c", Keys: names} }

func named(key string) []Name { return []Name{CacheName("c"), KeyName("c", key)} }

func numbered(n int, format string) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf(format, i)
	}
	return names
}

func (n *node) publish(names ...string) {
	n.t.Helper()
	require.NoError(n.t, n.Publish(ctx, keys(names...)))
}

func (n *node) here() position { return n.Changes.Mark().Latest }

func (n *node) judge(p position, key string) Verdict { return n.Changes.Judge(p, named(key)) }

func (n *node) assertProven() {
	n.t.Helper()
	assert.Less(n.t, n.Trust.Now()-n.Trust.Proof(), maxStaleness)
}

// publish is that of a process with no Bus.
func (r *rig) publish(m Message) {
	r.t.Helper()
	store := r.store(slog.New(slog.DiscardHandler))
	defer store.Close()
	require.NoError(r.t, Publish(ctx, store, m))
}

// announceByLua runs the manual's script, which does not know the log.
func (r *rig) announceByLua(key string) {
	r.t.Helper()
	manual, err := os.ReadFile("../../docs/wire-format.md")
	require.NoError(r.t, err)
	_, script, _ := strings.Cut(string(manual), "```lua\n")
	script, _, _ = strings.Cut(script, "```")
	body := encode("", keys(key).targets())
	require.NoError(r.t, r.rdb.Eval(ctx, script, []string{headKey}, spellID(rand.Uint64()), headKey+":0", body).Err())
}

func (r *rig) head() position {
	p, _ := parseHead(r.rdb.Get(ctx, headKey).Val())
	return p
}

// snapshot returns a function that takes the head and the log back to the present, as a
// failover to a replica that has missed everything since would.
func (r *rig) snapshot() (rollBack func()) {
	args := []any{r.rdb.Get(ctx, headKey).Val(), 0}
	ends := time.Now().Add(r.rdb.PTTL(ctx, logKey).Val())
	for field, value := range r.rdb.HGetAll(ctx, logKey).Val() {
		args = append(args, field, value)
	}
	return func() {
		args[1] = time.Until(ends).Milliseconds()
		require.NoError(r.t, r.rdb.Eval(ctx, `
			redis.call('SET', KEYS[1], ARGV[1])
			redis.call('DEL', KEYS[2])
			for i = 3, #ARGV, 2 do redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) end
			return redis.call('PEXPIRE', KEYS[2], ARGV[2])`, []string{headKey, logKey}, args...).Err())
	}
}

// settle lets what is on its way arrive, and is too short for a heartbeat to matter.
func settle() { time.Sleep(10 * time.Millisecond) }
