package tier_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

// The examples that run have no Redis in their ClientConfig, so their caches are in-process.

func Example() {
	type Product struct {
		ID   int64
		Name string
	}
	// This stands for one query: SELECT ... WHERE id IN (...).
	loadProducts := func(_ context.Context, ids []int64) (map[int64]Product, error) {
		fmt.Println("loading", ids)
		products := map[int64]Product{}
		for _, id := range ids {
			if id < 100 {
				products[id] = Product{ID: id, Name: fmt.Sprint("product ", id)}
			}
		}
		return products, nil
	}
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	products, err := tier.New(client, tier.Config[int64, Product]{
		Name: "product", TTL: 10 * time.Minute, LoadMany: loadProducts,
	})
	if err != nil {
		log.Fatal(err)
	}

	product, err := products.Get(ctx, 42)
	fmt.Println(product.Name, err)

	_, err = products.Get(ctx, 404)
	fmt.Println(errors.Is(err, tier.ErrNotFound))

	found, err := products.GetMany(ctx, []int64{1, 2, 42, 404})
	fmt.Println(len(found), err)

	// After the transaction has committed:
	if err := products.Publish(ctx, 42); errors.Is(err, tier.ErrQueued) {
		log.Println("the write stands, and the invalidation is being retried:", err)
	} else if err != nil {
		log.Println("not invalidated:", err)
	}
	product, err = products.Get(ctx, 42)
	fmt.Println(product.Name, err, client.Close())
	// Output:
	// loading [42]
	// product 42 <nil>
	// loading [404]
	// true
	// loading [1 2]
	// 3 <nil>
	// loading [42]
	// product 42 <nil> <nil>
}

