package history

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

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
	{"subscription cut, and the log evicted", nobody, func(p *process, _ *redistest.Server) func() {
		// A process cannot allow for a replica's lag after a change that is lost in a hole.
		p.writingReplicated.Lock()
		time.Sleep(sourceLag)
		heal := p.proxy.Apply(faultproxy.Subscribers, faultproxy.Close)
		for end := time.Now().Add(outageStaleness); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			p.helper.Del(context.Background(), headKey+":log")
		}
		return func() { heal(); p.writingReplicated.Unlock() }
	}},
	{"subscribers dropped", nobody, command("client", "kill", "type", "pubsub")},
	{"FLUSHALL", nobody, command("flushall")},
	{"head evicted", nobody, func(p *process, _ *redistest.Server) func() {
		p.helper.Del(context.Background(), headKey)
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
		// The outage rule goes on when Redis comes back empty.
		outageEnds := time.After(outageStaleness)
		return func() { s.Restart(); <-outageEnds }
	}},
	{"rolled back", everybody, func(p *process, s *redistest.Server) func() {
		s.Save()
		return func() { p.loseWrites(s.Restart) }
	}},
	// Then no read replaces an old value in L2 before the process that starts afterwards sees it.
	{"rolled back while nobody reads", everybody, func(p *process, s *redistest.Server) func() {
		s.Save()
		return func() {
			p.reading.Lock()
			defer p.reading.Unlock()
			p.loseWrites(s.Restart)
		}
	}},
}

var clusterFaults = []fault{
	{"slot moved", nobody, func(p *process, _ *redistest.Server) func() {
		keys := []string{headKey, prefix + "::tag:group0", prefix + ":value:1", prefix + ":value:2"}
		p.redis.(*redistest.Cluster).MoveSlot(keys[p.faults.Load()%4], func() { time.Sleep(50 * time.Millisecond) })
		return nil
	}},
	{"handed over", everybody, func(p *process, primary *redistest.Server) func() {
		p.redis.(*redistest.Cluster).HandOver(primary)
		return nil
	}},
	{"failed over", everybody, failOver},
	{"the head's shard failed over", everybody, func(p *process, _ *redistest.Server) func() {
		return failOver(p, p.redis.(*redistest.Cluster).Owner(headKey))
	}},
}

// failOver promotes a replica that has missed every write since the fault began.
func failOver(p *process, primary *redistest.Server) func() {
	nodes := p.redis.(*redistest.Cluster).Nodes
	replica := nodes[(slices.Index(nodes, primary)+len(nodes)/2)%len(nodes)]
	primary.StallReplication(replica)
	return func() {
		p.loseWrites(func() {
			replica.Do("cluster", "failover", "takeover")
			replica.Do("config", "set", "masterauth", "")
			replica.Do("config", "set", "masteruser", "")
			// Redis 7.0 undoes a failover that comes soon after another, so either may end as the replica.
			require.Eventually(p.t, func() bool {
				return primary.Info("master_link_status") == "up" || replica.Info("master_link_status") == "up"
			}, time.Minute, 10*time.Millisecond)
		})
	}
}

// loseWrites runs a crash that undoes acknowledged invalidations. The promise is to the
// Clients that have heard them, so all are made to, and to one that starts afterwards. No
// write hides an old value until that one has read everything.
func (w *world) loseWrites(crash func()) {
	w.writing.Lock()
	defer w.writing.Unlock()
	catchUp := func() {
		for _, p := range w.processes {
			require.Eventually(w.t, func() bool { return p.client.CatchUp(context.Background(), "") == nil }, time.Minute, time.Millisecond)
		}
	}
	catchUp()
	crash()
	catchUp()
	time.Sleep(2 * maxStaleness) // in which the log is made whole

	newcomer := w.newProcess(0)
	require.Eventually(w.t, func() bool { return newcomer.client.CatchUp(context.Background(), "") == nil }, time.Minute, time.Millisecond)
	newcomer.id = len(w.processes)
	newcomer.readAll()
	newcomer.close()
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
