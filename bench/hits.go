package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
)

const l1Keys, l2Keys = 50_000, 20_000

// zipf returns a run of indexes below n. Its length is a power of two.
func zipf(s float64, n, length int) []int32 {
	z, indexes := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), s, 1, uint64(n-1)), make([]int32, length)
	for i := range indexes {
		indexes[i] = int32(z.Uint64())
	}
	return indexes
}

type pair struct {
	Tenant int32
	ID     int64
}

func l1Scenarios(d deployment) (scenarios []scenario) {
	sharing := []string{tiercacheShared, sturdy, otterOnly}
	copying := []string{tiercache, rueidisAside, goRedisCache, goRedisCSC}
	skewed, hot, cores := zipf(1.01, l1Keys, 1<<18), []int32{0}, runtime.GOMAXPROCS(0)
	add := func(name string, run func(*trial)) { scenarios = append(scenarios, scenario{name, run}) }

	byString := func(library string) ([]string, setup[string]) {
		return stringKeys(library, l1Keys), setup[string]{spell: asIs}
	}
	byInt := func(library string) ([]int64, setup[int64]) {
		keys, first := make([]int64, l1Keys), letter(library)
		for i := range keys {
			keys[i] = int64(i)
		}
		return keys, setup[int64]{spell: func(k int64) string { return first + strconv.FormatInt(k, 10) }}
	}
	byStruct := func(library string) ([]pair, setup[pair]) {
		keys, first := make([]pair, l1Keys), letter(library)
		for i := range keys {
			keys[i] = pair{int32(i % 7), int64(i)}
		}
		return keys, setup[pair]{spelling: true, spell: func(k pair) string {
			return first + strconv.Itoa(int(k.Tenant)) + ":" + strconv.FormatInt(k.ID, 10)
		}}
	}
	for _, load := range []struct {
		name    string
		indexes []int32
	}{{"hot", hot}, {"zipf", skewed}} {
		add("L1Hit/string/"+load.name, l1Hits(d, sharing, byString, load.indexes, cores))
		add("L1Hit/int/"+load.name, l1Hits(d, sharing, byInt, load.indexes, cores))
		add("L1Hit/struct/"+load.name, l1Hits(d, sharing, byStruct, load.indexes, cores))
	}
	add("L1Hit/string/zipf/one-core", l1Hits(d, sharing, byString, skewed, 1))
	add("L1Hit/string/zipf/copied", l1Hits(d, copying, byString, skewed, cores))
	for _, n := range []int{10, 100, 10_000} {
		add(fmt.Sprint("L1Batch/", n), func(t *trial) { l1Batches(t, d, n) })
	}
	return scenarios
}

func l1Hits[K comparable](d deployment, libraries []string, keyed func(string) ([]K, setup[K]), indexes []int32, callers int) func(*trial) {
	return func(t *trial) {
		var contenders []contender
		for _, library := range libraries {
			keys, s := keyed(library)
			s.redis, s.entries = d, 2*l1Keys
			cache := open(t, library, s)
			keys = keys[:min(len(keys), len(indexes))]
			warm(cache, keys)
			warm(cache, keys) // some keep only what they have read from Redis
			// As in a service, a key that is looked up is at hand, and is equal to the stored
			// one rather than the same.
			requests := make([]K, len(indexes))
			for n, i := range indexes {
				requests[n] = keys[i]
				if text, ok := any(&requests[n]).(*string); ok {
					*text = strings.Clone(*text)
				}
			}
			contenders = append(contenders, contender{library, func(n int) {
				if p, err := cache.get(requests[n&(len(requests)-1)]); err != nil || p.Cents == 0 {
					panic(fmt.Sprint(library, ": ", err))
				}
			}})
		}
		start := time.Now()
		t.race(callers, 1024, append(contenders, contender{"clock-read", func(int) { time.Since(start) }}))
	}
}

