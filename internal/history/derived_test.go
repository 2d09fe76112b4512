package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

// A view is built from the entries of some keys, and a page from some views. A list is
// read from the source, and is tagged with its members by its loader.
const (
	keysPerView, viewsPerPage, membersPerList = 2, 2, 2

	viewCount = keyCount / keysPerView / 2 // the other keys are part of nothing
	pageCount = viewCount / viewsPerPage
	listCount = memberCount / membersPerList
)

// rows has nil for a row that is absent.
type rows map[int64]*value

func sequence(first, n int64) (keys []int64) {
	for i := range n {
		keys = append(keys, first+i)
	}
	return keys
}

func rowsOf(keys []int64, values map[int64]value) rows {
	found := rows{}
	for _, key := range keys {
		found[key] = nil
		if v, ok := values[key]; ok {
			found[key] = &v
		}
	}
	return found
}

func memberTag(key int64) string { return fmt.Sprint("member", key) }

func (p *process) addCaches() {
	add := func(cfg tier.Config[int64, rows]) *tier.Cache[int64, rows] {
		cfg.TTL, cfg.SourceLag = time.Hour, tier.Off
		cache, err := tier.New(p.client, cfg)
		require.NoError(p.t, err)
		return cache
	}
	p.views = add(tier.Config[int64, rows]{Name: "view", Load: p.loadView})
	p.pages = add(tier.Config[int64, rows]{Name: "page", Load: p.loadPage})
	p.lists = add(tier.Config[int64, rows]{Name: "list", Load: p.loadList, TagsFor: func(list int64, members rows) (tags []string) {
		for key := range members {
			if list%2 == 0 { // the loader tags the others
				tags = append(tags, memberTag(key))
			}
		}
		return tags
	}})
	var err error
	p.replicated, err = tier.New(p.client, tier.Config[int64, value]{
		Name: "replicated", TTL: time.Hour, SourceLag: sourceLag,
		Load: func(ctx context.Context, key int64) (value, error) {
			return p.ledger.loadReplicated(ctx, key, key%4 == 0)
		},
	})
	require.NoError(p.t, err)
}

func (p *process) loadView(ctx context.Context, view int64) (rows, error) {
	keys := sequence(view*keysPerView, keysPerView)
	values, err := p.cache.GetMany(ctx, keys)
	time.Sleep(rand.N(4 * time.Millisecond)) // for a write to overtake it
	return rowsOf(keys, values), err
}

func (p *process) loadPage(ctx context.Context, page int64) (rows, error) {
	all := rows{}
	for _, view := range sequence(page*viewsPerPage, viewsPerPage) {
		some, err := p.views.Get(ctx, view)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, some)
	}
	return all, nil
}

func (p *process) loadList(ctx context.Context, list int64) (rows, error) {
	keys := sequence(firstMember+list*membersPerList, membersPerList)
	values, err := p.ledger.loadMany(ctx, keys)
	for _, key := range keys {
		if list%2 == 1 {
			tier.Tag(ctx, memberTag(key))
		}
	}
	return rowsOf(keys, values), err
}

func (p *process) readRows(ctx context.Context, what string, cache *tier.Cache[int64, rows], key int64) {
	s := p.snapshot()
	got, err := cache.Get(ctx, key)
	p.checkError(ctx, what, err)
	if err == nil && len(got) == 0 {
		p.violation("process %d: %s is empty", p.id, what)
	}
	for key, v := range got {
		if v == nil {
			p.check(s, what, key, value{}, false)
		} else {
			p.check(s, what, key, *v, true)
		}
	}
}

func (p *process) readReplicated(ctx context.Context, key int64) {
	const what = "a replicated row"
	s := p.snapshot()
	got, err := p.replicated.Get(ctx, key)
	if err == nil || errors.Is(err, tier.ErrNotFound) {
		p.check(s, what, key, got, err == nil)
	} else {
		p.checkError(ctx, what, err)
	}
}

func (p *process) writeMember(ctx context.Context, r *rand.Rand, key int64) {
	p.ledger[key].writing.Lock()
	defer p.ledger[key].writing.Unlock()
	written, tags := map[int64]value{key: p.ledger.commit(key)}, []string{memberTag(key)}
	if r.IntN(4) == 0 && p.viaHelper(ctx, invalidation.Message{Tags: tags}) {
		p.record(written, false, nil)
	} else {
		p.record(written, true, p.client.PublishTags(ctx, tags...))
	}
}

// writeReplicated publishes before the replica has the write, or has two Sets race, of
// which the older comes last.
func (p *process) writeReplicated(ctx context.Context, r *rand.Rand, key int64) {
	allowed := p.writingReplicated.TryRLock()
	if !allowed {
		return
	}
	defer p.writingReplicated.RUnlock()
	p.ledger[key].writing.Lock()
	defer p.ledger[key].writing.Unlock()
	older, newer := p.ledger.commit(key), p.ledger.commit(key)
	written := map[int64]value{key: newer}
	switch kind := r.IntN(4); {
	case kind == 0 && p.viaHelper(ctx, invalidation.Message{Cache: "replicated", Keys: []string{strconv.FormatInt(key, 10)}}):
		p.record(written, false, nil)
	case kind < 2 || absentAt(older.Version) || absentAt(newer.Version):
		p.record(written, true, p.replicated.Publish(ctx, key))
	default:
		err := p.replicated.Set(ctx, key, newer)
		if err == nil {
			loser := p.other(r)
			loser.record(written, false, loser.replicated.Set(ctx, key, older))
		} else {
			p.record(written, false, err)
		}
	}
}