// A value whose loader reads other keys is invalidated with them.
func Example_view() {
	ctx, grants := context.Background(), map[string]string{"editor": "write", "viewer": "read"}
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	roles, err := tier.New(client, tier.Config[string, string]{
		Name: "role", TTL: time.Hour,
		Load: func(_ context.Context, role string) (string, error) { return grants[role], nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	rolesOf := func(context.Context, string) []string { return []string{"editor", "viewer"} }

	permissions, err := tier.New(client, tier.Config[string, map[string]string]{
		Name: "permissions", TTL: time.Hour,
		Load: func(ctx context.Context, user string) (map[string]string, error) {
			return roles.GetMany(ctx, rolesOf(ctx, user)) // each role becomes a part
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(permissions.Get(ctx, "ann"))

	grants["editor"] = "comment"
	fmt.Println(roles.Publish(ctx, "editor"))
	fmt.Println(permissions.Get(ctx, "ann"))
	fmt.Println(client.Close())
	// Output:
	// map[editor:write viewer:read] <nil>
	// <nil>
	// map[editor:comment viewer:read] <nil>
	// <nil>
}

func ExampleClient_PublishTags() {
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	type Key struct {
		Tenant string
		ID     int64
	}
	prices, err := tier.New(client, tier.Config[Key, int64]{
		Name: "price", TTL: time.Hour,
		Tags: func(k Key) []string { return []string{"tenant:" + k.Tenant} },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(prices.SetMany(ctx, map[Key]int64{{"north", 1}: 100, {"north", 2}: 250}))

	err = client.PublishTags(ctx, "tenant:north")
	fmt.Println(err)
	fmt.Println(prices.Peek(ctx, Key{"north", 1}))
	fmt.Println(client.Close())
	// Output:
	// <nil>
	// <nil>
	// 0 false <nil>
	// <nil>
}

func ExampleTag() {
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	searchProducts := func(_ context.Context, query string) ([]int64, error) {
		fmt.Println("searching for", query)
		return []int64{7, 42}, nil
	}
	results, err := tier.New(client, tier.Config[string, []int64]{
		Name: "search", TTL: time.Hour,
		Load: func(ctx context.Context, query string) ([]int64, error) {
			ids, err := searchProducts(ctx, query)
			for _, id := range ids {
				tier.Tag(ctx, fmt.Sprint("product:", id))
			}
			return ids, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, changed := range []string{"product:1", "product:42"} {
		fmt.Println(results.Get(ctx, "tents"))
		fmt.Println(changed, client.PublishTags(ctx, changed))
	}
	fmt.Println(results.Get(ctx, "tents"))
	fmt.Println(client.Close())
	// Output:
	// searching for tents
	// [7 42] <nil>
	// product:1 <nil>
	// [7 42] <nil>
	// product:42 <nil>
	// searching for tents
	// [7 42] <nil>
	// <nil>
}

func ExampleRecentlyChanged() {
	ctx, primary, replica := context.Background(), "the primary", "a replica"
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	readUser := func(_ context.Context, db string, id int64) (string, error) { return fmt.Sprint(id, " from ", db), nil }
	users, err := tier.New(client, tier.Config[int64, string]{
		Name: "user", TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (string, error) {
			if tier.RecentlyChanged(ctx) {
				return readUser(ctx, primary, id)
			}
			return readUser(ctx, replica, id)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(users.Publish(ctx, 1))
	fmt.Println(users.GetMany(ctx, []int64{1, 2}))
	fmt.Println(client.Close())
	// Output:
	// <nil>
	// map[1:1 from the primary 2:2 from a replica] <nil>
	// <nil>
}

func ExampleClient_InTx() {
	ctx, stock := context.Background(), 5
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	stocks, err := tier.New(client, tier.Config[int64, int]{
		Name: "stock", TTL: time.Hour,
		Load: func(context.Context, int64) (int, error) { return stock, nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	// This stands for your database library's helper, which begins and then commits or rolls back.
	transact := func(ctx context.Context, work func(context.Context) error) error { return work(ctx) }
	sellOne := func(context.Context, int64) { stock-- }
	fmt.Println(stocks.Get(ctx, 42))

	err = client.InTx(ctx, func(ctx context.Context) error {
		return transact(ctx, func(ctx context.Context) error {
			sellOne(ctx, 42)
			return stocks.Publish(ctx, 42) // it goes out once the transaction has ended
		})
	})
	fmt.Println(err)
	fmt.Println(stocks.Get(ctx, 42))
	fmt.Println(client.Close())
	// Output:
	// 5 <nil>
	// <nil>
	// 4 <nil>
	// <nil>
}

func ExampleClient_CatchUp() {
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}

	// After a write, on any instance:
	cookie := client.Position()

	// At the start of that user's next request, on any other:
	if err := client.CatchUp(ctx, cookie); err != nil {
		ctx = tier.Bypass(ctx)
	}
	fmt.Println(ctx.Err(), client.Close())
	// Output: <nil> <nil>
}

func ExampleCache_GetOrLoad() {
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	totals, err := tier.New(client, tier.Config[string, int]{Name: "total", TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	total, err := totals.GetOrLoad(ctx, "today", func(context.Context) (int, error) {
		return 7, nil // a query that reads committed rows
	})
	fmt.Println(total, err, client.Close())
	// Output: 7 <nil> <nil>
}

func ExampleCache_GetItem() {
	ctx := context.Background()
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	loadRate := func(context.Context, string) (float64, error) { return 0, errors.New("the bank is down") }
	rates, err := tier.New(client, tier.Config[string, float64]{
		Name: "rate", TTL: 50 * time.Millisecond, Load: loadRate,
		StaleIfError: time.Hour, MaxLoads: 8,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(rates.Set(ctx, "EUR-USD", 1.08))
	time.Sleep(50 * time.Millisecond)

	item, err := rates.GetItem(ctx, "EUR-USD")
	fmt.Println(item.Value, item.Source, item.StandIn, err)
	fmt.Println(client.Close())
	// Output:
	// <nil>
	// 1.08 l1 true <nil>
	// <nil>
}

// This one needs a Redis, so it is compiled but not run.
func ExampleNewClient() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(client.Close(), rdb.Close()); err != nil {
		log.Fatal(err)
	}
}
