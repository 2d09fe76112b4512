package tierpg_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// Each benchmark is one experiment of a fixed size: run them with -benchtime 1x.

func benchRig(b *testing.B, products int) *rig {
	r := rigOn(b, pgtest.Start(b, "fsync=on"), redistest.Start(b))
	r.stock(products)
	r.exec(`vacuum analyze products`)
	return r
}

// BenchmarkUpdateByHand times an UPDATE from its start until three Clients return the new value.
func BenchmarkUpdateByHand(b *testing.B) {
	const updates, apart = 1000, 7 * time.Millisecond
	r := benchRig(b, updates)
	r.db.SetMaxOpenConns(16)
	r.db.SetMaxIdleConns(16)
	r.watch()
	caches := r.warm(3)
	for id := 1; id <= updates; id++ {
		for _, prices := range caches {
			awaitValue(r, prices, id, 100)
		}
	}
	r.relay(r.db, r.client())

	took := make([]time.Duration, updates)
	harness.Together(updates, func(i int) {
		time.Sleep(time.Duration(i) * apart)
		start := time.Now()
		_, err := r.db.Exec(`update products set cents = 200 where id = $1`, i+1)
		assert.NoError(b, err)
		for _, prices := range caches {
			for must(prices.Get(ctx, i+1)) != 200 && time.Since(start) < patience {
				time.Sleep(time.Millisecond)
			}
		}
		took[i] = time.Since(start)
	})
	slices.Sort(took)
	b.ReportMetric(took[updates/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[updates*99/100].Seconds()*1000, "p99-ms")
}

// peak samples a figure while work runs.
func peak(figure func() float64, work func()) (highest float64, took time.Duration) {
	done, result := make(chan struct{}), make(chan float64)
	go func() {
		var highest float64
		for {
			select {
			case <-time.After(20 * time.Millisecond):
				highest = max(highest, figure())
			case <-done:
				result <- highest
				return
			}
		}
	}()
	start := time.Now()
	work()
	took = time.Since(start)
	close(done)
	return <-result, took
}

func number(pattern string, text []byte) float64 {
	return must(strconv.ParseFloat(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]), 64))
}

// BenchmarkMillionRows changes them in one statement, and relays them to a second Client.
// It reads the memory of PostgreSQL's process from /proc.
func BenchmarkMillionRows(b *testing.B) {
	const products = 1_000_000
	r := benchRig(b, products)
	r.db.SetMaxOpenConns(1)
	r.watch()
	status := fmt.Sprintf("/proc/%d/status", scalar[int](r, `select pg_backend_pid()`))
	private, took := peak(
		func() float64 { return number(`RssAnon:\s+(\d+)`, must(os.ReadFile(status))) / 1024 },
		func() { r.exec(`update products set cents = 200`) })
	b.ReportMetric(took.Seconds(), "update-s")
	b.ReportMetric(private, "postgres-MiB")

	subscriber := r.client()
	newCache(r, subscriber, tier.Config[int, int]{Name: "product"})
	heap, took := peak(func() float64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc) / (1 << 20)
	}, func() {
		r.relay(r.open("pgx", r.url), r.client())
		r.awaitDrained()
	})
	r.await("every key", func() bool { return subscriber.Stats().Invalidations >= products })
	b.ReportMetric(products/took.Seconds(), "keys/s")
	b.ReportMetric(heap, "heap-MiB")
}

// BenchmarkPgbench times statements on one connection, with no relay running. The
// variants take turns in one run, so that the disk's moods affect them alike.
func BenchmarkPgbench(b *testing.B) {
	const update = "update products set cents = cents + 1 where id = :id;\n"
	r := benchRig(b, 100_000)
	r.exec(`create table watched (like products including all); insert into watched table products`)
	r.exec(`select tiercache_watch('watched', 'shop', 'product', 'id')`)
	save := strings.Replace(tierpg.SaveSQL, "$1", ":pending", 1)
	scripts := [][2]string{
		{"update", update},
		{"watched", strings.Replace(update, "products", "watched", 1)},
		{"transaction", "begin;\n" + update + "commit;"},
		{"saved", "begin;\n" + update + save + ";\ncommit;"},
		{"look", strings.NewReplacer("$1", "'idle'", "$2", "false").Replace(tierpg.LookSQL)},
	}
	args := []string{"--no-vacuum", "--protocol=prepared", "--time=6", `--define=pending=[{"prefix":"shop","cache":"product","names":["42"]}]`}
	for _, script := range scripts {
		file := filepath.Join(b.TempDir(), script[0])
		require.NoError(b, os.WriteFile(file, []byte("\\set id random(1, 100000)\n"+script[1]), 0o600))
		args = append(args, "--file="+file)
	}
	report, err := exec.Command(pgtest.Program("pgbench"), append(args, r.url)...).CombinedOutput()
	require.NoError(b, err, "%s", report)
	for _, script := range scripts {
		b.ReportMetric(1000*number(`(?s)/`+script[0]+`\n.*?latency average = ([\d.]+)`, report), script[0]+"-µs")
	}
}
