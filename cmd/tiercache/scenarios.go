package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// A scenario runs once on each kind of fleet, and reports what it measured.
type scenario struct {
	name, title string
	run         func(stage) []figure
}

var scenarios = []scenario{
	{"stampede", "Stampede: 5,000 callers at once on one expired key, with a 100 ms source", stampede},
	{"rate", "Rate limit: 10,000 requests in 2 s for an exchange rate, from a source that takes 100 a second", exchangeRate},
	{"avalanche", "Avalanche: 200 keys written together and read steadily, with a TTL of 3 s", avalanche},
	{"absent", "Absent ids: 2,000 lookups of 20 ids that do not exist", absentIDs},
	{"race", "Race: the price goes from 100 to 80 while a slow load holds the old one", racingUpdate},
	{"overload", "Overload: 1,000 misses a second with 500 ms deadlines, on a source that answers 320", overload},
	{"gathering", "Gathering: one page asks for 200 rows, each with a Get of its own", gathering},
	{"view", "View: a basket of three is cached, and only its price is invalidated, from 100 to 80", basket},
}

// A journal notes when the source was called.
type journal struct {
	mu    sync.Mutex
	times []time.Time
}

// add returns the number of calls within the last span, this one included.
func (j *journal) add(span time.Duration) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.times = append(j.times, time.Now())
	first, _ := slices.BinarySearchFunc(j.times, time.Now().Add(-span), time.Time.Compare)
	return len(j.times) - first
}

func raise(most *atomic.Int64, to int64) {
	for old := most.Load(); old < to && !most.CompareAndSwap(old, to); {
		old = most.Load()
	}
}

func count(label string, n *atomic.Int64) figure {
	return figure{label, strconv.FormatInt(n.Load(), 10)}
}

func stampede(s stage) []figure {
	const ttl = 500 * time.Millisecond
	var calls, slowest atomic.Int64
	f := s.newFleet(config{TTL: ttl, Load: func(context.Context, string) (int, error) {
		calls.Add(1)
		time.Sleep(100 * time.Millisecond)
		return 1, nil
	}})
	s.check(f.get(s.ctx, 0, "hot"))
	time.Sleep(ttl + 50*time.Millisecond)
	calls.Store(0)
	s.spread(5000, 0, func(i int) {
		start := time.Now()
		s.check(f.get(s.ctx, i, "hot"))
		raise(&slowest, time.Since(start).Milliseconds())
	})
	return []figure{count("calls to the source", &calls), count("slowest caller, in ms", &slowest)}
}

func exchangeRate(s stage) []figure {
	errRefused := errors.New("too many requests")
	var calls, failed atomic.Int64
	var recent journal
	f := s.newFleet(config{TTL: time.Second, Load: func(context.Context, string) (int, error) {
		calls.Add(1)
		lastSecond := recent.add(time.Second)
		if lastSecond > 100 {
			return 0, errRefused
		}
		time.Sleep(50 * time.Millisecond)
		return 108, nil
	}})
	s.spread(10_000, 2*time.Second, func(i int) {
		if rate, err := f.get(s.ctx, i, "EUR-USD"); errors.Is(err, errRefused) {
			failed.Add(1)
		} else {
			s.check(rate, err)
		}
	})
	return []figure{count("calls to the source", &calls), count("requests that failed", &failed)}
}

func avalanche(s stage) []figure {
	const keys, ttl, loadTime = 200, 3 * time.Second, 40 * time.Millisecond
	var peak, waited atomic.Int64
	var recent journal
	var warm atomic.Bool
	f := s.newFleet(config{TTL: ttl, Load: func(context.Context, string) (int, error) {
		if warm.Load() {
			raise(&peak, int64(recent.add(50*time.Millisecond)))
			time.Sleep(loadTime)
		}
		return 1, nil
	}})
	s.spread(keys, 0, func(i int) { s.check(f.get(s.ctx, i, strconv.Itoa(i))) })
	warm.Store(true)
	time.Sleep(ttl - time.Second)
	s.spread(30*keys, 1500*time.Millisecond, func(i int) {
		start := time.Now()
		s.check(f.get(s.ctx, i, strconv.Itoa(i%keys)))
		if time.Since(start) >= loadTime {
			waited.Add(1)
		}
	})
	return []figure{count("most calls to the source in 50 ms", &peak), count("reads that waited for the source", &waited)}
}

