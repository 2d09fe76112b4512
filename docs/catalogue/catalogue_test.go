package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tea(cents int) string { return fmt.Sprintf(`{"name":"tea","cents":%d}`, cents) }

func TestTwoInstances(t *testing.T) {
	a, b, server := startPair(t)

	// write returns once b has heard of it, so that no late message disturbs what follows.
	write := func(t *testing.T, method, path, body string) {
		t.Helper()
		heard := b.metric(t, "invalidations_total")
		require.Equal(t, http.StatusNoContent, a.do(t, method, path, body).status)
		eventually(t, func(c *assert.CollectT) { assert.Greater(c, b.metric(c, "invalidations_total"), heard) })
	}
	// warm returns once b serves that body from its memory.
	warm := func(t *testing.T, path, body string) {
		t.Helper()
		eventually(t, func(c *assert.CollectT) { assert.Equal(c, reply{http.StatusOK, body, "l1"}, b.get(c, path)) })
	}

	t.Run("one instance's load serves the other", func(t *testing.T) {
		const path = "/tenants/shared/products/1"
		write(t, "PUT", path, tea(100))
		assert.Equal(t, reply{http.StatusOK, tea(100), "loader"}, a.get(t, path))
		assert.Equal(t, reply{http.StatusOK, tea(100), "l2"}, b.get(t, path))
		warm(t, path, tea(100))
		assert.Equal(t, 1, int(a.metric(t, "loads_total")))
		assert.Zero(t, b.metric(t, "loads_total"))
	})

	t.Run("a batch is one load", func(t *testing.T) {
		write(t, "PUT", "/tenants/batch/products/1", tea(100))
		write(t, "PUT", "/tenants/batch/products/2", tea(200))
		write(t, "PUT", "/tenants/other/products/3", tea(300))
		loads := func() int { return int(a.metric(t, "loads_total") + b.metric(t, "loads_total")) }
		before := loads()
		for _, p := range []process{a, b} {
			assert.JSONEq(t, `{"1":`+tea(100)+`,"2":`+tea(200)+`}`, p.get(t, "/tenants/batch/products?ids=1,2,3").body)
		}
		assert.Equal(t, before+1, loads())
	})

	t.Run("an insert ends a cached not-found", func(t *testing.T) {
		const path = "/tenants/insert/products/1"
		assert.Equal(t, http.StatusNotFound, b.get(t, path).status)
		loads := int(b.metric(t, "loads_total"))
		assert.Equal(t, http.StatusNotFound, b.get(t, path).status)
		assert.Equal(t, loads, int(b.metric(t, "loads_total")))
		write(t, "PUT", path, tea(100))
		assert.Equal(t, tea(100), b.get(t, path).body)
	})

	t.Run("an update reaches the other instance", func(t *testing.T) {
		const path = "/tenants/update/products/1"
		write(t, "PUT", path, tea(100))
		warm(t, path, tea(100))
		write(t, "PUT", path, tea(150))
		assert.Equal(t, tea(150), b.get(t, path).body)
	})

	t.Run("a discount leaves other tenants cached", func(t *testing.T) {
		paths := []string{"/tenants/north/products/1", "/tenants/north/products/2", "/tenants/south/products/1"}
		for _, path := range paths {
			write(t, "PUT", path, tea(200))
			warm(t, path, tea(200))
		}
		write(t, "POST", "/tenants/north/discount", `{"percent":25}`)
		assert.Equal(t, tea(150), b.get(t, paths[0]).body)
		assert.Equal(t, tea(150), b.get(t, paths[1]).body)
		assert.Equal(t, reply{http.StatusOK, tea(200), "l1"}, b.get(t, paths[2]))
	})

	t.Run("bad input", func(t *testing.T) {
		for _, c := range []struct{ method, path, body, want string }{
			{"GET", "No!/products/1", "", "tenant must match"},
			{"GET", "x/products/one", "", "not a positive integer"},
			{"GET", "x/products", "", "not a positive integer"},
			{"GET", "x/products?ids=1" + strings.Repeat(",1", maxBatch), "", "at most 100 ids"},
			{"PUT", "x/products/0", tea(1), "not a positive integer"},
			{"PUT", "x/products/1", tea(1) + "}", "must be JSON"},
			{"PUT", "x/products/1", tea(1) + strings.Repeat(" ", maxBody), "too large"},
			{"PUT", "x/products/1", `{"cents":1}`, "needs a name"},
			{"PUT", "x/products/1", tea(0), "cents from 1"},
			{"PUT", "x/products/1", tea(maxCents + 1), "cents from 1"},
			{"POST", "x/discount", `{}`, "from 1 to 99"},
			{"POST", "x/discount", `{"percent":100}`, "from 1 to 99"},
		} {
			got := a.do(t, c.method, "/tenants/"+c.path, c.body)
			assert.Equal(t, http.StatusBadRequest, got.status, c.path)
			assert.Contains(t, got.body, c.want)
		}
	})

	t.Run("a write stands while Redis hangs", func(t *testing.T) {
		const path = "/tenants/outage/products/1"
		write(t, "PUT", path, tea(100))
		warm(t, path, tea(100))
		server.Freeze()
		assert.Equal(t, http.StatusAccepted, a.do(t, "PUT", path, tea(150)).status)
		assert.Equal(t, tea(150), a.get(t, path).body)
		assert.Positive(t, a.metric(t, "queued_invalidations"))
		server.Thaw()
		eventually(t, func(c *assert.CollectT) { assert.Zero(c, a.metric(c, "queued_invalidations")) })
		warm(t, path, tea(150))
	})
}
