package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tea(cents int) string { return fmt.Sprintf(`{"name":"tea","cents":%d}`, cents) }

func TestTwoInstances(t *testing.T) {
	t.Parallel()
	a, b, server, db := startPair(t)

	byHand := func(t *testing.T, statement string) {
		t.Helper()
		_, err := db.Exec(statement)
		require.NoError(t, err)
	}
	// These rows fire no trigger, so no invalidation disturbs the counting of their loads.
	byHand(t, `set local session_replication_role = replica;
		insert into products values ('shared', 1, 'tea', 100), ('batch', 1, 'tea', 100), ('batch', 2, 'tea', 200),
			('other', 3, 'tea', 300), ('south', 1, 'tea', 200), ('quiet', 1, 'tea', 100)`)
	backlog := func(t require.TestingT) (rows int) {
		require.NoError(t, db.QueryRow(`select count(*) from tiercache_outbox`).Scan(&rows))
		return rows
	}
	// write goes to a, and returns the cookies with which b must show it at once.
	write := func(t *testing.T, method, path, body string) []string {
		t.Helper()
		got, cookies := a.send(t, method, path, body)
		require.Equal(t, http.StatusNoContent, got.status)
		require.NotEmpty(t, cookies)
		return cookies
	}
	// warm returns once b serves that body from its memory.
	warm := func(t *testing.T, path, body string) {
		t.Helper()
		eventually(t, func(c *assert.CollectT) { assert.Equal(c, reply{http.StatusOK, body, "l1"}, b.get(c, path)) })
	}

	t.Run("one instance's load serves the other", func(t *testing.T) {
		const path = "/tenants/shared/products/1"
		assert.Equal(t, reply{http.StatusOK, tea(100), "loader"}, a.get(t, path))
		assert.Equal(t, reply{http.StatusOK, tea(100), "l2"}, b.get(t, path))
		warm(t, path, tea(100))
		assert.Equal(t, 1, a.metric(t, "loads_total"))
		assert.Zero(t, b.metric(t, "loads_total"))
	})

	t.Run("a batch is one load", func(t *testing.T) {
		loads := func() int { return a.metric(t, "loads_total") + b.metric(t, "loads_total") }
		before := loads()
		for _, p := range []process{a, b} {
			assert.JSONEq(t, `{"1":`+tea(100)+`,"2":`+tea(200)+`}`, p.get(t, "/tenants/batch/products?ids=1,2,3").body)
		}
		assert.Equal(t, before+1, loads())
	})

	t.Run("an insert ends a cached not-found", func(t *testing.T) {
		const path = "/tenants/insert/products/1"
		assert.Equal(t, http.StatusNotFound, b.get(t, path).status)
		loads := b.metric(t, "loads_total")
		assert.Equal(t, http.StatusNotFound, b.get(t, path).status)
		assert.Equal(t, loads, b.metric(t, "loads_total"))
		assert.Equal(t, tea(100), b.get(t, path, write(t, "PUT", path, tea(100))...).body)
	})

	t.Run("a writer reads its write on the other instance", func(t *testing.T) {
		const path = "/tenants/update/products/1"
		for cents := 1; cents <= 20; cents++ {
			assert.Equal(t, tea(cents), b.get(t, path, write(t, "PUT", path, tea(cents))...).body)
		}
		warm(t, path, tea(20))
	})

	t.Run("no-cache and a cookie that makes no sense read the database", func(t *testing.T) {
		const path = "/tenants/quiet/products/1"
		warm(t, path, tea(100))
		byHand(t, `set local session_replication_role = replica; update products set cents = 150 where tenant = 'quiet'`)
		for _, header := range []string{"Cache-Control: max-age=0, No-Cache", "Cookie: position=?"} {
			assert.Equal(t, reply{http.StatusOK, tea(150), "loader"}, b.get(t, path, header), header)
		}
		assert.Equal(t, tea(100), b.get(t, path).body, "and store nothing")
	})

	t.Run("a discount leaves other tenants cached", func(t *testing.T) {
		paths := []string{"/tenants/north/products/1", "/tenants/north/products/2"}
		for _, path := range paths {
			write(t, "PUT", path, tea(200))
			warm(t, path, tea(200))
		}
		warm(t, "/tenants/south/products/1", tea(200))
		cookies := write(t, "POST", "/tenants/north/discount", `{"percent":25}`)
		for _, path := range paths {
			assert.Equal(t, tea(150), b.get(t, path, cookies...).body)
		}
		assert.Equal(t, reply{http.StatusOK, tea(200), "l1"}, b.get(t, "/tenants/south/products/1", cookies...))
	})

	t.Run("the list and the view follow every write", func(t *testing.T) {
		const shop, path = "/tenants/view", "/tenants/view/storefront"
		front := func(title string, offers ...string) string {
			return fmt.Sprintf(`{"title":%q,"offers":[%s]}`, title, strings.Join(offers, ","))
		}
		offer := func(id, cents int) string { return fmt.Sprintf(`{"id":%d,%s`, id, tea(cents)[1:]) }
		for _, step := range []struct{ method, path, body, want string }{
			{"PUT", "/products/1", tea(400), front("view", offer(1, 400))},
			{"PUT", "/products/2", tea(200), front("view", offer(2, 200), offer(1, 400))},
			{"POST", "/discount", `{"percent":50}`, front("view", offer(2, 100), offer(1, 200))},
			{"PUT", "/storefront", `{"title":"Teas"}`, front("Teas", offer(2, 100), offer(1, 200))},
		} {
			assert.Equal(t, step.want, b.get(t, path, write(t, step.method, shop+step.path, step.body)...).body)
			eventually(t, func(c *assert.CollectT) { assert.Zero(c, backlog(c)) })
			warm(t, path, step.want)
		}

		byHand(t, `update products set cents = 50 where tenant = 'view' and id = 1`)
		warm(t, path, front("Teas", offer(1, 50), offer(2, 100)))
		warm(t, shop+"/cheapest", `[{"tenant":"view","id":1},{"tenant":"view","id":2}]`)
		byHand(t, `delete from products where tenant = 'view'`)
		warm(t, path, front("Teas"))
		byHand(t, `update storefronts set title = 'Closed'; select tiercache_publish('catalogue', 'storefront', array['view'])`)
		warm(t, path, front("Closed"))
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
			{"PUT", "x/products/1", `{"name":"\u0000","cents":1}`, "needs a name"},
			{"PUT", "x/storefront", `{}`, "needs a title"},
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
		cookies := write(t, "PUT", path, tea(150))
		assert.Equal(t, tea(150), a.get(t, path).body)
		assert.Equal(t, tea(150), b.get(t, path, cookies...).body)
		assert.Positive(t, backlog(t))
		server.Thaw()
		eventually(t, func(c *assert.CollectT) { assert.Zero(c, backlog(c)) })
		warm(t, path, tea(150))
	})
}

func TestTheCacheLayerIsAsShortAsTheReadmeSays(t *testing.T) {
	code, err := os.ReadFile("cache.go")
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(string(code), "\n"), 60)
}
