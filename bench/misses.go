package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

const l2Keys = 4000

func l2Scenarios(deployments []deployment) (scenarios []scenario) {
	add := func(name string, run func(*trial)) { scenarios = append(scenarios, scenario{name, run}) }
	single := deployments[0]
	for _, d := range deployments {
		add("L2Hit/"+d.name+"/1-caller", func(t *trial) { l2Hits(t, d, 1, 1, nil) })
		add("L2Hit/"+d.name+"/256-callers", func(t *trial) { l2Hits(t, d, 256, 1, nil) })
		add("L2Batch100/"+d.name, func(t *trial) { l2Hits(t, d, 1, 100, nil) })
		add("RoundTrips/"+d.name, func(t *trial) { roundTrips(t, d) })
	}
	add("L2Hit/0.5ms-away/256-callers", func(t *trial) { l2Hits(t, single, 256, 1, newLink(t, far)) })
	add("ColdGet/0.5ms-away/1-caller", func(t *trial) { coldGets(t, single, 1, newLink(t, far)) })
	add("ColdGet/0.5ms-away/256-callers", func(t *trial) { coldGets(t, single, 256, newLink(t, far)) })
	add("ColdGet/loopback/1-caller", func(t *trial) { coldGets(t, single, 1, nil) })
	add("Distance/0.5ms-away", func(t *trial) {
		s := setup[string, product]{redis: single, link: newLink(t, far)}
		rdb := s.connect(t)
		t.race(1, 1, []contender{{"floor-PING", func(ctx context.Context, _ int) { must(rdb.Ping(ctx).Err()) }}})
	})
	return scenarios
}

// l2Hits goes round keys of which each L1 holds about a fortieth, so that nearly every
// read goes to Redis and pays for an eviction.
func l2Hits(t *trial, d deployment, callers, batch int, l *link) {
	libraries := []string{tiercache, rueidisAside, sturdy, bareRedis}
	if batch == 1 {
		libraries = append(libraries, autopipelined, goRedisCache, goRedisCSC)
	}
	if batch == 1 && callers == 1 {
		libraries = append(libraries, handedOff)
	}
	if batch == 1 && callers > 1 {
		libraries = append(libraries, bareTiers)
	}
	var contenders []contender
	var loads atomic.Int64
	for _, library := range libraries {
		s, keys := products(d, l2Keys/40), stringKeys(library, l2Keys)
		warm(open(t, library, s), keys)
		s.link, s.onLoad = l, func(keys int) { loads.Add(int64(keys)) }
		cache := open(t, library, s)
		contenders = append(contenders, contender{library, func(ctx context.Context, n int) {
			if batch == 1 {
				got(cache.get(ctx, keys[n%l2Keys]))
			} else {
				expect(batch)(cache.getMany(ctx, keys[n*batch%l2Keys:][:batch]))
			}
		}})
	}
	t.race(callers, 1, contenders)
	expectThat(loads.Load() == 0, fmt.Sprint(loads.Load(), " reads went to the source"))
}

// coldGets compares the two libraries that make a load safe across processes.
func coldGets(t *trial, d deployment, callers int, l *link) {
	var contenders []contender
	for _, library := range []string{tiercache, rueidisAside} {
		s := products(d, 10_000)
		s.link = l
		cache, first := open(t, library, s), letter(library)
		contenders = append(contenders, contender{library, func(ctx context.Context, n int) { got(cache.get(ctx, first+strconv.Itoa(n))) }})
	}
	t.race(callers, 1, contenders)
}

// tripTime is so long that the work of a call hardly counts beside its round trips.
const tripTime = 5 * time.Millisecond

// countTrips reports how many round trips the median call waits for, over a link of
// tripTime. prepare, which may be nil, is not timed.
func (t *trial) countTrips(library, unit string, prepare, call func(n int)) {
	trips := make([]float64, 4**rounds+1)
	for n := range trips {
		if prepare != nil {
			prepare(n)
		}
		start := time.Now()
		call(n)
		trips[n] = float64(time.Since(start)) / float64(tripTime)
	}
	t.report(library, percentile(trips, 0.5), unit)
}

func roundTrips(t *trial, d deployment) {
	s := products(d, 10_000)
	s.link = newLink(t, tripTime)
	for _, library := range []string{tiercache, rueidisAside} {
		cache, keys := open(t, library, s), stringKeys(library, 10_000)
		warm(cache, keys[9000:9100]) // which opens its connections
		get := func(n int) { got(cache.get(ctx, keys[n])) }
		publish := func(n int) { must(cache.invalidate(ctx, keys[n])) }
		t.countTrips(library, "trips/cold-Get", nil, get)
		t.countTrips(library, "trips/Publish", nil, publish)
		t.countTrips(library, "trips/Get-after-Publish", func(n int) { get(n); publish(n); time.Sleep(tripTime) }, get)
		if library == tiercache {
			t.countTrips(library, "trips/cold-GetMany", nil, func(n int) { expect(10)(cache.getMany(ctx, keys[1000+10*n:][:10])) })
			t.countTrips(library, "trips/Set", nil, func(n int) { must(cache.set(ctx, keys[n], newProduct(keys[n]))) })
		}
	}
}
