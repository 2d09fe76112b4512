// Command released is a cache process that a test builds against an earlier release. It
// takes a prefix and addresses, and answers each line of "verb key version". The version is
// what its source has for the key.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

func main() {
	ctx, prefix := context.Background(), os.Args[1]
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: os.Args[2:]})
	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: prefix, RedisTimeout: 5 * time.Second, MaxStaleness: 20 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	var verb, key string
	var version int
	cache, err := tier.New(client, tier.Config[string, int]{
		Name: "version", TTL: time.Hour,
		Load: func(context.Context, string) (int, error) { return version, nil },
		Tags: func(key string) []string { return []string{strings.ToUpper(key)} },
	})
	if err != nil {
		log.Fatal(err)
	}
	for {
		if _, err := fmt.Scan(&verb, &key, &version); err != nil {
			return
		}
		var item tier.Item[int]
		switch verb {
		case "get":
			item, err = cache.GetItem(ctx, key)
		case "publish":
			err = cache.Publish(ctx, key)
		case "set":
			err = cache.Set(ctx, key, version)
		case "tag":
			err = client.PublishTags(ctx, strings.ToUpper(key))
		case "clear":
			err = cache.Clear(ctx)
		case "helper":
			err = invalidation.Publish(ctx, rdb, invalidation.Message{Prefix: prefix, Cache: "version", Keys: []string{key}})
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(item.Value, item.Source == tier.FromL1, client.Stats().Invalidations, client.Stats().Gaps)
	}
}
