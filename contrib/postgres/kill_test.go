package tierpg_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

const childVariable = "TIERPG_TEST_CHILD"

// A job is what a child process does: change one product, or with no product, relay.
type job struct {
	Postgres, Redis, Prefix string

	Product int
	Stage   int           // of the write, at which the fuse is lit
	Fuse    time.Duration // until SIGKILL
}

const (
	beforeSave = iota
	beforeCommit
	afterCommit
	stages
)

func (r *rig) child(j job) *exec.Cmd {
	j.Postgres, j.Redis, j.Prefix = r.url+"&application_name="+r.prefix, r.redis.Primaries()[0].Addr, r.prefix
	text, err := json.Marshal(j)
	assert.NoError(r.t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(text)), os.Stderr
	redistest.DieWithParent(cmd)
	return cmd
}

// childSessions counts the sessions of child processes whose state is like a pattern.
func (r *rig) childSessions(state string) int {
	return scalar[int](r, `select count(*) from pg_stat_activity where application_name = $1 and state like $2`, r.prefix, state)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.New(os.Stderr, "child: ", 0).Fatal(err)
	}
	return value
}

func runChild(text string) {
	var j job
	must(0, json.Unmarshal([]byte(text), &j))
	db := must(sql.Open("pgx", j.Postgres))
	rdb := redis.NewClient(&redis.Options{Addr: j.Redis, ReadTimeout: patience})
	client := must(tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: j.Prefix, RedisTimeout: patience, L1MaxBytes: 1 << 16}))
	if j.Product == 0 {
		must(0, tierpg.Relay(ctx, db, client))
	}
	kill := func() { must(0, syscall.Kill(os.Getpid(), syscall.SIGKILL)) }
	reach := func(stage int) {
		if stage == j.Stage && j.Fuse <= 0 {
			kill()
		} else if stage == j.Stage {
			time.AfterFunc(j.Fuse, kill)
		}
	}
	must(0, client.InTx(ctx, func(ctx context.Context) error {
		tx := must(db.BeginTx(ctx, nil))
		must(tx.Exec(`update products set cents = 200 where id = $1`, j.Product))
		must(0, client.Publish(ctx, invalidation.Message{Cache: "product", Keys: []string{strconv.Itoa(j.Product)}}))
		reach(beforeSave)
		must(0, tierpg.Save(ctx, execIn(tx)))
		reach(beforeCommit)
		defer reach(afterCommit)
		return tx.Commit()
	}))
	time.Sleep(patience)
}

func TestAKilledWriterLeavesNoStaleValue(t *testing.T) {
	const writers, atOnce = 200, 4
	r := newRig(t)
	r.stock(writers)
	prices := r.prices(r.client())
	random := rand.New(rand.NewPCG(1, 2))
	jobs := make(chan job, writers)
	for id := 1; id <= writers; id++ {
		awaitValue(r, prices, id, 100)
		jobs <- job{Product: id, Stage: random.IntN(stages), Fuse: time.Duration(random.IntN(2000)-400) * time.Microsecond}
	}
	close(jobs)
	harness.Together(atOnce, func(int) {
		for j := range jobs {
			assert.EqualError(t, r.child(j).Run(), "signal: killed")
		}
	})
	r.await("the last commit", func() bool { return r.childSessions("%") == 0 })

	stale := func() (count int) {
		for id := 1; id <= writers; id++ {
			cents, err := prices.Get(ctx, id)
			require.NoError(t, err)
			if cents != scalar[int](r, `select cents from products where id = $1`, id) {
				count++
			}
		}
		return count
	}
	committed, before := scalar[int](r, `select count(*) from products where cents = 200`), stale()
	t.Logf("of %d writers, %d committed, and %d left a stale value for the relay", writers, committed, before)
	require.Less(t, committed, writers, "some die before the commit")
	require.Positive(t, before, "some die between the commit and the Publish")
	assert.Equal(t, committed, r.backlog())

	r.relay(r.db, r.client())
	r.awaitDrained()
	r.await("no stale value", func() bool { return stale() == 0 })
}

func TestARelayKilledMidBatchLosesNothingAndBlocksNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := rigOn(t, sharedPostgres(), server)
	announced := r.listen()
	publish := func(key string) { r.exec(`select tiercache_publish($1, 'product', array[$2])`, r.prefix, key) }
	doomed := r.child(job{})
	require.NoError(t, doomed.Start())
	defer func() { _, _ = doomed.Process.Kill(), doomed.Wait() }()
	publish("first")
	require.Equal(t, []string{"product/first"}, announced())

	// It takes the row, waits for Redis, and is frozen there.
	server.Do("client", "pause", patience.Milliseconds(), "write")
	publish("taken")
	r.await("the row to be locked", func() bool {
		return scalar[int](r, `select count(*) from (select from tiercache_outbox for update skip locked) as free`) == 0
	})
	require.NoError(t, doomed.Process.Signal(syscall.SIGSTOP))
	server.Do("client", "unpause")

	r.relay(r.db, r.client())
	publish("behind")
	r.await("the row behind it", func() bool {
		return scalar[int](r, `select count(*) from tiercache_outbox where names = '{behind}'`) == 0
	})
	require.NoError(t, doomed.Process.Kill())
	assert.ElementsMatch(t, []string{"product/taken", "product/behind"}, announced())
}
