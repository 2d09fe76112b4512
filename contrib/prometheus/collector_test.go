package tierprom_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierprom "github.com/tiercache/tiercache/contrib/prometheus"
	"github.com/tiercache/tiercache/tier"
)

func Example() {
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	prometheus.MustRegister(tierprom.NewCollector(client))
	fmt.Println(client.Close())
	// Output: <nil>
}

func newRegistry(t testing.TB) (*prometheus.Registry, *tier.Cache[int, int]) {
	registry := prometheus.NewPedanticRegistry()
	var cache *tier.Cache[int, int]
	for _, prefix := range []string{"other", "shop"} {
		client, err := tier.NewClient(tier.ClientConfig{Prefix: prefix})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		registry.MustRegister(tierprom.NewCollector(client))
		cache, err = tier.New(client, tier.Config[int, int]{
			Name: "product", TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 1, nil },
		})
		require.NoError(t, err)
	}
	return registry, cache
}

func TestCollector(t *testing.T) {
	registry, cache := newRegistry(t)
	for range 3 {
		_, err := cache.Get(t.Context(), 42)
		require.NoError(t, err)
	}
	assert.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP tiercache_l1_hits_total Keys answered from memory.
# TYPE tiercache_l1_hits_total counter
tiercache_l1_hits_total{cache="product",prefix="other"} 0
tiercache_l1_hits_total{cache="product",prefix="shop"} 2
# HELP tiercache_since_proof_seconds Time since L1 was last proven current.
# TYPE tiercache_since_proof_seconds gauge
tiercache_since_proof_seconds{prefix="other"} 0
tiercache_since_proof_seconds{prefix="shop"} 0
`), "tiercache_l1_hits_total", "tiercache_since_proof_seconds"))
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", "alerts.yml", "alerts-unpublished.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		output, err := exec.Command("promtool", args...).CombinedOutput()
		assert.NoError(t, err, "%s(`make test` installs promtool)", output)
	}
}

func TestAlertsDashboardAndManualNameRealMetrics(t *testing.T) {
	registry, _ := newRegistry(t)
	families, err := registry.Gather()
	require.NoError(t, err)
	var exported []string
	for _, family := range families {
		exported = append(exported, family.GetName())
	}
	named := func(file string) []string {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		return regexp.MustCompile(`tiercache_\w+`).FindAllString(string(text), -1)
	}
	assert.Subset(t, exported, named("alerts.yml"))
	assert.Subset(t, exported, named("alerts-unpublished.yml"))
	assert.ElementsMatch(t, exported, slices.Compact(slices.Sorted(slices.Values(named("dashboard.json")))))
	assert.ElementsMatch(t, exported, named("../../docs/monitoring.md"))
}

// BenchmarkL1Hit shows that a hit costs the same while it is being scraped.
func BenchmarkL1Hit(b *testing.B) {
	for _, scraped := range []bool{false, true} {
		b.Run(fmt.Sprint("scraped=", scraped), func(b *testing.B) {
			registry, cache := newRegistry(b)
			ctx := b.Context()
			go func() {
				for ; scraped && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					_, _ = registry.Gather()
				}
			}()
			for b.Loop() {
				_, _ = cache.Get(ctx, 42)
			}
		})
	}
}
