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

type Product struct {
	ID    int64
	Name  string
	Cents int64
}

// loadProducts stands for one query: SELECT ... WHERE id IN (...).
func loadProducts(_ context.Context, ids []int64) (map[int64]Product, error) {
	fmt.Println("loading", ids)
	products := map[int64]Product{}
	for _, id := range ids {
		if id < 100 {
			products[id] = Product{ID: id, Name: fmt.Sprint("product ", id), Cents: 1999}
		}
	}
	return products, nil
}

// newClient returns a Client with no Redis, so that the examples run anywhere.
func newClient() *tier.Client {
	client, err := tier.NewClient(tier.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func Example() {
	client, ctx := newClient(), context.Background()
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

func ExampleClient_PublishTags() {
	client, ctx := newClient(), context.Background()
	type Key struct {
		Tenant string
		ID     int64
	}
	prices, err := tier.New(client, tier.Config[Key, int64]{
		Name: "price", TTL: time.Hour,
		Key:  func(k Key) string { return fmt.Sprint(k.Tenant, ":", k.ID) },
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

func ExampleCache_GetOrLoad() {
	client, ctx := newClient(), context.Background()
	totals, err := tier.New(client, tier.Config[string, int]{Name: "total", TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	total, err := totals.GetOrLoad(ctx, "today", func(context.Context) (int, error) {
		return 7, nil // it may use the request's transaction
	})
	fmt.Println(total, err, client.Close())
	// Output: 7 <nil> <nil>
}

func ExampleCache_GetItem() {
	client, ctx := newClient(), context.Background()
	rates, err := tier.New(client, tier.Config[string, float64]{
		Name: "rate", TTL: time.Millisecond, StaleIfError: time.Hour,
		Load: func(context.Context, string) (float64, error) { return 0, errors.New("the bank is down") },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(rates.Set(ctx, "EUR-USD", 1.08))
	time.Sleep(time.Millisecond)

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
