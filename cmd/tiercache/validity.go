package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/bus"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyspace"
	"github.com/tiercache/tiercache/internal/pipe"
	"github.com/tiercache/tiercache/xfetch"
)

// validity is the part of an inspection that answers "why is this stale?".
type validity struct {
	AgeSeconds  float64 `json:"age_seconds"`
	Position    string  `json:"position,omitempty"`
	Provisional bool    `json:"provisional"`
	Valid       bool    `json:"valid"`
	Reason      string  `json:"reason,omitempty"` // why it is not valid
	Parts       []use   `json:"parts,omitempty"`
	Tags        []use   `json:"tags,omitempty"`

	Invalidations []logged `json:"invalidations,omitempty"` // the last few, oldest first
	LogSeconds    float64  `json:"log_seconds"`             // how far back the log is whole
	LogError      string   `json:"log_error,omitempty"`
}

type use struct {
	Name  string `json:"name"`
	Valid bool   `json:"valid"`
}

type logged struct {
	sighting
	Position string `json:"position"`
	Later    bool   `json:"after_load"` // it came after the entry's load began
}

// judge checks an entry as a reader would. env is nil if the key has none.
func judge(ctx context.Context, store *keyspace.Store, cache, key string, env *xfetch.Envelope) (v validity, err error) {
	names := []bus.Name{bus.KeyName(cache, key), bus.CacheName(cache)}
	if env != nil {
		v.AgeSeconds, v.Provisional = time.Since(env.Expiry.Add(-env.Life)).Round(time.Millisecond).Seconds(), env.Provisional
		v.Position = bus.SpellPosition(env.Position)
		if !time.Now().Before(env.Expiry) {
			v.Reason = "it has expired"
		}
		uses := slices.Collect(env.Uses.All())
		names = entry.UseNames(names, uses)
		err = v.checkUses(ctx, store, uses)
	}

	const mostShown = 10
	recent, covered, logErr := bus.Recent(ctx, store, names)
	if logErr != nil { // the rest is still worth showing to a user who lacks the log's grants
		v.LogError = pipe.Redact(logErr).Error()
	}
	v.LogSeconds = covered.Round(time.Second).Seconds()
	for _, r := range recent[max(len(recent)-mostShown, 0):] {
		l := logged{sighting{time.Now().Add(-r.Age), r.Cache, r.Keys, r.Tags, r.All}, bus.SpellPosition(r.Position), false}
		if env != nil && r.Position.Count > env.Position.Count {
			l.Later, v.Reason = true, cmp.Or(v.Reason, "it was invalidated after its load began")
		}
		v.Invalidations = append(v.Invalidations, l)
	}
	v.Valid = env != nil && v.Reason == ""
	return v, err
}

func (v *validity) checkUses(ctx context.Context, store *keyspace.Store, uses []xfetch.Use) error {
	now, batch := &keyspace.Attempt{Uses: slices.Clone(uses)}, store.Batch(len(uses))
	batch.Check(now)
	batch.Send()
	err := batch.Wait(ctx)
	if err := cmp.Or(err, now.Err); err != nil {
		return err
	}
	for i, u := range uses {
		kind, list := "tag", &v.Tags
		if u.Kind == xfetch.Part {
			kind, list = "part", &v.Parts
		}
		*list = append(*list, use{u.Name, u == now.Uses[i]})
		if u != now.Uses[i] {
			v.Reason = cmp.Or(v.Reason, fmt.Sprintf("its %s %q has changed or is gone", kind, u.Name))
		}
	}
	return nil
}

func (v validity) print(in *invocation) {
	if v.Position != "" {
		in.say("age          %v%s", seconds(v.AgeSeconds), map[bool]string{true: ", provisional"}[v.Provisional])
		in.say("position     %s\nvalid        %s", v.Position, map[bool]string{true: "yes", false: "no: " + v.Reason}[v.Valid])
	}
	states := map[bool]string{true: "valid", false: "invalid"}
	for _, u := range v.Parts {
		in.say("part         %q: %s", u.Name, states[u.Valid])
	}
	for _, u := range v.Tags {
		in.say("tag          %q: %s", u.Name, states[u.Valid])
	}
	switch {
	case v.LogError != "":
		in.say("log          cannot be read: %s", v.LogError)
	case len(v.Invalidations) == 0:
		in.say("log          no invalidation in the last %v", seconds(v.LogSeconds))
	}
	for _, l := range v.Invalidations {
		in.say("log          position %s%s:", l.Position, map[bool]string{true: ", after the load began"}[l.Later])
		l.print(in)
	}
}
