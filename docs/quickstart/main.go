// Command quickstart is the README's program. It runs with or without a Redis on
// localhost.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

func main() {
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	names, err := tier.New(client, tier.Config[int64, string]{
		Name: "name", TTL: 10 * time.Minute,
		Load: func(_ context.Context, id int64) (string, error) { return fmt.Sprint("product ", id), nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(names.Get(ctx, 42))     // from memory, from Redis, or from Load
	fmt.Println(names.Publish(ctx, 42)) // after a write: every process drops the old value
	fmt.Println(client.Close())
}
