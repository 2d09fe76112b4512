// Catalogue is an example service: products in SQLite, read through tiercache.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	tierprom "github.com/tiercache/tiercache/contrib/prometheus"
	"github.com/tiercache/tiercache/tier"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to serve HTTP on")
	dbFile := flag.String("db", "catalogue.db", "SQLite file, created if it is missing")
	redisURL := flag.String("redis", "redis://127.0.0.1:6379", "URL of the Redis server")
	flag.Parse()
	if err := run(*listen, *dbFile, *redisURL); err != nil {
		log.Fatal(err)
	}
}

func run(listen, dbFile, redisURL string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	rdb := redis.NewClient(options)
	defer func() { err = errors.Join(err, rdb.Close()) }()

	db, err := openStore(ctx, dbFile)
	if err != nil {
		return fmt.Errorf("-db: %w", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	client, err := tier.NewClient(tier.ClientConfig{Redis: rdb, Prefix: "catalogue"})
	if err != nil {
		return err
	}
	// This runs before Redis is closed, and fails if an invalidation is still queued.
	defer func() { err = errors.Join(err, client.Close()) }()
	prometheus.MustRegister(tierprom.NewCollector(client))

	products, err := tier.New(client, tier.Config[key, product]{
		Name:     "product",
		TTL:      10 * time.Minute,
		LoadMany: db.load,
		Key:      func(k key) string { return fmt.Sprintf("%s:%d", k.Tenant, k.ID) },
		Tags:     func(k key) []string { return []string{tenantTag(k.Tenant)} },
	})
	if err != nil {
		return err
	}

	server := &http.Server{Addr: listen, Handler: api{db, client, products}.routes(), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// A write under way must reach its Publish before the Client closes.
	grace, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}

func tenantTag(tenant string) string { return "tenant:" + tenant }
