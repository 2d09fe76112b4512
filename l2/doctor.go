package l2

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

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
// rdb connects as. On each primary it writes one short-lived key under the prefix.
// The error is for a failure to find the nodes.
func Diagnose(ctx context.Context, rdb redis.UniversalClient, prefix string) ([]Finding, error) {
	s, err := Open(rdb, prefix)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	members, err := s.pipe.Members(ctx, Patience)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	for _, n := range members {
		e := examination{store: s, addr: n.Addr(), client: n.Client()}
		e.run(ctx)
		findings = append(findings, e.findings...)
	}
	return findings, nil
}

type examination struct {
	store    *Store
	addr     string
	client   redis.UniversalClient
	info     string
	findings []Finding
}

func (e *examination) find(check string, status Status, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.addr, check, status, fmt.Sprintf(format, args...)})
}

func (e *examination) verdict(check string, err error) {
	if err != nil {
		e.find(check, Failure, "%v", Redact(err))
	} else {
		e.find(check, OK, "working")
	}
}

func (e *examination) run(ctx context.Context) {
	var err error
	switch e.info, err = e.client.Info(ctx).Result(); {
	case pipe.Unhealthy(err):
		e.verdict("connection", err)
		return
	case err != nil:
		e.find("version", Warning, "INFO is refused, so a failover or a restart may go unnoticed: %v", Redact(err))
	default:
		e.checkVersion()
		e.checkMemory()
		e.checkReplication()
	}
	e.checkSamples(ctx)
	e.checkClock(ctx)
	if key, ok := e.keyHere(); ok {
		e.verdict("scripts", e.tryScripts(ctx, key))
	}
	e.verdict("pub/sub", e.tryPubSub(ctx))
}

// infoField returns a field of a reply to INFO, or "".
func infoField(info, name string) string {
	_, value, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ = strings.Cut(value, "\r")
	return value
}

func (e *examination) checkVersion() {
	version := infoField(e.info, "redis_version")
	var major, minor int
	switch _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); {
	case infoField(e.info, "valkey_version") != "":
		e.find("version", OK, "Valkey %s", infoField(e.info, "valkey_version"))
	case err != nil:
		e.find("version", Unknown, "not reported")
	case major < 6 || major == 6 && minor < 2:
		e.find("version", Failure, "Redis %s, but 6.2 is needed", version)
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
	switch policy := infoField(e.info, "maxmemory_policy"); policy {
	case "":
		e.find("eviction policy", Unknown, "not reported")
	case "allkeys-lfu":
		e.find("eviction policy", OK, "%s", policy)
	default:
		e.find("eviction policy", Warning, "%s: %s; use allkeys-lfu", policy, cmp.Or(policyRisks[policy], "hot keys are evicted as readily as cold ones"))
	}
	switch infoField(e.info, "maxmemory") {
	case "":
		e.find("maxmemory", Unknown, "not reported")
	case "0":
		e.find("maxmemory", Warning, "no limit: Redis evicts nothing, and can exhaust its host")
	default:
		e.find("maxmemory", OK, "%s, with %s in use", infoField(e.info, "maxmemory_human"), infoField(e.info, "used_memory_human"))
	}
}

func (e *examination) checkReplication() {
	replicas, link := infoField(e.info, "connected_slaves"), infoField(e.info, "master_link_status")
	switch primary := infoField(e.info, "role") == "master"; {
	case primary && replicas == "0":
		e.find("replication", Warning, "a primary with no replica: if it is lost, its keys are loaded again")
	case primary:
		e.find("replication", OK, "a primary; replicas: %s", replicas)
	case !e.store.pipe.Clustered():
		e.find("replication", Failure, "a replica, but the cache must connect to the primary")
	case link != "up":
		e.find("replication", Warning, "a replica whose link is %s: promoting it would undo recent invalidations", link)
	default:
		e.find("replication", OK, "a replica, with its link up")
	}
}

func (e *examination) checkSamples(ctx context.Context) {
	const setting, byDefault = "maxmemory-samples", 5
	switch samples, err := strconv.Atoi(e.client.ConfigGet(ctx, setting).Val()[setting]); {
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
	theirs, err := e.client.Time(ctx).Result()
	switch skew := theirs.Sub(before.Add(time.Since(before) / 2)).Round(time.Millisecond); {
	case err != nil:
		e.find("clock skew", Unknown, "TIME is not allowed, which the cache does not need")
	case skew.Abs() > time.Second:
		e.find("clock skew", Warning, "%v from this host: skew between cache processes shifts expiry", skew)
	default:
		e.find("clock skew", OK, "%v from this host", skew)
	}
}

// keyHere returns an unused key that the node serves, unless it is a cluster's replica.
func (e *examination) keyHere() (key string, ok bool) {
	for range 10_000 {
		if key = e.store.prefix + "::doctor:" + rand.Text(); e.store.pipe.NodeFor(key).Addr() == e.addr {
			return key, true
		}
	}
	return "", false
}

// tryScripts takes a key through a lease, a fill, a refresh's lease and a delete.
func (e *examination) tryScripts(ctx context.Context, key string) error {
	entry, value := &Entry{Key: key}, (&xfetch.Envelope{}).Encode()
	for _, add := range []func(*Batch){
		func(b *Batch) { b.Claim(entry, false) },
		func(b *Batch) { b.Fill(entry, value, time.Second) },
		func(b *Batch) { b.Read(entry, 0) },
		func(b *Batch) { b.Claim(entry, false) },
		func(b *Batch) { b.Release(entry, false) },
	} {
		b := e.store.Batch(1)
		add(b)
		if err := cmp.Or(b.Send().WaitContext(ctx), entry.Err); err != nil {
			return err
		}
	}
	return nil
}

func (e *examination) tryPubSub(ctx context.Context) error {
	subscription := e.client.Subscribe(ctx, e.store.channel)
	defer func() { _ = subscription.Close() }()
	_, err := subscription.ReceiveTimeout(ctx, e.store.pipe.Timeout())
	if err == nil {
		err = e.client.Publish(ctx, e.store.channel, "doctor").Err() // which subscribers ignore
	}
	if err == nil {
		if _, err = subscription.ReceiveTimeout(ctx, e.store.pipe.Timeout()); err != nil {
			err = errors.New("a message was published, and did not come back")
		}
	}
	return err
}
