package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/memredis"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

// demoFigures returns cache-aside's and tiercache's, by scenario and the label's first word.
func demoFigures(t *testing.T, args ...string) map[string][2]int {
	stdout, stderr, exitCode := execute(t, "", append([]string{"demo", "--json"}, args...)...)
	require.Zero(t, exitCode, stderr)
	var rows []demoRow
	require.NoError(t, json.Unmarshal([]byte(stdout), &rows))
	figures := map[string][2]int{}
	for _, r := range rows {
		plain, _ := strconv.Atoi(r.Plain)
		tiered, _ := strconv.Atoi(r.Tiercache)
		figures[fmt.Sprint(r.Scenario, " ", strings.Fields(r.Figure)[0])] = [2]int{plain, tiered}
	}
	t.Log(figures)
	assert.Equal(t, 1, figures["stampede calls"][1])
	assert.Greater(t, figures["stampede calls"][0], 10)
	assert.Equal(t, 2000, figures["absent calls"][0])
	assert.Less(t, figures["absent calls"][1], 100)
	assert.Equal(t, [2]int{100, 80}, figures["race the"])
	assert.Equal(t, 200, figures["gathering calls"][0])
	assert.Less(t, figures["gathering calls"][1], 100)
	assert.Equal(t, [2]int{300, 240}, figures["view the"])
	return figures
}

func TestDemo(t *testing.T) {
	figures := demoFigures(t)
	assert.Len(t, figures, 12)
	assert.Zero(t, figures["rate requests"][1])
}

// Which requests meet their deadline depends on the CPU, except in virtual time.
func TestTheDemosOverload(t *testing.T) {
	only(t, "overload")
	synctest.Test(t, func(t *testing.T) {
		var out output
		in := &invocation{stdout: &out, stderr: &out}
		require.NoError(t, runDemo(t.Context(), in, redistest.Connect(t, memredis.Start(t)), "p"))
		var plain, tiered int
		_, figures, _ := strings.Cut(out.String(), "answered in time")
		_, err := fmt.Sscan(figures, &plain, &tiered)
		require.NoError(t, err, out.String())
		assert.Greater(t, tiered, plain*3/2)
		time.Sleep(time.Second) // for the last queries
	})
}

func TestDemoOnACluster(t *testing.T) {
	only(t, "stampede", "absent", "race", "gathering", "view")
	cluster := redistest.SharedCluster()
	demoFigures(t, "--redis", "redis://"+cluster.Nodes[0].Addr)
	for _, node := range cluster.Nodes {
		assert.Empty(t, node.Admin.Keys(t.Context(), "tiercache-demo-*").Val())
	}
}

func only(t *testing.T, names ...string) {
	all := scenarios
	t.Cleanup(func() { scenarios = all })
	scenarios = slices.DeleteFunc(slices.Clone(all), func(s scenario) bool { return !slices.Contains(names, s.name) })
}
