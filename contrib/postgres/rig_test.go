package tierpg_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

const (
	patience = 60 * time.Second
	tick     = 10 * time.Millisecond
)

var (
	ctx            = context.Background()
	wholeRun       = new(redistest.Scope)
	sharedPostgres = sync.OnceValue(func() *pgtest.Server { return pgtest.Start(wholeRun, "max_connections=200") })
)

// TestMain lets the test binary stand in for a writer or a relay, so that they can be killed.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if job := os.Getenv(childVariable); job != "" {
		runChild(job)
		return
	}
	defer wholeRun.Close()
	redistest.Main(m)
}

// A rig is a prefix in Redis, and a schema with an outbox and a table of products. Its
// role owns that schema and has no other right.
type rig struct {
	t      testing.TB
	prefix string
	redis  redistest.Deployment
	admin  *sql.DB
	url    string
	db     *sql.DB
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(t, sharedPostgres(), redistest.SharedServer())
}

func rigOn(t testing.TB, postgres *pgtest.Server, deployment redistest.Deployment) *rig {
	r := &rig{t: t, prefix: redistest.Prefix(), redis: deployment, url: postgres.URL("postgres")}
	r.admin = r.open("pgx", r.url)
	r.admin.SetMaxIdleConns(0)
	_, r.url = r.newRole()
	r.db = r.open("pgx", r.url)
	r.exec(tierpg.Schema)
	r.exec(`create table products (id int primary key, cents int not null default 100)`)
	return r
}

// newRole creates a role with a schema of its own.
func (r *rig) newRole() (name, address string) {
	name, password := strings.ToLower(redistest.Prefix()), redistest.Prefix()
	_, err := r.admin.Exec(`create role ` + name + ` login password '` + password + `'; create schema authorization ` + name)
	require.NoError(r.t, err)
	u, err := url.Parse(r.url)
	require.NoError(r.t, err)
	u.User = url.UserPassword(name, password)
	return name, u.String()
}

func (r *rig) open(driver, address string) *sql.DB {
	db, err := sql.Open(driver, address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) exec(query string, args ...any) {
	r.t.Helper()
	_, err := r.db.Exec(query, args...)
	require.NoError(r.t, err)
}

// begin starts a transaction with one statement, and leaves it open.
func (r *rig) begin(query string, args ...any) *sql.Tx {
	r.t.Helper()
	tx, err := r.db.Begin()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(query, args...)
	require.NoError(r.t, err)
	return tx
}

func scalar[T any](r *rig, query string, args ...any) (value T) {
	r.t.Helper()
	require.NoError(r.t, r.db.QueryRow(query, args...).Scan(&value))
	return value
}

// stock inserts the products from 1 to count.
func (r *rig) stock(count int) { r.exec(`insert into products select generate_series(1, $1)`, count) }

func (r *rig) watch() { r.exec(`select tiercache_watch('products', $1, 'product', 'id')`, r.prefix) }

func (r *rig) client(changes ...func(*redis.UniversalOptions)) *tier.Client {
	client, err := tier.NewClient(tier.ClientConfig{Redis: redistest.Connect(r.t, r.redis, changes...), Prefix: r.prefix, RedisTimeout: 3 * time.Second})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

type (
	querier interface {
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
	txKey struct{}
)

// prices returns a cache whose loader takes its transaction from the context, if there is one.
func (r *rig) prices(client *tier.Client) *tier.Cache[int, int] {
	return newCache(r, client, tier.Config[int, int]{Name: "product", Load: func(ctx context.Context, id int) (cents int, err error) {
		var from querier = r.db
		if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
			from = tx
		}
		err = from.QueryRowContext(ctx, `select cents from products where id = $1`, id).Scan(&cents)
		return cents, notFound(err)
	}})
}

func newCache[K comparable, V any](r *rig, client *tier.Client, cfg tier.Config[K, V]) *tier.Cache[K, V] {
	cfg.TTL, cfg.NotFoundTTL = time.Hour, time.Hour // so that nothing heals by expiring
	cache, err := tier.New(client, cfg)
	require.NoError(r.t, err)
	return cache
}

func notFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return tier.ErrNotFound
	}
	return err
}

func execIn(tx *sql.Tx) func(context.Context, string, ...any) error {
	return func(ctx context.Context, query string, args ...any) error {
		_, err := tx.ExecContext(ctx, query, args...)
		return err
	}
}

// relay runs a relay until the test ends, when it must stop with no error.
func (r *rig) relay(db *sql.DB, client *tier.Client) {
	running, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- tierpg.Relay(running, db, client) }()
	r.t.Cleanup(func() {
		stop()
		assert.NoError(r.t, <-ended)
	})
}

func (r *rig) backlog() int {
	return scalar[int](r, `select count(*) from tiercache_outbox where prefix = $1`, r.prefix)
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(tick) {
		require.True(r.t, time.Now().Before(deadline), "timed out waiting for "+what)
	}
}

func (r *rig) awaitDrained() {
	r.t.Helper()
	r.await("an empty outbox", func() bool { return r.backlog() == 0 })
}

func awaitValue[K comparable, V any](r *rig, cache *tier.Cache[K, V], key K, want V) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(c *assert.CollectT) {
		got, err := cache.Get(ctx, key)
		require.NoError(c, err)
		assert.Equal(c, want, got, "key %v", key)
	}, patience, tick)
}

// listen returns a function that waits for the outbox to drain, and then gives what was
// announced since its last call: "cache/key", "cache/*" or "#tag".
func (r *rig) listen() (announced func() []string) {
	const marker = "#that is all"
	rdb := redistest.Connect(r.t, r.redis)
	ready, heard := make(chan struct{}), make(chan string, 1<<18)
	go func() {
		_ = invalidation.Watch(r.t.Context(), rdb, r.prefix, func() { close(ready) }, func(m invalidation.Message) {
			for _, key := range m.Keys {
				heard <- m.Cache + "/" + key
			}
			for _, tag := range m.Tags {
				heard <- "#" + tag
			}
			if m.All {
				heard <- m.Cache + "/*"
			}
		})
	}()
	receive(r, ready)
	return func() (names []string) {
		r.t.Helper()
		r.awaitDrained()
		require.NoError(r.t, invalidation.Publish(ctx, rdb, invalidation.Message{Prefix: r.prefix, Tags: []string{marker[1:]}}))
		seen := map[string]bool{} // delivery is at least once
		for name := receive(r, heard); name != marker; name = receive(r, heard) {
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
		return names
	}
}

func receive[T any](r *rig, c <-chan T) (value T) {
	r.t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		require.FailNow(r.t, "timed out waiting on a channel")
	}
	return value
}

// relaying starts a relay, and listens to it.
func (r *rig) relaying() (announced func() []string) {
	announced = r.listen()
	r.relay(r.db, r.client())
	return announced
}
