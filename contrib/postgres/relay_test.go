package tierpg_test

import (
	"context"
	"database/sql"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/internal/testkit/faultproxy"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// warm returns the caches of several Clients, each of which has read product 1.
func (r *rig) warm(clients int) (caches []*tier.Cache[int, int]) {
	for range clients {
		prices := r.prices(r.client())
		awaitValue(r, prices, 1, 100)
		caches = append(caches, prices)
	}
	return caches
}

func TestAnUpdateByHandReachesEveryClient(t *testing.T) {
	r := newRig(t)
	r.stock(1)
	r.watch()
	caches := r.warm(3)
	r.db.SetMaxOpenConns(1) // the relay must not need two at once
	r.relay(r.db, r.client())
	r.exec(`update products set cents = 200`)
	for _, prices := range caches {
		awaitValue(r, prices, 1, 200)
	}
}

func TestSeveralRelaysShareTheWork(t *testing.T) {
	const writers, each = 4, 300
	r := newRig(t)
	r.watch()
	announced := r.relaying()
	r.relay(r.db, r.client())
	r.relay(r.db, r.client())
	harness.Together(writers, func(w int) {
		for i := range each {
			_, err := r.db.Exec(`insert into products values ($1)`, w*each+i)
			assert.NoError(t, err)
		}
	})
	assert.Len(t, announced(), writers*each)
}

func TestAnOpenTransactionDelaysOnlyItsOwnRows(t *testing.T) {
	r := newRig(t)
	r.watch()
	announced := r.relaying()
	open := r.begin(`insert into products values (1)`)
	r.exec(`insert into products values (2)`)
	assert.Equal(t, []string{"product/2"}, announced())
	require.NoError(t, open.Commit())
	assert.Equal(t, []string{"product/1"}, announced(), "its row has the lower id")
}

func TestOtherPrefixesAndBadRowsBlockNothing(t *testing.T) {
	r := newRig(t)
	r.exec(`select tiercache_publish('other', 'product', array[n::text]) from generate_series(1, 600) as n`)
	r.exec(`select tiercache_enqueue($1, 'a:b', '{1}'), tiercache_enqueue($1, '', null), tiercache_publish($1, 'product', '{ours}')`, r.prefix)
	assert.Equal(t, []string{"product/ours"}, r.relaying()())

	// The manual's query shows what is left for the other prefix's relay.
	page, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	r.exec(`update tiercache_outbox set created_at = created_at - interval '1 hour' where names = '{7}'`)
	var prefix string
	var rows int
	var seconds float64
	require.NoError(t, r.db.QueryRow(regexp.MustCompile(`select prefix, count[^;]*`).FindString(string(page))).Scan(&prefix, &rows, &seconds))
	assert.Equal(t, "other", prefix)
	assert.Equal(t, 600, rows)
	assert.InDelta(t, 3900, seconds, 300)
}

func TestRowsOutlastRedisAndTheRelaysClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := rigOn(t, sharedPostgres(), server)
	r.stock(1)
	r.watch()
	prices := r.prices(r.client())
	r.await("the old value to be stored", func() bool {
		return prices.Set(ctx, 1, 100) == nil && server.Admin.Exists(ctx, r.prefix+":product:1").Val() == 1
	})
	server.Save()
	first := r.client()
	server.Kill()

	r.exec(`update products set cents = 200`)
	ended := make(chan error)
	go func() { ended <- tierpg.Relay(ctx, r.db, first) }()
	r.await("an attempt", func() bool { return first.Stats().Queued > 0 })
	assert.Error(t, first.Close(), "its queue is lost")
	assert.ErrorIs(t, receive(r, ended), tier.ErrClosed)
	require.Equal(t, 1, r.backlog())

	second := r.client()
	r.relay(r.db, second)
	r.await("an attempt", func() bool { return second.Stats().Queued > 0 })
	server.Restart() // with the old value
	r.awaitDrained()
	awaitValue(r, r.prices(r.client()), 1, 200)
}

