package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const contrib = "../../contrib/prometheus"

func TestDashboardQueriesHaveData(t *testing.T) {
	t.Parallel()
	queries := dashboardQueries(t)
	a, b, _, _ := startPair(t)
	prom := startPrometheus(t, a, b)

	const path = "/tenants/north/products/1"
	eventually(t, func(c *assert.CollectT) {
		// Each round has a load and hits in both tiers of every cache, or the ratios would be 0/0.
		a.do(c, "PUT", path, tea(100))
		for _, path := range []string{path, "/tenants/north/cheapest", "/tenants/north/storefront"} {
			for _, p := range []process{a, b, a, b} {
				p.get(c, path)
			}
		}
		require.Equal(c, []string{"1", "1"}, query(c, prom, "up"))
		for _, expr := range queries {
			values := query(c, prom, expr)
			require.NotEmpty(c, values, expr)
			require.NotContains(c, values, "NaN", expr)
		}
		assert.NotEmpty(c, query(c, prom, "cache:tiercache:hit_ratio > 0"), "the rules are evaluated")
	})
}

// dashboardQueries returns every panel's queries, with Grafana's variables filled in.
func dashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile(filepath.Join(contrib, "dashboard.json"))
	require.NoError(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	variables := strings.NewReplacer("$prefix", ".*", "$cache", ".*", "$__rate_interval", "5s")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	require.NotEmpty(t, queries)
	require.Len(t, queries, strings.Count(string(text), `"expr"`), "a query is outside the top-level panels")
	return queries
}

func startPrometheus(t *testing.T, a, b process) process {
	binary, err := exec.LookPath("prometheus")
	require.NoError(t, err, "`make test` installs it")
	rules, err := filepath.Abs(filepath.Join(contrib, "alerts.yml"))
	require.NoError(t, err)
	dir, addr := t.TempDir(), freeAddress(t)
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 200ms, evaluation_interval: 200ms}
rule_files: [%q]
scrape_configs: [{job_name: catalogue, static_configs: [{targets: [%q, %q]}]}]
`, rules, a, b), 0o600))
	cmd := exec.Command(binary, "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"),
		"--web.listen-address", addr, "--log.level", "warn")
	return start(t, cmd, addr, "/-/ready")
}

// query returns the present value of each series that expr yields.
func query(t require.TestingT, prom process, expr string) (values []string) {
	got := prom.get(t, "/api/v1/query?query="+url.QueryEscape(expr))
	require.Equal(t, http.StatusOK, got.status, "%s: %s", expr, got.body)
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	require.NoError(t, json.Unmarshal([]byte(got.body), &answer))
	for _, series := range answer.Data.Result {
		values = append(values, fmt.Sprint(series.Value[1]))
	}
	return values
}
