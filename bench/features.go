package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// featureScenarios time what no peer has, at the usual size and at ten times it. The
// floor of each is the same call without the feature.
func featureScenarios(d deployment) (scenarios []scenario) {
	for _, f := range []struct {
		name  string
		usual int
		run   func(*trial, deployment, int)
	}{
		{"View/L1/%d-parts", 100, viewsFromL1},
		{"View/L2/%d-parts", 100, viewsFromL2},
		{"View/Publish/%d-views", 1000, publishToViews},
		{"LoaderTags/%d-tags", 10, loaderTags},
		{"Gathering/%d-callers", 100, gathering},
		{"InTx/%d-writes", 10, transactions},
		{"CatchUp/%d-writes", 10, catchUp},
	} {
		for _, size := range []int{f.usual, 10 * f.usual} {
			scenarios = append(scenarios, scenario{fmt.Sprintf(f.name, size), func(t *trial) { f.run(t, d, size) }})
		}
	}
	return scenarios
}

const (
	roomyL1 = 64 << 20
	noL1    = 1 << 10
	views   = 50
)

func loadProduct(_ context.Context, id int) (product, error) {
	return newProduct(strconv.Itoa(id)), nil
}

func loadProducts(_ context.Context, ids []int) (map[int]product, error) {
	rows := make(map[int]product, len(ids))
	for _, id := range ids {
		rows[id] = newProduct(strconv.Itoa(id))
	}
	return rows, nil
}

// A shop is one process. A view is built from products, and a plain entry is not.
type shop struct {
	client                 *tier.Client
	products, views, plain *tier.Cache[int, product]
}

// newShop's view n uses the product 0, and parts-1 products that start at n+1.
func newShop(t *trial, d deployment, l *link, l1Bytes int64, parts int) shop {
	common := setup[int, product]{redis: d, link: l}
	s := shop{client: newClient(t, tier.ClientConfig{Redis: common.connect(t), Prefix: "shop", L1MaxBytes: l1Bytes})}
	s.products = s.cache("product", tier.Config[int, product]{LoadMany: loadProducts})
	s.plain = s.cache("plain", tier.Config[int, product]{Load: loadProduct})
	s.views = s.cache("view", tier.Config[int, product]{Load: func(ctx context.Context, view int) (product, error) {
		ids := make([]int, parts)
		for i := 1; i < parts; i++ {
			ids[i] = view + i
		}
		rows, err := s.products.GetMany(ctx, ids)
		return rows[0], err
	}})
	return s
}

func (s shop) cache(name string, cfg tier.Config[int, product]) *tier.Cache[int, product] {
	cfg.Name, cfg.TTL, cfg.NoCopy = name, ttl, true
	return got(tier.New(s.client, cfg))
}

func upTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func warmUpTo(cache *tier.Cache[int, product], n int) {
	warm(instance[int, product]{get: cache.Get}, upTo(n))
}

func (s shop) raceViews(t *trial, callers, stride int) {
	loads := s.views.Stats().Loads
	t.race(callers, stride, []contender{
		{tiercache, func(ctx context.Context, n int) { got(s.views.Get(ctx, n%views)) }},
		{"floor-no-parts", func(ctx context.Context, n int) { got(s.plain.Get(ctx, n%views)) }},
	})
	expectThat(s.views.Stats().Loads == loads, "a view was loaded again")
}

func warmShop(t *trial, d deployment, parts int) shop {
	s := newShop(t, d, nil, roomyL1, parts)
	warmUpTo(s.products, views+parts)
	warmUpTo(s.views, views)
	warmUpTo(s.plain, views)
	return s
}

func viewsFromL1(t *trial, d deployment, parts int) {
	warmShop(t, d, parts).raceViews(t, runtime.GOMAXPROCS(0), 1024)
}

func viewsFromL2(t *trial, d deployment, parts int) {
	warmShop(t, d, parts)
	newShop(t, d, nil, noL1, parts).raceViews(t, 1, 1)
	distant := newShop(t, d, newLink(t, tripTime), noL1, parts)
	t.countTrips(tiercache, "trips", nil, func(n int) { got(distant.views.Get(ctx, n%views)) })
}