func l1Batches(t *trial, d deployment, size int) {
	var contenders []contender
	for _, library := range []string{tiercacheShared, sturdy} {
		keys := stringKeys(library, 20_000)
		cache := open(t, library, setup[string]{redis: d, entries: 2 * len(keys), spell: asIs})
		warm(cache, keys)
		batch := func(n int) []string { return keys[n*size%len(keys):][:size] }
		contenders = append(contenders, contender{library, func(n int) { expect(size)(cache.getMany(batch(n))) }})
		if library == tiercacheShared {
			contenders = append(contenders, contender{"get-and-insert", func(n int) {
				products := make(map[string]product, size)
				for _, key := range batch(n) {
					products[key] = got(cache.get(key))
				}
				expect(size)(len(products), nil)
			}})
		}
	}
	t.race(runtime.GOMAXPROCS(0), 1+100/size, contenders)
}

func expect(want int) func(found int, err error) {
	return func(found int, err error) {
		if must(err); found != want {
			panic(fmt.Sprint("found ", found, " of ", want))
		}
	}
}

func l2Scenarios(deployments []deployment) (scenarios []scenario) {
	add := func(name string, run func(*trial)) { scenarios = append(scenarios, scenario{name, run}) }
	for _, d := range deployments {
		for _, callers := range []int{1, 256} {
			add(fmt.Sprintf("L2Hit/%s/%d-callers", d.name, callers), func(t *trial) { l2Hits(t, d, callers, 1, 0) })
		}
		add("L2Batch100/"+d.name, func(t *trial) { l2Hits(t, d, 1, 100, 0) })
		add("L2Batch100/"+d.name+"/16-callers", func(t *trial) { l2Hits(t, d, 16, 100, 0) })
	}
	for _, callers := range []int{1, 16, 1000} {
		add(fmt.Sprintf("L2Hit/1ms-away/%d-callers", callers), func(t *trial) { l2Hits(t, deployments[0], callers, 1, time.Millisecond) })
	}
	for _, callers := range []int{1, 256} {
		add(fmt.Sprintf("ColdGet/%d-callers", callers), func(t *trial) { coldGets(t, deployments[0], callers) })
	}
	return scenarios
}

// l2Hits goes round keys of which each L1 holds a fortieth, so that nearly every
// read goes to Redis and pays for an eviction.
func l2Hits(t *trial, d deployment, callers, batch int, delay time.Duration) {
	libraries := []string{tiercache, rueidisAside, sturdy, bareRedis}
	if batch == 1 {
		libraries = append(libraries, goRedisCache, goRedisCSC)
	}
	if batch == 1 && callers == 1 && delay == 0 {
		libraries = append(libraries, handedOff)
	}
	var contenders []contender
	var loads atomic.Int64
	for _, library := range libraries {
		s, keys := setup[string]{redis: d, entries: l2Keys / 40, spell: asIs}, stringKeys(library, l2Keys)
		warm(open(t, library, s), keys)
		if s.onLoad = func(keys int) { loads.Add(int64(keys)) }; delay > 0 {
			s.proxy = faultproxy.Distant(t, delay)
		}
		cache := open(t, library, s)
		contenders = append(contenders, contender{library, func(n int) {
			if batch == 1 {
				got(cache.get(keys[n%l2Keys]))
			} else {
				expect(batch)(cache.getMany(keys[n*batch%l2Keys:][:batch]))
			}
		}})
	}
	t.race(callers, 1, contenders)
	expect(0)(int(loads.Load()), nil)
}

// coldGets compares the two libraries that make a load safe across processes.
func coldGets(t *trial, d deployment, callers int) {
	var contenders []contender
	for _, library := range []string{tiercache, rueidisAside} {
		cache, first := open(t, library, setup[string]{redis: d, entries: 10_000, spell: asIs}), letter(library)
		contenders = append(contenders, contender{library, func(n int) { got(cache.get(first + strconv.Itoa(n))) }})
	}
	t.race(callers, 1, contenders)
}
