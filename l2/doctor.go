package l2

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// Status is the result of a check.
type Status string

// The results of a check.
const (
	OK      Status = "ok"
	Unknown Status = "unknown" // the server would not say
	Warning Status = "warning" // the promises hold, at some cost
	Failure Status = "failure" // the cache cannot work as it should
)

// Finding is one check of one node.
type Finding struct {
	Node   string `json:"node"`
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// Diagnose checks whether each node suits a cache under the prefix, for the user that
// rdb connects as. On each primary it writes a few short-lived keys under the prefix.
// The error is for a failure to find the nodes.
func Diagnose(ctx context.Context, rdb redis.UniversalClient, prefix string) ([]Finding, error) {
	s, err := keyspace.Open(rdb, prefix)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	members, err := s.Pipe().Members(ctx, keyspace.Patience)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	for _, n := range members {
		e := examination{store: s, pipe: s.Pipe(), prefix: prefix, node: n}
		e.run(ctx)
		findings = append(findings, e.findings...)
	}
	return findings, nil
}

type examination struct {
	store    *keyspace.Store
	pipe     *pipe.Pipe
	prefix   string
	node     *pipe.Node
	info     string
	findings []Finding
}

func (e *examination) find(check string, status Status, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.node.Addr(), check, status, fmt.Sprintf(format, args...)})
}

func (e *examination) verdict(check string, err error) {
	if err != nil {
		e.find(check, Failure, "%v", pipe.Redact(err))
	} else {
		e.find(check, OK, "working")
	}
}

func (e *examination) run(ctx context.Context) {
	info := e.pipe.DoOne(ctx, pipe.ControlLane, pipe.Op{Kind: pipe.Command, Node: e.node, Args: []any{"info"}})
	if pipe.Unhealthy(info.Err) {
		e.verdict("connection", info.Err)
		return
	}
	e.info = info.Text // a service may leave out any field, or refuse the command
	e.checkVersion()
	e.checkMemory()
	e.checkReplication()
	e.checkSamples(ctx)
	e.checkClock(ctx)
	if keys := e.keysHere(2); len(keys) > 0 { // a replica has none
		e.verdict("scripts", e.tryScripts(ctx, keys[0]))
		e.verdict("batches", e.tryBatches(ctx, keys))
		e.verdict("clear", e.pipe.DoAll(ctx, pipe.Op{Kind: pipe.Command, Node: e.node, Args: []any{"scan", 0, "match", keys[0], "count", 1}}))
	}
	if e.pipe.NodeFor(e.store.HeadKey()) == e.node {
		stem := e.store.HeadKey() + ":doctor:" + rand.Text()
		e.verdict("log", e.pipe.DoAll(ctx, pipe.Op{Kind: pipe.Eval, Script: logProbe, Key: stem, MoreKeys: []string{stem + ":log"}}))
	}
	e.verdict("pub/sub", e.tryPubSub(ctx))
}

func (e *examination) checkVersion() {
	version := pipe.InfoField(e.info, "redis_version")
	var major, minor int
	switch _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); {
	case pipe.InfoField(e.info, "valkey_version") != "":
		e.find("version", OK, "Valkey %s", pipe.InfoField(e.info, "valkey_version"))
	case err != nil:
		e.find("version", Unknown, "not reported")
	case major < 6 || major == 6 && minor < 2: // a service may understate it: the trials decide
		e.find("version", Warning, "Redis %s, but the commands of 6.2 are needed", version)
	default:
		e.find("version", OK, "Redis %s", version)
	}
}

var policyRisks = map[string]string{
	"noeviction":   "once full, Redis refuses leases and values, so each process loads for itself",
	"allkeys-lru":  "a scan of cold keys can push out hot ones",
	"volatile-lru": "a scan can push out hot keys, and keys with no TTL can leave no room",
	"volatile-lfu": "keys with no TTL can leave no room",
	"volatile-ttl": "leases are evicted first, so loads are repeated and not stored",
}

func (e *examination) checkMemory() {
	switch policy := pipe.InfoField(e.info, "maxmemory_policy"); policy {
	case "":
		e.find("eviction policy", Unknown, "not reported")
	case "allkeys-lfu":
		e.find("eviction policy", OK, "%s", policy)
	default:
		e.find("eviction policy", Warning, "%s: %s; use allkeys-lfu", policy, cmp.Or(policyRisks[policy], "hot keys are evicted as readily as cold ones"))
	}
	switch pipe.InfoField(e.info, "maxmemory") {
	case "":
		e.find("maxmemory", Unknown, "not reported")
	case "0":
		e.find("maxmemory", Warning, "no limit: Redis evicts nothing, and can exhaust its host")
	default:
		e.find("maxmemory", OK, "%s, with %s in use", pipe.InfoField(e.info, "maxmemory_human"), pipe.InfoField(e.info, "used_memory_human"))
	}
}