func absentIDs(s stage) []figure {
	var calls atomic.Int64
	f := s.newFleet(config{TTL: time.Minute, Load: func(context.Context, string) (int, error) {
		calls.Add(1)
		return 0, tier.ErrNotFound
	}})
	s.spread(2000, 300*time.Millisecond, func(i int) {
		if value, err := f.get(s.ctx, i/20, strconv.Itoa(i%20)); !errors.Is(err, tier.ErrNotFound) {
			s.check(value, err)
		}
	})
	return []figure{count("calls to the source", &calls)}
}

func racingUpdate(s stage) []figure {
	var price atomic.Int64
	price.Store(100)
	var f fleet
	f = s.newFleet(config{TTL: time.Minute, Load: func(ctx context.Context, key string) (int, error) {
		read := price.Swap(80)
		if read == 100 { // the update commits, and is announced, before this load returns
			return int(read), f.invalidate(ctx, key)
		}
		return int(read), nil
	}})
	s.check(f.get(s.ctx, 1, "price"))
	return []figure{{"the price that the next reader gets", fmt.Sprint(s.check(f.get(s.ctx, 2, "price")))}}
}

func overload(s stage) []figure {
	const connections, queryTime, deadline = 32, 100 * time.Millisecond, 500 * time.Millisecond
	var queries, served atomic.Int64
	pool := make(chan struct{}, connections)
	f := s.newFleet(config{TTL: time.Minute, MaxLoads: connections / instances, Load: func(ctx context.Context, _ string) (int, error) {
		select {
		case pool <- struct{}{}:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		queries.Add(1)
		time.Sleep(queryTime)
		<-pool
		return 1, nil
	}})
	s.spread(1200, 1200*time.Millisecond, func(i int) {
		ctx, cancel := context.WithTimeout(s.ctx, deadline)
		defer cancel()
		value, err := f.get(ctx, i, strconv.Itoa(i))
		if ctx.Err() == nil {
			served.Add(int64(s.check(value, err)))
		}
	})
	return []figure{count("calls to the source", &queries), count("requests answered in time", &served)}
}

func gathering(s stage) []figure {
	var queries atomic.Int64
	query := func() {
		queries.Add(1)
		time.Sleep(20 * time.Millisecond)
	}
	f := s.newFleet(config{
		TTL:  time.Minute,
		Load: func(context.Context, string) (int, error) { query(); return 1, nil },
		LoadMany: func(_ context.Context, keys []string) (map[string]int, error) {
			query()
			rows := map[string]int{}
			for _, key := range keys {
				rows[key] = 1
			}
			return rows, nil
		},
	})
	s.spread(200, 0, func(i int) { s.check(f.get(s.ctx, 0, strconv.Itoa(i))) })
	return []figure{count("calls to the source", &queries)}
}

func basket(s stage) []figure {
	var price, instance atomic.Int64
	price.Store(100)
	var f fleet
	f = s.newFleet(config{TTL: time.Minute, Load: func(ctx context.Context, key string) (int, error) {
		if key == "price" {
			return int(price.Load()), nil
		}
		each, err := f.get(ctx, int(instance.Load()), "price")
		return 3 * each, err
	}})
	s.check(f.get(s.ctx, 0, "basket"))
	price.Store(80)
	s.check(0, f.invalidate(s.ctx, "price"))
	instance.Store(1)
	return []figure{{"the total that the next reader gets", fmt.Sprint(s.check(f.get(s.ctx, 1, "basket")))}}
}
