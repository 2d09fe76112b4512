package history

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

var (
	duration = flag.Duration("duration", 0, "how long to run on each deployment, beyond one round of faults")
	seed     = flag.Uint64("seed", 1, "seed of the faults and the traffic; 0 picks one")
)

const prefix, headKey = "history", "history::head:{history}"

func TestMain(m *testing.M) { redistest.Main(m) }

// A world is one run of the checker.
type world struct {
	t         *testing.T
	redis     redistest.Deployment
	ledger    *ledger
	processes []*process

	helper redis.UniversalClient
	// A fault holds one of these to make a lull in that traffic.
	reading, writing, writingReplicated sync.RWMutex

	currentFault                      atomic.Pointer[string]
	reads, writes, faults, violations atomic.Int64
}

func (w *world) violation(format string, args ...any) {
	if w.violations.Add(1) <= 10 {
		w.t.Errorf("VIOLATION at or after %q: %s", *w.currentFault.Load(), fmt.Sprintf(format, args...))
	}
}

func TestHistory(t *testing.T) {
	*seed = cmp.Or(*seed, rand.Uint64())
	t.Run("standalone", func(t *testing.T) { t.Parallel(); check(t, redistest.Start(t), standaloneFaults) })
	t.Run("cluster", func(t *testing.T) { t.Parallel(); check(t, redistest.StartCluster(t, 1), clusterFaults) })
}

func check(t *testing.T, d redistest.Deployment, faults []fault) {
	t.Log("seed", *seed)
	w := &world{t: t, redis: d, ledger: new(ledger), helper: redistest.Connect(t, d)}
	w.currentFault.Store(new("the start"))
	for id := range 3 {
		w.processes = append(w.processes, w.newProcess(id))
	}
	random := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(stream))) }

	ctx, stop := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	for i := range 7 * len(w.processes) {
		p, r := w.processes[i%len(w.processes)], random(i+1)
		if i < len(w.processes) {
			traffic.Go(func() { p.keepWriting(ctx, r) })
		} else {
			traffic.Go(func() { p.keepReading(ctx, r) })
		}
	}
	faults = slices.Concat(commonFaults, faults)
	schedule, start := random(0), time.Now()
	w.injectFaults(schedule, faults, start.Add(*duration/3))
	heap, goroutines := usage()
	w.injectFaults(schedule, faults, start.Add(*duration))
	heapAtEnd, goroutinesAtEnd := usage()
	stop()
	traffic.Wait()

	t.Logf("%d violations in %d reads, %d writes and %d faults; heap %d then %d KiB; goroutines %d then %d",
		w.violations.Load(), w.reads.Load(), w.writes.Load(), w.faults.Load(), heap>>10, heapAtEnd>>10, goroutines, goroutinesAtEnd)
	assert.Positive(t, w.reads.Load())
	assert.Less(t, heapAtEnd, 2*heap+16<<20)
	assert.Less(t, goroutinesAtEnd, 2*goroutines)
	for _, p := range w.processes {
		p.close()
	}
}

func usage() (heap int64, goroutines int) {
	return harness.HeapInUse(), runtime.NumGoroutine()
}

// keepReading reads in bursts. Most callers give up soon, so that one slow load does
// not stop them checking the other keys.
func (p *process) keepReading(ctx context.Context, r *rand.Rand) {
	for ctx.Err() == nil {
		burst, cancel := context.WithTimeout(ctx, []time.Duration{time.Millisecond, 2 * time.Millisecond, 30 * time.Millisecond}[r.IntN(3)])
		p.reading.RLock()
		for i := 0; i < 100 && burst.Err() == nil; i++ {
			p.read(burst, r)
		}
		p.reading.RUnlock()
		cancel()
		time.Sleep(time.Millisecond)
	}
}

// keepWriting often writes a key twice, so that the second write overtakes the loads
// that the first one caused.
func (p *process) keepWriting(ctx context.Context, r *rand.Rand) {
	for ctx.Err() == nil {
		key := r.Int64N(rowCount)
		for range 1 + r.IntN(2) {
			p.writing.RLock()
			switch {
			case key >= firstReplicated:
				p.writeReplicated(ctx, r, key)
			case key >= firstMember:
				p.writeMember(ctx, r, key)
			default:
				p.write(ctx, r, key)
			}
			p.writing.RUnlock()
			time.Sleep(time.Duration(r.Int64N(int64(6 * time.Millisecond))))
		}
		time.Sleep(30 * time.Millisecond)
	}
}