// publishToViews times a Publish of the part that all views share, and of one that few do.
func publishToViews(t *trial, d deployment, count int) {
	s := newShop(t, d, nil, roomyL1, 2)
	for range *rounds {
		warmUpTo(s.views, count)
		start := time.Now()
		must(s.products.Publish(ctx, 0))
		t.report(tiercache, float64(time.Since(start)), "part-of-all-ns")
	}
	warmUpTo(s.views, count)
	t.race(1, 1, []contender{{tiercache, func(ctx context.Context, n int) { must(s.products.Publish(ctx, 1+n%count)) }}})
}

// loaderTags times cold reads.
func loaderTags(t *trial, d deployment, count int) {
	s, pool := newShop(t, d, nil, roomyL1, 1), stringKeys(tiercache, 1000+count)
	tagsOf := func(id int, _ product) []string { return pool[id%1000:][:count] }
	byValue := s.cache("by-value", tier.Config[int, product]{Load: loadProduct, TagsFor: tagsOf})
	byLoader := s.cache("by-loader", tier.Config[int, product]{Load: func(ctx context.Context, id int) (product, error) {
		tier.Tag(ctx, tagsOf(id, product{})...)
		return loadProduct(ctx, id)
	}})
	t.race(16, 1, []contender{
		{tiercache + "-TagsFor", func(ctx context.Context, n int) { got(byValue.Get(ctx, n)) }},
		{tiercache + "-Tag", func(ctx context.Context, n int) { got(byLoader.Get(ctx, n)) }},
		{"floor-no-tags", func(ctx context.Context, n int) { got(s.plain.Get(ctx, n)) }},
	})
}

// gathering sends single cold reads to a source that takes 2 ms for any number of keys.
func gathering(t *trial, d deployment, callers int) {
	s := newShop(t, d, nil, roomyL1, 1)
	gathered := s.cache("gathered", tier.Config[int, product]{LoadMany: func(ctx context.Context, ids []int) (map[int]product, error) {
		time.Sleep(2 * time.Millisecond)
		return loadProducts(ctx, ids)
	}})
	single := s.cache("single", tier.Config[int, product]{Load: func(ctx context.Context, id int) (product, error) {
		time.Sleep(2 * time.Millisecond)
		return loadProduct(ctx, id)
	}})
	t.race(callers, 1, []contender{
		{tiercache, func(ctx context.Context, n int) { got(gathered.Get(ctx, n)) }},
		{"floor-no-LoadMany", func(ctx context.Context, n int) { got(single.Get(ctx, n)) }},
	})
	t.report(tiercache, float64(gathered.Stats().LoadedKeys)/float64(gathered.Stats().Loads), "keys/load")
}

func transactions(t *trial, d deployment, writes int) {
	s := newShop(t, d, newLink(t, far), roomyL1, 1)
	keys := upTo(writes)
	work := func(ctx context.Context) error {
		for _, key := range keys {
			must(s.products.Publish(ctx, key))
		}
		return nil
	}
	t.race(1, 1, []contender{
		{tiercache, func(ctx context.Context, _ int) { must(s.client.InTx(ctx, work)) }},
		{"floor-one-Publish", func(ctx context.Context, _ int) { must(s.products.Publish(ctx, keys...)) }},
	})
}

// catchUp times a write together with another process's wait for it.
func catchUp(t *trial, d deployment, writes int) {
	l, keys := newLink(t, far), upTo(writes)
	writer, reader := newShop(t, d, l, roomyL1, 1), newShop(t, d, l, roomyL1, 1)
	write := func(ctx context.Context, _ int) { must(writer.products.Publish(ctx, keys...)) }
	t.race(1, 1, []contender{
		{tiercache, func(ctx context.Context, n int) {
			write(ctx, n)
			must(reader.client.CatchUp(ctx, writer.client.Position()))
		}},
		{tiercache + "-no-position", func(ctx context.Context, n int) {
			write(ctx, n)
			must(reader.client.CatchUp(ctx, ""))
		}},
		{"floor-no-CatchUp", write},
	})
}
