package history

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// The bounds are short, so that a value which outlives one is caught before the
// next write hides it.
const (
	redisTimeout    = 150 * time.Millisecond
	maxStaleness    = 200 * time.Millisecond
	outageStaleness = 700 * time.Millisecond
	sourceLag       = 200 * time.Millisecond
)

// A process is one Client, with what the checker knows about it.
type process struct {
	*world
	id     int
	client *tier.Client
	cache  *tier.Cache[int64, value]
	proxy  *faultproxy.Proxy
	scope  *redistest.Scope // of its connections

	views, pages, lists *tier.Cache[int64, rows]
	replicated          *tier.Cache[int64, value]

	own        [rowCount]atomic.Int64 // the versions that it has invalidated, or has caught up with
	lastOutage span                   // in which it may have been unable to reach Redis

	mu     sync.Mutex
	queued map[int64]int64 // by key, the versions for which it got ErrQueued
}

// A span is a stretch of time whose end may not be known yet.
type span struct{ end atomic.Pointer[time.Time] }

func (s *span) open() (closeIt func()) {
	s.end.Store(new(time.Now().Add(time.Hour)))
	return func() { s.end.Store(new(time.Now())) }
}

func (s *span) reaches(t time.Time) bool {
	end := s.end.Load()
	return end != nil && !end.Before(t)
}

func (w *world) newProcess(id int) *process {
	lag := []time.Duration{0, 500 * time.Microsecond, 0}[id] // one of them has several exchanges in flight
	scope := new(redistest.Scope)
	w.t.Cleanup(scope.Close)
	p := &process{world: w, id: id, scope: scope, proxy: faultproxy.Distant(scope, lag), queued: map[int64]int64{}}
	var err error
	p.client, err = tier.NewClient(tier.ClientConfig{
		Redis: redistest.Connect(scope, w.redis, p.proxy.Route), Prefix: prefix, Logger: slog.New(slog.DiscardHandler),
		RedisTimeout: redisTimeout, MaxStaleness: maxStaleness, OutageStaleness: outageStaleness,
		L1MaxBytes: []int64{0, 0, 48 << 10}[id], // one of them evicts
	})
	require.NoError(w.t, err)
	cfg := tier.Config[int64, value]{
		Name: "value", TTL: 2 * time.Second, Load: w.ledger.load, LoadMany: w.ledger.loadMany, Tags: tagsOf,
		SourceLag: tier.Off, // or else a stale value would heal before it is caught
		TTLFor: func(key int64, _ value) time.Duration {
			return []time.Duration{100 * time.Millisecond, time.Hour, time.Hour}[key%3]
		},
	}
	if id > 0 {
		cfg.StaleIfError, cfg.SoftTimeout = 5*time.Second, 3*time.Millisecond
	}
	p.cache, err = tier.New(p.client, cfg)
	require.NoError(w.t, err)
	p.addCaches()
	return p
}

func (p *process) close() {
	assert.NoError(p.t, p.client.Close())
	p.scope.Close()
}

// A snapshot is what a read knows when it starts.
type snapshot struct {
	start time.Time
	own   [rowCount]int64
}

func (p *process) snapshot() *snapshot {
	s := new(snapshot)
	for key := range s.own {
		s.own[key] = p.own[key].Load()
	}
	s.start = time.Now()
	return s
}

// check checks one row of an answer.
func (p *process) check(s *snapshot, what string, key int64, got value, found bool) {
	bound, own := maxStaleness, s.own[key]
	if p.lastOutage.reaches(s.start) {
		bound = outageStaleness
	}
	if key >= firstReplicated {
		bound, own = bound+2*sourceLag, 0
	}
	floor := max(own, p.ledger.deliveredBefore(key, s.start.Add(-bound)))
	if err := p.ledger.verify(key, floor, got, found); err != nil {
		p.violation("process %d: %s: %v (its own: %d, bound: %v)", p.id, what, err, own, bound)
	}
	p.reads.Add(1)
}

func (p *process) checkError(ctx context.Context, what string, err error) {
	deadline, _ := ctx.Deadline()
	if err != nil && !errors.Is(err, errFlaky) && ctx.Err() == nil && time.Now().Before(deadline) {
		p.violation("process %d: %s failed: %v", p.id, what, err)
	}
}

var callNames = [...]string{"GetMany", "GetItems", "Peek", "GetOrLoad", "GetItem", "Get", "Get", "Get"}

// read makes one call, and checks each key of it.
func (p *process) read(ctx context.Context, r *rand.Rand) {
	switch kind := r.IntN(len(callNames) + 4); kind - len(callNames) {
	case 0:
		p.readRows(ctx, "a view", p.views, r.Int64N(viewCount))
	case 1:
		p.readRows(ctx, "a page", p.pages, r.Int64N(pageCount))
	case 2:
		p.readRows(ctx, "a list", p.lists, r.Int64N(listCount))
	case 3:
		p.readReplicated(ctx, firstReplicated+r.Int64N(replicatedCount))
	default:
		keys := make([]int64, 1, 8)
		if kind < 2 {
			keys = keys[:8]
		}
		for i := range keys {
			keys[i] = r.Int64N(keyCount)
		}
		p.readKeys(ctx, kind, keys)
	}
}

