package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/l2"
)

func doctor(t *testing.T, url string) (statuses map[string][]l2.Status, exitCode int) {
	stdout, stderr, exitCode := execute(t, "", "doctor", "--redis", url, "--prefix", "p", "--json")
	var findings []l2.Finding
	require.NoError(t, json.Unmarshal([]byte(stdout), &findings), stderr)
	statuses = map[string][]l2.Status{}
	for _, f := range findings {
		statuses[f.Check] = append(statuses[f.Check], f.Status)
	}
	return statuses, exitCode
}

func TestDoctor(t *testing.T) {
	ok, warning, failure := []l2.Status{l2.OK}, []l2.Status{l2.Warning}, []l2.Status{l2.Failure}
	server := redistest.Start(t, "maxmemory 100mb", "maxmemory-policy allkeys-lfu")
	addr, _ := server.EnableTLS()
	statuses, exitCode := doctor(t, "rediss://"+addr+"?skip_verify=true")
	assert.Zero(t, exitCode)
	assert.Equal(t, map[string][]l2.Status{
		"version": ok, "eviction policy": ok, "maxmemory": ok, "maxmemory-samples": ok,
		"replication": warning, "clock skew": ok, "scripts": ok, "batches": ok, "clear": ok, "log": ok, "pub/sub": ok,
	}, statuses)
	assert.Zero(t, server.Do("dbsize"))

	server.Do("acl", "setuser", "u", "on", ">pw", "~*", "resetchannels", "+@all", "-config", "-evalsha")
	statuses, exitCode = doctor(t, "redis://u:pw@"+server.Addr)
	assert.Equal(t, 1, exitCode)
	assert.Equal(t, [][]l2.Status{ok, {l2.Unknown}, failure, failure},
		[][]l2.Status{statuses["eviction policy"], statuses["maxmemory-samples"], statuses["scripts"], statuses["pub/sub"]})

	url := "redis://" + redistest.StartCluster(t, 1).Nodes[4].Addr
	statuses, exitCode = doctor(t, url)
	assert.Zero(t, exitCode)
	assert.Equal(t, []int{6, 3}, []int{len(statuses["pub/sub"]), len(statuses["scripts"])})
	assert.Equal(t, warning, statuses["client"])
	stdout, _, _ := execute(t, "", "doctor", "--redis", url, "--prefix", "p")
	assert.Regexp(t, "warning +eviction policy +noeviction: .*use allkeys-lfu", stdout)

	url = "redis://" + redistest.StartSentinel(t).Sentinel.Addr + "?master_name=main"
	statuses, _ = doctor(t, url)
	assert.Equal(t, ok, statuses["replication"])
	statuses, exitCode = doctor(t, url+"&route_by_latency=true")
	assert.Zero(t, exitCode)
	assert.Equal(t, []l2.Status{l2.OK, l2.OK}, statuses["replication"])
}

func TestDoctorKeepsAPlainClientOnAnEndpointThatChecksSlots(t *testing.T) {
	t.Parallel()
	server := redistest.StartSlotChecking(t)
	statuses, exitCode := doctor(t, "redis://"+server.Addr)
	assert.Zero(t, exitCode)
	assert.Equal(t, []l2.Status{l2.OK}, statuses["batches"])
	assert.NotEmpty(t, server.Info("errorstat_CROSSSLOT"), "a ClusterClient would not have met one")
}

func TestDoctorPassesAServerThatTellsNothing(t *testing.T) {
	server := redistest.Start(t, `rename-command INFO ""`, `rename-command CONFIG ""`, `rename-command TIME ""`)
	statuses, exitCode := doctor(t, "redis://"+server.Addr)
	assert.Zero(t, exitCode)
	assert.Equal(t, []l2.Status{l2.Unknown}, statuses["replication"])
}

func TestDoctorNamesEachCommandThatIsMissing(t *testing.T) {
	server := redistest.Start(t)
	for _, command := range []string{
		"get", "mget", "getex", "getrange", "set", "setrange", "del", "pttl", "pexpire", "scan",
		"hget", "hset", "hdel", "eval", "evalsha", "publish", "subscribe",
	} {
		server.Do("script", "flush")
		server.Do("acl", "setuser", "u", "reset", "on", ">pw", "~p:*", "&p:*", "+@all", "-"+command)
		_, stderr, exitCode := execute(t, "", "doctor", "--redis", "redis://u:pw@"+server.Addr, "--prefix", "p")
		assert.Equal(t, 1, exitCode, command)
		assert.Regexp(t, "(?i)'"+command+"'", stderr)
	}
}

func TestDoctorFailsAServerThatCannotSave(t *testing.T) {
	server := redistest.Start(t)
	server.FailToSave()
	_, stderr, exitCode := execute(t, "", "doctor", "--redis", "redis://"+server.Addr, "--prefix", "p")
	assert.Equal(t, 1, exitCode)
	assert.Regexp(t, "scripts failed .*MISCONF", stderr)
}