func (e *examination) checkReplication() {
	replicas, link := pipe.InfoField(e.info, "connected_slaves"), pipe.InfoField(e.info, "master_link_status")
	switch role := pipe.InfoField(e.info, "role"); {
	case role != "master" && role != "slave":
		e.find("replication", Unknown, "not reported")
	case role == "master" && replicas == "0":
		e.find("replication", Warning, "a primary with no replica: if it is lost, its keys are loaded again")
	case role == "master":
		e.find("replication", OK, "a primary; replicas: %s", cmp.Or(replicas, "not reported"))
	case !e.pipe.Clustered():
		e.find("replication", Failure, "a replica, but the cache must connect to the primary")
	case link != "up":
		e.find("replication", Warning, "a replica whose link is %s: promoting it would undo recent invalidations", link)
	default:
		e.find("replication", OK, "a replica, with its link up")
	}
}

func (e *examination) checkSamples(ctx context.Context) {
	const setting, byDefault = "maxmemory-samples", 5
	switch samples, err := strconv.Atoi(e.node.Client().ConfigGet(ctx, setting).Val()[setting]); {
	case err != nil:
		e.find(setting, Unknown, "CONFIG is not allowed, which the cache does not need")
	case samples < byDefault:
		e.find(setting, Warning, "%d: eviction is close to random; use 5 or more", samples)
	default:
		e.find(setting, OK, "%d", samples)
	}
}

func (e *examination) checkClock(ctx context.Context) {
	before := time.Now()
	theirs, err := e.node.Client().Time(ctx).Result()
	switch skew := theirs.Sub(before.Add(time.Since(before) / 2)).Round(time.Millisecond); {
	case err != nil:
		e.find("clock skew", Unknown, "TIME is not allowed, which the cache does not need")
	case skew.Abs() > time.Second:
		e.find("clock skew", Warning, "%v from this host: skew between cache processes shifts expiry", skew)
	default:
		e.find("clock skew", OK, "%v from this host", skew)
	}
}

// keysHere returns unused keys that the node serves, most likely in different slots.
func (e *examination) keysHere(count int) (keys []string) {
	for i := 0; i < 10_000 && len(keys) < count; i++ {
		if key := e.prefix + "::doctor:" + rand.Text(); e.pipe.NodeFor(key) == e.node {
			keys = append(keys, key)
		}
	}
	return keys
}

// tryScripts takes a key through a lease, a fill, a refresh's lease and a delete.
func (e *examination) tryScripts(ctx context.Context, key string) error {
	entry, value := &keyspace.Attempt{Key: key}, (&xfetch.Envelope{}).Encode()
	for _, add := range []func(*keyspace.Batch){
		func(b *keyspace.Batch) { b.Claim(entry, false) },
		func(b *keyspace.Batch) { b.Fill(entry, value, time.Second) },
		func(b *keyspace.Batch) { b.Read(entry, 0) },
		func(b *keyspace.Batch) { b.Claim(entry, false) },
		func(b *keyspace.Batch) { b.Release(entry, false) },
	} {
		b := e.store.Batch(1)
		add(b)
		b.Send()
		err := b.Wait(ctx)
		if err := cmp.Or(err, entry.Err); err != nil {
			return err
		}
	}
	return nil
}

// tryBatches reads and deletes keys of different slots together, and two of one slot.
func (e *examination) tryBatches(ctx context.Context, keys []string) error {
	tagged := e.prefix + "::doctor:" + pipe.TagOfSlot(pipe.Slot(keys[0]))
	var ops []pipe.Op
	for _, kind := range []pipe.Kind{pipe.Get, pipe.Delete} {
		for _, key := range append(keys, tagged+"a", tagged+"b") {
			ops = append(ops, pipe.Op{Kind: kind, Key: key})
		}
	}
	return e.pipe.DoAll(ctx, ops...)
}

// logProbe uses the commands that the head and the log of invalidations need.
var logProbe = pipe.NewScript(`
call('GETEX', key)
call('HSET', KEYS[2], 'a', '')
call('PEXPIRE', KEYS[2], 1000)
call('HGET', KEYS[2], 'a')
return call('HDEL', KEYS[2], 'a')
`)

// publishProbe publishes as an announcement does: from a script, on the head's node.
var publishProbe = pipe.NewScript(`return call('PUBLISH', ARGV[1], 'doctor')`) // which subscribers ignore

func (e *examination) tryPubSub(ctx context.Context) error {
	subscription := e.node.Client().Subscribe(ctx, e.store.Channel())
	defer func() { _ = subscription.Close() }()
	if _, err := subscription.ReceiveTimeout(ctx, keyspace.Patience); err != nil {
		return fmt.Errorf("SUBSCRIBE: %w", pipe.Redact(err))
	}
	if err := e.pipe.DoAll(ctx, pipe.Op{Kind: pipe.Eval, Script: publishProbe, Key: e.store.HeadKey(), Args: []any{e.store.Channel()}}); err != nil {
		return err
	}
	if _, err := subscription.ReceiveTimeout(ctx, keyspace.Patience); err != nil {
		return errors.New("a message was published, and did not come back")
	}
	return nil
}
