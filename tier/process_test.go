package tier_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/testkit/harness"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

// childEnv makes the test binary a cache process. It holds a prefix and addresses.
const childEnv = "TIERCACHE_TEST_CHILD"

// runChild answers lines of "key callers load-time" with the lowest version that
// the callers read. Its source is in Redis: "<prefix>-bumps" and "<prefix>-loads".
func runChild() {
	settings := strings.Fields(os.Getenv(childEnv))
	prefix, rdb := settings[0], redis.NewUniversalClient(&redis.UniversalOptions{Addrs: settings[1:]})
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: prefix, RedisTimeout: calmTimeout})
	if err != nil {
		log.Fatal(err)
	}
	var loadTime time.Duration
	cache, err := tier.New(client, rowConfig{Name: "row", TTL: time.Hour, Load: func(ctx context.Context, key string) (row, error) {
		bumps, err := rdb.IncrBy(ctx, prefix+"-bumps", 0).Result()
		rdb.Incr(ctx, prefix+"-loads")
		time.Sleep(loadTime)
		return row{Key: key, Version: 1 + int(bumps)}, err
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	for {
		var key string
		var callers int
		if _, err := fmt.Scan(&key, &callers, &loadTime); err != nil {
			return
		}
		versions := make(chan int, callers)
		harness.Together(callers, func(int) {
			r, _ := cache.Get(ctx, key) // an error shows as version 0
			versions <- r.Version
		})
		lowest := <-versions
		for range callers - 1 {
			lowest = min(lowest, <-versions)
		}
		fmt.Println(lowest)
	}
}

type child struct {
	*os.Process
	t   *testing.T
	in  io.Writer
	out *bufio.Scanner
}

func (r *rig) child() *child {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childEnv+"="+r.prefix+" "+strings.Join(r.d.Options().Addrs, " "))
	redistest.DieWithParent(cmd)
	in, err := cmd.StdinPipe()
	require.NoError(r.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, cmd.Start())
	r.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c := &child{cmd.Process, r.t, in, bufio.NewScanner(out)}
	require.Equal(r.t, "ready", c.answer())
	return c
}

func (c *child) get(key string, callers int, loadTime time.Duration) *child {
	_, err := fmt.Fprintln(c.in, key, callers, int64(loadTime))
	require.NoError(c.t, err)
	return c
}

func (c *child) answer() string {
	return async(c.t, func() string { c.out.Scan(); return c.out.Text() })()
}

func (r *rig) childLoads() string { return r.rdb.Get(ctx, r.prefix+"-loads").Val() }

func TestStampedeOverProcesses(t *testing.T) {
	r := onCluster(t)
	var children []*child
	for range 8 {
		children = append(children, r.child())
	}
	for _, c := range children {
		c.get("k", 625, 100*time.Millisecond)
	}
	for _, c := range children {
		assert.Equal(t, "1", c.answer())
	}
	assert.Equal(t, "1", r.childLoads())
}

func TestWaitersGoOnWhenTheHolderIsKilled(t *testing.T) {
	t.Parallel()
	r := onCluster(t)
	nodes := r.nodes(3)
	holder := r.child().get("k", 1, time.Hour)
	eventually(t, "the holder to load", func() bool { return r.childLoads() == "1" })
	waiters := async(t, func() time.Time {
		harness.Together(len(nodes), func(i int) { assert.Equal(t, 1, nodes[i].version("k")) })
		return time.Now()
	})
	require.NoError(t, holder.Kill())
	killed := time.Now()
	wait := waiters().Sub(killed)
	t.Log("waited", wait)
	assert.Less(t, wait, 2*keyspace.LeaseTime)
	assert.Equal(t, 1, r.loadsOf("k"))
}

func TestAFrozenProcessServesNothingStaleWhenItWakes(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Start(t))
	frozen, writer := r.child(), r.node()
	require.Equal(t, "1", frozen.get("k", 1, 0).answer())

	require.NoError(t, frozen.Signal(syscall.SIGSTOP))
	r.d.Primaries()[0].Do("client", "kill", "type", "pubsub") // so that no message waits for it
	r.rdb.Incr(ctx, r.prefix+"-bumps")
	writer.publish("k")
	time.Sleep(maxStaleness)
	frozen.get("k", 50, 0) // the first thing that it finds
	require.NoError(t, frozen.Signal(syscall.SIGCONT))
	assert.Equal(t, "2", frozen.answer())
}
