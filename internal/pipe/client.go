package pipe

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// adopt learns what kind of client p.rdb is.
func (p *Pipe) adopt() error {
	var poolSize int
	switch client := p.rdb.(type) {
	case clusterClient:
		o := client.Options()
		p.cluster, p.replicaReads, p.db, poolSize = client, o.ReadOnly, selectedDB(o), o.PoolSize
		p.root = newNode(p, "cluster", p.rdb)
	case interface{ Options() *redis.Options }:
		o := client.Options()
		p.db, p.sentinel, poolSize = o.DB, o.Addr == "FailoverClient", o.PoolSize
		p.root = newNode(p, o.Addr, p.rdb)
		p.crossSlotCommands.Store(true)
	case *redis.Ring:
		return errors.New("a Ring cannot carry invalidations between its shards: use a Client or a ClusterClient")
	case *redis.AutoPipeliner:
		return errors.New("an AutoPipeliner hides which node is the primary: " +
			"pass the client that AutoPipeline was called on (reads are merged anyway)")
	default:
		return fmt.Errorf("a %T hides which node is the primary: use a Client or a ClusterClient", p.rdb)
	}
	p.sendersPerLane = min(maxSenders, poolSize/int(laneCount+1))
	return nil
}

// selectedDB returns the database of a Sentinel client that routes by latency or at random.
// That is a ClusterClient, which has the number only inside NewClient or OnConnect. So
// they are shown a connection that goes nowhere, and what they ask of it is noted.
func selectedDB(o *redis.ClusterOptions) int {
	if o.ClusterSlots == nil { // a real cluster has one database
		return 0
	}
	newClient := redis.NewClient
	if o.ClientSideCacheConfig != nil {
		newClient = o.NewClient
	}
	client := newClient(&redis.Options{})
	defer func() { _ = client.Close() }()
	spy := &selectSpy{db: client.Options().DB}
	if o.OnConnect != nil {
		conn := client.Conn()
		conn.AddHook(spy)
		_ = o.OnConnect(context.Background(), conn) // the spy fails it
	}
	return spy.db
}

// A selectSpy is a hook that lets no command through, and notes the argument of a SELECT.
type selectSpy struct{ db int }

func (*selectSpy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *selectSpy) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "select" && len(args) == 2 {
			s.db, _ = args[1].(int)
		}
		return redis.ErrClosed
	}
}

func (*selectSpy) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error { return redis.ErrClosed }
}
