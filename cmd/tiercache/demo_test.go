package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func TestDemo(t *testing.T) {
	cluster := redistest.SharedCluster()
	for name, args := range map[string][]string{"embedded": nil, "cluster": {"--redis", "redis://" + cluster.Nodes[0].Addr}} {
		t.Run(name, func(t *testing.T) {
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
			assert.Len(t, figures, 8)
			assert.Equal(t, 1, figures["stampede calls"][1])
			assert.Greater(t, figures["stampede calls"][0], 10)
			assert.Zero(t, figures["rate requests"][1])
			assert.Equal(t, 2000, figures["absent calls"][0])
			assert.Less(t, figures["absent calls"][1], 100)
			assert.Equal(t, [2]int{100, 80}, figures["race the"])
		})
	}
	for _, node := range cluster.Nodes {
		assert.Empty(t, node.Admin.Keys(t.Context(), "tiercache-demo-*").Val())
	}
}
