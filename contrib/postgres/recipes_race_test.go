package tierpg_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// A dawdler counts queries, and holds each up once it has its answer, so that writes overtake loads.
type dawdler struct{ queries atomic.Int64 }

func (*dawdler) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (d *dawdler) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {
	d.queries.Add(1)
	time.Sleep(rand.N(4 * time.Millisecond))
}

func (r *rig) pool(address string, tracer pgx.QueryTracer) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(address))
	config.ConnConfig.Tracer, config.MaxConns = tracer, 8
	pool := must(pgxpool.NewWithConfig(ctx, config))
	r.t.Cleanup(pool.Close)
	return pool
}

// A kitchen is three instances of the service, on one database and one Redis.
type kitchen struct {
	*rig
	onPrimary dawdler
	instances []*service
	direct    *pgxpool.Pool
}

func newKitchen(t *testing.T) *kitchen {
	k := &kitchen{rig: newRig(t)}
	k.exec(recipeTables + `;
		insert into roles values ('0', '{read}'), ('1', '{write}');
		insert into users select id, id || '@example.com', '{0, 1, 2}' from generate_series(0, 5) as id;
		insert into posts (blog, title) select 1, 'first' from generate_series(1, 25)`)
	k.direct = k.pool(k.url, nil)
	db := k.pool(k.url, &k.onPrimary)
	for range 3 {
		// A write that returns ErrQueued promises less, so a busy host must not look like an outage.
		client := must(tier.NewClient(tier.ClientConfig{Redis: redistest.Connect(t, k.redis), Prefix: k.prefix, RedisTimeout: patience}))
		t.Cleanup(func() { _ = client.Close() })
		k.instances = append(k.instances, newService(client, db))
	}
	return k
}

func newService(client *tier.Client, db *pgxpool.Pool) *service {
	s := &service{client: client, db: db, replica: db}
	return must(s, errors.Join(s.view(), s.list(), s.count(), s.lookup(), s.fromReplica()))
}

func (k *kitchen) catchUp() {
	for _, s := range k.instances {
		require.NoError(k.t, s.client.CatchUp(ctx, ""))
	}
}

// race has every instance read all the time, and write twice in each round. After a round,
// each must read at once what an empty cache reads from the primary.
func race[V any](k *kitchen, read func(*service) V, write func(s *service, instance int, random *rand.Rand) error) {
	const rounds = 15
	reading, stop := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for _, s := range k.instances {
		readers.Go(func() {
			for ; reading.Err() == nil; time.Sleep(time.Millisecond) {
				read(s)
			}
		})
	}
	for round := range rounds {
		harness.Together(len(k.instances), func(i int) {
			random := rand.New(rand.NewPCG(uint64(round), uint64(i)))
			for range 2 {
				assert.NoError(k.t, write(k.instances[i], i, random))
			}
		})
		k.catchUp()
		var got []V
		for _, s := range k.instances {
			got = append(got, read(s))
		}
		empty := must(tier.NewClient(tier.ClientConfig{L1MaxBytes: 1 << 16}))
		want := read(newService(empty, k.direct))
		require.NoError(k.t, empty.Close())
		require.Equal(k.t, []V{want, want, want}, got, "round %d", round)
	}
}

func getMany[K comparable, V any](k *kitchen, cache *tier.Cache[K, V], keys ...K) map[K]V {
	found, err := cache.GetMany(ctx, keys)
	assert.NoError(k.t, err)
	return found
}

// loadsAfter returns how many queries a read makes after a write, when all was cached before it.
func loadsAfter[V any](k *kitchen, read func(*service) V, write func(*service) error) int64 {
	read(k.instances[0])
	require.NoError(k.t, write(k.instances[0]))
	before := k.onPrimary.queries.Load()
	read(k.instances[0])
	return k.onPrimary.queries.Load() - before
}

