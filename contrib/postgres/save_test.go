package tierpg_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// A library gives a handle for the relay, and a way to run publish and then Save in a transaction.
type library func(r *rig) (*sql.DB, func(ctx context.Context, publish func() error) error)

func throughSQL(driver, options string) library {
	return func(r *rig) (*sql.DB, func(context.Context, func() error) error) {
		db := r.open(driver, r.url+options)
		db.SetMaxIdleConns(0) // no session outlives a transaction, as behind a pooler
		_, err := db.Exec(tierpg.Schema)
		require.NoError(r.t, err)
		return db, func(ctx context.Context, publish func() error) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(r.t, err)
			return errors.Join(publish(), tierpg.Save(ctx, execIn(tx)), tx.Commit())
		}
	}
}

func throughPgxPool(r *rig) (*sql.DB, func(context.Context, func() error) error) {
	pool, err := pgxpool.New(ctx, r.url)
	require.NoError(r.t, err)
	r.t.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, tierpg.Schema)
	require.NoError(r.t, err)
	return stdlib.OpenDBFromPool(pool), func(ctx context.Context, publish func() error) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			require.NoError(r.t, publish())
			return tierpg.Save(ctx, func(ctx context.Context, query string, args ...any) error {
				_, err := tx.Exec(ctx, query, args...)
				return err
			})
		})
	}
}

func throughGorm(r *rig) (*sql.DB, func(context.Context, func() error) error) {
	orm, err := gorm.Open(postgres.Open(r.url))
	require.NoError(r.t, err)
	require.NoError(r.t, orm.Exec(tierpg.Schema).Error)
	db, err := orm.DB()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = db.Close() })
	return db, func(ctx context.Context, publish func() error) error {
		return orm.Transaction(func(tx *gorm.DB) error {
			require.NoError(r.t, publish())
			return tierpg.Save(ctx, func(ctx context.Context, query string, args ...any) error {
				return tx.WithContext(ctx).Exec(query, args...).Error
			})
		})
	}
}

func TestSaveAndRelayWorkWithEachLibrary(t *testing.T) {
	t.Parallel()
	names := append([]string{"nul\x00", "\xff\xfe"}, oddNames...)
	want := append(append(withPrefix("product/", names), withPrefix("#", names)...), "page/*")
	for name, connect := range map[string]library{
		"pgx":             throughSQL("pgx", ""),
		"simple protocol": throughSQL("pgx", "&default_query_exec_mode=simple_protocol"),
		"serializable":    throughSQL("pgx", "&default_transaction_isolation=serializable"),
		"pq":              throughSQL("postgres", ""),
		"pgxpool":         throughPgxPool,
		"gorm":            throughGorm,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			db, transact := connect(r)
			client := r.client()
			require.NoError(t, client.InTx(ctx, func(ctx context.Context) error {
				return transact(ctx, func() error {
					return errors.Join(
						client.Publish(ctx, invalidation.Message{Cache: "product", Keys: names, Tags: names}),
						client.Publish(ctx, invalidation.Message{Cache: "page", All: true}))
				})
			}))
			require.NoError(t, client.Close())

			announced := r.listen() // too late to hear InTx itself
			r.relay(db, r.client())
			assert.ElementsMatch(t, want, announced())
		})
	}
}

func TestSavedRowsShareTheFateOfTheTransaction(t *testing.T) {
	r := newRig(t)
	client := r.client()
	keys := make([]string, 16_001) // more than one statement takes
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	saved := func(end func(*sql.Tx) error) int {
		require.NoError(t, client.InTx(ctx, func(ctx context.Context) error {
			tx := r.begin(`select`)
			return errors.Join(client.Publish(ctx, invalidation.Message{Cache: "product", Keys: keys}), tierpg.Save(ctx, execIn(tx)), end(tx))
		}))
		return scalar[int](r, `select count(distinct name) from tiercache_outbox, unnest(names) as name`)
	}
	assert.Zero(t, saved((*sql.Tx).Rollback))
	assert.Equal(t, len(keys), saved((*sql.Tx).Commit))
}

func TestWhenSaveFailsOrHasNothingToDo(t *testing.T) {
	r := newRig(t)
	broken := errors.New("broken")
	save := func(ctx context.Context) error {
		return tierpg.Save(ctx, func(context.Context, string, ...any) error { return broken })
	}
	publishAndSave := func(client *tier.Client) error {
		return client.InTx(ctx, func(ctx context.Context) error { return errors.Join(client.PublishTags(ctx, "a"), save(ctx)) })
	}
	inProcess, err := tier.NewClient(tier.ClientConfig{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, inProcess.Close()) }()

	assert.ErrorContains(t, save(ctx), "Save needs the context that Client.InTx gives")
	assert.ErrorIs(t, publishAndSave(r.client()), broken)
	assert.NoError(t, r.client().InTx(ctx, save), "nothing is pending")
	assert.NoError(t, publishAndSave(inProcess), "no other process has the value")
}