func (p *process) readKeys(ctx context.Context, kind int, keys []int64) {
	s := p.snapshot()
	values, complete, err := p.call(ctx, kind, keys)
	p.checkError(ctx, callNames[kind], err)
	for i, key := range keys {
		if got, found := values[key]; (found || complete) && !slices.Contains(keys[:i], key) {
			p.check(s, callNames[kind], key, got, found)
		}
	}
}

// readAll reads each entry once.
func (p *process) readAll() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	harness.Together(keyCount, func(i int) {
		key := int64(i)
		p.readKeys(ctx, len(callNames)-1, []int64{key})
		p.readRows(ctx, "a view", p.views, key%viewCount)
		p.readRows(ctx, "a page", p.pages, key%pageCount)
		p.readRows(ctx, "a list", p.lists, key%listCount)
	})
}

// call reports whether a key that is left out is known to be absent.
func (p *process) call(ctx context.Context, kind int, keys []int64) (values map[int64]value, complete bool, err error) {
	key := keys[0]
	var one value
	switch kind {
	case 0:
		values, err = p.cache.GetMany(ctx, keys)
		return values, err == nil, err
	case 1:
		items, err := p.cache.GetItems(ctx, keys)
		values = map[int64]value{}
		for key, item := range items {
			values[key] = item.Value
		}
		return values, err == nil, err
	case 2:
		var found bool
		if one, found, err = p.cache.Peek(ctx, key); !found {
			return nil, false, err
		}
	case 3:
		one, err = p.cache.GetOrLoad(ctx, key, func(ctx context.Context) (value, error) { return p.ledger.load(ctx, key) })
	case 4:
		var item tier.Item[value]
		item, err = p.cache.GetItem(ctx, key)
		one = item.Value
	default:
		one, err = p.cache.Get(ctx, key)
	}
	switch {
	case errors.Is(err, tier.ErrNotFound):
		return nil, true, nil
	case err != nil:
		return nil, false, err
	}
	return map[int64]value{key: one}, true, nil
}

// write changes a key, or its group, and invalidates it in one of the ways there are.
func (p *process) write(ctx context.Context, r *rand.Rand, key int64) {
	kind, keys := r.IntN(100), []int64{key}
	if kind < 10 {
		keys = keys[:0]
		for key %= groupCount; key < keyCount; key += groupCount {
			keys = append(keys, key)
		}
	}
	values, present := map[int64]value{}, true
	for _, key := range keys {
		p.ledger[key].writing.Lock()
		defer p.ledger[key].writing.Unlock()
		values[key] = p.ledger.commit(key)
		present = present && !absentAt(values[key].Version)
	}

	var err error
	local := true
	switch {
	case kind == 0:
		err = p.cache.Clear(ctx)
	case kind < 6:
		err = p.client.PublishTags(ctx, tagsOf(keys[0])...)
	case kind < 10 && present:
		err = p.cache.SetMany(ctx, values)
	case kind < 10 || kind >= 50 || !present:
		err = p.cache.Publish(ctx, keys...)
	case kind < 35:
		err = p.cache.Set(ctx, key, values[key])
	case p.viaHelper(ctx, invalidation.Message{Cache: "value", Keys: []string{strconv.FormatInt(key, 10)}}):
		local = false
	default:
		err = p.cache.Publish(ctx, key)
	}
	p.record(values, local, err)
	if local && r.IntN(4) == 0 {
		p.other(r).follow(ctx, p, values)
	}
}

func (p *process) other(r *rand.Rand) *process {
	return p.processes[(p.id+1+r.IntN(len(p.processes)-1))%len(p.processes)]
}

// follow is the next request of a user who has written on another process.
func (p *process) follow(ctx context.Context, writer *process, written map[int64]value) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	if p.client.CatchUp(ctx, writer.client.Position()) == nil {
		for key, v := range written {
			raise(&p.own[key], v.Version)
			p.readKeys(ctx, len(callNames)-1, []int64{key})
		}
	}
}

// viaHelper reports false if it did not deliver.
func (p *process) viaHelper(ctx context.Context, m invalidation.Message) bool {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	m.Prefix = prefix
	return invalidation.Publish(ctx, p.helper, m) == nil
}

func (p *process) record(values map[int64]value, local bool, err error) {
	p.writes.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, v := range values {
		if local {
			raise(&p.own[key], v.Version)
		}
		switch {
		case err == nil:
			p.ledger.recordDelivery(key, v.Version)
		case errors.Is(err, tier.ErrQueued):
			p.queued[key] = v.Version
		default:
			p.violation("process %d: a write failed: %v", p.id, err)
		}
	}
	if len(p.queued) > 0 && p.client.Stats().Queued == 0 {
		for key, version := range p.queued {
			p.ledger.recordDelivery(key, version)
		}
		clear(p.queued)
	}
}