func TestRecipeForAView(t *testing.T) {
	k := newKitchen(t)
	role := func(random *rand.Rand) string { return fmt.Sprint(random.IntN(4)) } // two are not found at first
	race(k, func(s *service) map[int][]string { return getMany(k, s.rights, 0, 1, 2) },
		func(s *service, _ int, random *rand.Rand) error {
			if random.IntN(4) == 0 {
				return s.assign(ctx, random.IntN(3), []string{role(random), role(random)})
			}
			return s.setRole(ctx, role(random), []string{fmt.Sprint(random.Int())})
		})
}

func TestRecipesForAListAndACount(t *testing.T) {
	k := newKitchen(t)
	pages := func(s *service) map[Page][]Post { return getMany(k, s.pages, Page{1, 0}, Page{1, 10}, Page{1, 20}) }
	read := func(s *service) string { return fmt.Sprint(pages(s), getMany(k, s.counts, 1)) }
	assert.EqualValues(t, 1, loadsAfter(k, read, func(s *service) error { return s.retitle(ctx, 15, "second") }), "only its page")

	race(k, read, func(s *service, _ int, random *rand.Rand) error {
		switch post := 1 + random.IntN(30); random.IntN(8) {
		case 0:
			return s.addPost(ctx, 1, "new")
		case 1:
			return s.removePost(ctx, 1, post)
		default:
			return s.retitle(ctx, post, fmt.Sprint(random.Int()))
		}
	})
}

func TestRecipeForALookupByEmail(t *testing.T) {
	k := newKitchen(t)
	emails := []string{"0@a", "0@b", "0@c", "1@a", "1@b", "1@c", "2@a", "2@b", "2@c"}
	race(k, func(s *service) map[string]User { return getMany(k, s.byEmail, emails...) },
		func(s *service, _ int, random *rand.Rand) error {
			i := random.IntN(len(emails))
			return s.changeEmail(ctx, i/3, emails[i])
		})
}

func TestRecipeForAReplica(t *testing.T) {
	k := newKitchen(t)
	server := sharedPostgres().Replica(t, "max_connections=200", "recovery_min_apply_delay=1s")
	var onReplica dawdler
	replica := k.pool(server.URL("postgres")+"&search_path="+scalar[string](k.rig, `select current_schema()`), &onReplica)
	for _, s := range k.instances {
		s.replica = replica
	}
	assert.Len(t, getMany(k, k.instances[0].emails, 0, 1, 2), 3)

	race(k, func(s *service) map[int]string { return getMany(k, s.emails, 0, 1, 2) },
		func(s *service, _ int, random *rand.Rand) error {
			return s.changeEmail(ctx, random.IntN(3), fmt.Sprint(random.Int(), "@example.com"))
		})

	before := onReplica.queries.Load()
	assert.Len(t, getMany(k, k.instances[1].emails, 3, 4, 5), 3)
	assert.Equal(t, before+3, onReplica.queries.Load(), "untouched keys stay on the replica")
}

func TestAddingATagDuringADeploy(t *testing.T) {
	r := newRig(t)
	r.stock(1)
	release := func(version int, tagsFor func(int, int) []string) (*tier.Client, *tier.Cache[int, int]) {
		client := r.client()
		return client, newCache(r, client, tier.Config[int, int]{
			Name: "product", Version: version, TagsFor: tagsFor,
			Load: func(ctx context.Context, id int) (cents int, err error) {
				err = r.db.QueryRowContext(ctx, `select cents from products where id = $1`, id).Scan(&cents)
				return cents, err
			},
		})
	}
	oldClient, old := release(0, nil)
	newClient, tagged := release(1, func(int, int) []string { return []string{"sale"} })
	assertPrice(ctx, t, old, 1, 100)
	assertPrice(ctx, t, tagged, 1, 100)

	r.exec(`update products set cents = 200`)
	r.await("the tag to go out", func() bool { return newClient.PublishTags(ctx, "sale") == nil })
	r.await("the old release to hear", func() bool { return oldClient.CatchUp(ctx, "") == nil })
	assertPrice(ctx, t, tagged, 1, 200) // thanks to Version, it did not take the entry that has no tag
	assertPrice(ctx, t, old, 1, 100)

	_ = tagged.Publish(ctx, 1) // if it is queued, we wait below
	awaitValue(r, old, 1, 200)
}
