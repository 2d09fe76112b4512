package tierpg_test

import (
	"context"
	"database/sql"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// with returns a context from which the loader of prices takes its transaction.
func with(ctx context.Context, tx *sql.Tx) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}

func assertPrice(ctx context.Context, t *testing.T, prices *tier.Cache[int, int], id, want int) {
	t.Helper()
	cents, err := prices.Get(ctx, id)
	assert.NoError(t, err)
	assert.Equal(t, want, cents, "product %d", id)
}

func TestATransactionReadsItsOwnWritesAndSharesNone(t *testing.T) {
	r := newRig(t)
	r.stock(2)
	client := r.client()
	a, b := r.prices(client), r.prices(r.client())
	assertPrice(ctx, t, a, 1, 100) // product 1 is cached, and product 2 is not
	assertCommitted := func() {
		for id := 1; id <= 2; id++ {
			assertPrice(ctx, t, a, id, 100)
			assertPrice(ctx, t, b, id, 100)
		}
	}
	require.NoError(t, client.InTx(ctx, func(inner context.Context) error {
		tx := r.begin(`update products set cents = 200`)
		inner = with(inner, tx)
		assertPrice(inner, t, a, 1, 200)
		assertPrice(inner, t, a, 2, 200)
		require.NoError(t, a.Set(inner, 1, 200))
		assertCommitted()
		return tx.Rollback()
	}))
	assertCommitted()
}

func TestWithoutInTxALoaderDoesNotSeeTheTransaction(t *testing.T) {
	r := newRig(t)
	r.stock(1)
	a, b := r.prices(r.client()), r.prices(r.client())
	tx := r.begin(`update products set cents = 200`)
	assertPrice(with(ctx, tx), t, a, 1, 100)
	require.NoError(t, tx.Rollback())
	assertPrice(ctx, t, b, 1, 100)
}

func TestAnOldSnapshotIsNotStored(t *testing.T) {
	r := newRig(t)
	r.stock(1)
	client := r.client()
	a, b := r.prices(client), r.prices(r.client())
	require.NoError(t, client.InTx(ctx, func(inner context.Context) error {
		tx := r.begin(`set transaction isolation level repeatable read; select from products`)
		r.exec(`update products set cents = 200`)
		require.NoError(t, a.Publish(ctx, 1))
		assertPrice(with(inner, tx), t, a, 1, 100)
		return tx.Commit()
	}))
	assertPrice(ctx, t, b, 1, 200)
	assertPrice(ctx, t, a, 1, 200)
}

func TestTransactionsThatFillThePoolDoNotDeadlock(t *testing.T) {
	const connections = 4
	r := newRig(t)
	r.stock(1)
	r.db.SetMaxOpenConns(connections)
	client := r.client()
	prices := r.prices(client)
	var begun, outside sync.WaitGroup
	begun.Add(connections)
	// An ordinary read of the same key is waiting for a connection meanwhile.
	outside.Go(func() {
		begun.Wait()
		assertPrice(ctx, t, prices, 1, 100)
	})
	harness.Together(connections, func(int) {
		assert.NoError(t, client.InTx(ctx, func(ctx context.Context) error {
			tx := r.begin(`select`)
			begun.Done()
			r.await("the ordinary read", func() bool { return r.db.Stats().WaitCount > 0 })
			assertPrice(with(ctx, tx), t, prices, 1, 100)
			return tx.Commit()
		}))
	})
	outside.Wait()
}

func TestGetOrLoadHasLeftTheTransactionWhenItReturns(t *testing.T) {
	r := newRig(t)
	cache := newCache(r, r.client(), tier.Config[int, int]{Name: "product"})
	conn, err := pgx.Connect(ctx, r.url)
	require.NoError(t, err)
	defer func() { _ = conn.Close(ctx) }()
	for id := range 10 {
		tx, err := conn.Begin(ctx)
		require.NoError(t, err)
		request, cancel := context.WithCancel(ctx)
		_, _ = cache.GetOrLoad(request, id, func(context.Context) (int, error) {
			time.AfterFunc(time.Millisecond, cancel)
			_, err := tx.Exec(ctx, `select pg_sleep(0.02)`) // pgx would close the connection on a cancellation
			return 0, err
		})
		cancel()
		require.NoError(t, tx.Rollback(ctx), "the connection is not busy")
	}
}
