package history

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

// A reach is whom a fault may cut off from Redis, which allows them OutageStaleness.
type reach int

const (
	nobody reach = iota
	victim
	everybody
)

// A fault harms a process or a server, and returns what heals it, if anything.
type fault struct {
	name   string
	reach  reach
	inject func(*process, *redistest.Server) (heal func())
}

var commonFaults = []fault{
	{"subscription cut", nobody, func(p *process, _ *redistest.Server) func() {
		return p.proxy.Apply(faultproxy.Subscribers, faultproxy.Close)
	}},
	{"subscription black-holed", nobody, func(p *process, _ *redistest.Server) func() {
		return p.proxy.BlackHole(faultproxy.Subscribers)
	}},
	{"subscription stalled", nobody, func(p *process, _ *redistest.Server) func() { return p.proxy.Stall(faultproxy.Subscribers) }},
	{"subscribers dropped", nobody, command("client", "kill", "type", "pubsub")},
	{"FLUSHALL", nobody, command("flushall")},
	{"head evicted", nobody, func(p *process, _ *redistest.Server) func() {
		p.helper.Del(context.Background(), prefix+"::head:{"+prefix+"}")
		return nil
	}},
	{"full", nobody, func(_ *process, s *redistest.Server) func() {
		s.Do("config", "set", "maxmemory", 1)
		return func() { s.Do("config", "set", "maxmemory", 0) }
	}},
	{"slow replies", nobody, func(p *process, _ *redistest.Server) func() { return p.proxy.Delay(5 * time.Millisecond) }},
	{"one reply lost", victim, func(p *process, _ *redistest.Server) func() {
		p.proxy.Drop(faultproxy.ReplyTo("eval"))
		return nil
	}},
	{"connections cut", victim, func(p *process, _ *redistest.Server) func() { return p.proxy.Apply(faultproxy.All, faultproxy.Close) }},
	{"connections stalled", victim, func(p *process, _ *redistest.Server) func() { return p.proxy.Stall(faultproxy.All) }},
	{"connections black-holed", victim, func(p *process, _ *redistest.Server) func() { return p.proxy.BlackHole(faultproxy.All) }},
	{"frozen", everybody, func(_ *process, s *redistest.Server) func() { s.Freeze(); return s.Thaw }},
}

var standaloneFaults = []fault{
	{"killed", everybody, func(_ *process, s *redistest.Server) func() {
		s.Kill()
		s.ForgetSnapshot()
		return s.Restart
	}},
	// As a failover can, this undoes acknowledged invalidations. The promise is that
	// the old values are gone two seconds later.
	{"rolled back", everybody, func(p *process, s *redistest.Server) func() {
		p.helperAllowed.Lock()
		s.Save()
		return func() {
			defer p.helperAllowed.Unlock()
			defer p.lastRollback.open()()
			s.Restart()
			time.Sleep(2 * time.Second)
		}
	}},
}

var clusterFaults = []fault{
	{"slot moved", nobody, func(p *process, _ *redistest.Server) func() {
		keys := []string{prefix + "::head:{" + prefix + "}", prefix + "::tag:group0", prefix + ":value:1", prefix + ":value:2"}
		p.redis.(*redistest.Cluster).MoveSlot(keys[p.faults.Load()%4], func() { time.Sleep(50 * time.Millisecond) })
		return nil
	}},
	{"failed over", everybody, func(p *process, primary *redistest.Server) func() {
		p.redis.(*redistest.Cluster).HandOver(primary)
		return nil
	}},
}

func command(args ...any) func(*process, *redistest.Server) func() {
	return func(_ *process, s *redistest.Server) func() { s.Do(args...); return nil }
}

// injectFaults goes through the faults in shuffled rounds, until the deadline and
// for at least one round.
func (w *world) injectFaults(r *rand.Rand, faults []fault, deadline time.Time) {
	faults = slices.Clone(faults)
	for {
		r.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for _, f := range faults {
			if w.t.Failed() || time.Now().After(deadline) && w.faults.Load() >= int64(len(faults)) {
				return
			}
			w.injectOne(r, f)
		}
	}
}

func (w *world) injectOne(r *rand.Rand, f fault) {
	p, servers := w.processes[r.IntN(len(w.processes))], w.redis.Primaries()
	cutOff := map[reach][]*process{victim: {p}, everybody: w.processes}[f.reach]
	w.currentFault.Store(&f.name)
	for _, p := range cutOff {
		defer p.lastOutage.open()()
	}
	heal := f.inject(p, servers[r.IntN(len(servers))])
	if duration := time.Duration(r.Int64N(int64(outageStaleness + maxStaleness))); heal != nil {
		time.Sleep(duration)
		heal()
	} else {
		time.Sleep(duration / 4)
	}
	w.faults.Add(1)

	for healed := time.Now(); !recovered(cutOff, healed); {
		if time.Since(healed) > 20*time.Second {
			w.violation("a process has not recovered")
			return
		}
	}
}

// recovered reports whether the processes have a proof from after the healing, and
// go for a while without an error from Redis.
func recovered(processes []*process, healed time.Time) bool {
	if len(processes) == 0 {
		return true
	}
	l2Errors := func() (n uint64) {
		for _, p := range processes {
			n += p.cache.Stats().L2Errors
		}
		return n
	}
	before := l2Errors()
	time.Sleep(maxStaleness)
	return l2Errors() == before && !slices.ContainsFunc(processes, func(p *process) bool {
		s := p.client.Stats()
		return s.OpenBreakers > 0 || s.SinceProof > time.Since(healed)
	})
}