func TestTheRelayOutlastsACrashOfPostgreSQL(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	r := rigOn(t, postgres, redistest.SharedServer())
	r.db.SetMaxIdleConns(0)
	r.watch()
	announced := r.listen()
	proxy := faultproxy.New(t)
	r.relay(r.open("pgx", r.url), r.client(proxy.Route))

	held, release := proxy.Hold(faultproxy.Request(":product:1"))
	r.stock(1)
	receive(r, held)
	postgres.Restart() // in the middle of a batch
	release()
	r.exec(`insert into products values (2)`)
	assert.ElementsMatch(t, []string{"product/1", "product/2"}, announced())
}

func TestKeysThatRedisRefusesDoNotHoldUpTheRest(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := rigOn(t, sharedPostgres(), server)
	server.Do("acl", "setuser", "default", "resetkeys", "~*::*", "~*:product:*") // as if one shard were down
	r.exec(`select tiercache_publish($1, 'refused', array[n::text]) from generate_series(1, 500) as n`, r.prefix)
	r.exec(`select tiercache_publish($1, 'product', '{1}')`, r.prefix)
	announced := r.relaying()
	r.await("the row behind a full batch", func() bool { return r.backlog() == 500 })
	server.Do("acl", "setuser", "default", "allkeys")
	assert.Len(t, announced(), 501)
}

func TestABulkChangeIsSplitAndDelaysNoOther(t *testing.T) {
	const products = 30_001
	r := newRig(t)
	r.watch()
	r.stock(products)
	assert.Equal(t, 1000, scalar[int](r, `select max(cardinality(names)) from tiercache_outbox`))
	r.exec(`delete from tiercache_outbox`)
	r.exec(`select tiercache_publish($1, 'product', array_agg(id::text)) from products`, r.prefix)
	assert.Equal(t, 1000, scalar[int](r, `select max(cardinality(names)) from tiercache_outbox`))

	// A lock on one row stalls no relay, so a slow trigger stands in for a slow batch.
	r.exec(`create table gate ();
		create function wait() returns trigger language plpgsql as 'begin lock gate; return old; end';
		create trigger wait before delete on tiercache_outbox for each row when (old.bulk) execute function wait()`)
	gate := r.begin(`lock gate`)
	announced := r.relaying()
	r.exec(`update products set cents = 1 where id = 1`)
	r.await("the small rows", func() bool { return r.backlog() == products/1000 })
	require.NoError(t, gate.Rollback())
	names := announced()
	assert.Len(t, names, products)
	assert.Contains(t, names, "product/"+strconv.Itoa(products))
}

func TestARelayStartedInsideInTxStillDelivers(t *testing.T) {
	r := newRig(t)
	client, announced := r.client(), r.listen()
	r.exec(`select tiercache_publish($1, 'product', '{1}')`, r.prefix)
	require.NoError(t, client.InTx(t.Context(), func(ctx context.Context) error {
		go func() { _ = tierpg.Relay(ctx, r.db, client) }()
		assert.Equal(t, []string{"product/1"}, announced())
		return nil
	}))
}

func TestARelayThatCannotWorkSaysWhy(t *testing.T) {
	r := newRig(t)
	inProcess, err := tier.NewClient(tier.ClientConfig{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, inProcess.Close()) }()
	_, elsewhere := r.newRole()
	relay := func(db *sql.DB, client *tier.Client) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return tierpg.Relay(ctx, db, client)
	}

	assert.ErrorContains(t, relay(nil, inProcess), "needs a database")
	assert.ErrorContains(t, relay(r.db, inProcess), "needs a Client with a Prefix")
	assert.ErrorContains(t, relay(r.open("pgx", elsewhere), r.client()), "needs Schema to have run")
	assert.ErrorContains(t, relay(r.open("postgres", elsewhere), r.client()), "needs Schema to have run")
	r.exec(`revoke select on tiercache_outbox from current_user`)
	assert.ErrorContains(t, relay(r.db, r.client()), "permission denied")
}
