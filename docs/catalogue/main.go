// Catalogue is an example service: products in PostgreSQL, read through tiercache.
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
	"golang.org/x/sync/errgroup"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	tierprom "github.com/tiercache/tiercache/contrib/prometheus"
	"github.com/tiercache/tiercache/tier"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to serve HTTP on")
	dbURL := flag.String("db", "postgres:///catalogue", "URL of the PostgreSQL database")
	redisURL := flag.String("redis", "redis://127.0.0.1:6379", "URL of the Redis server")
	flag.Parse()
	if err := run(*listen, *dbURL, *redisURL); err != nil {
		log.Fatal(err)
	}
}

func run(listen, dbURL, redisURL string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return fmt.Errorf("-redis: %w", err)
	}
	rdb := redis.NewClient(options)
	defer func() { err = errors.Join(err, rdb.Close()) }()

	db, err := openStore(ctx, dbURL)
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

	cached, err := newCaches(ctx, client, db)
	if err != nil {
		return err
	}

	server := &http.Server{Addr: listen, Handler: api{db, cached}.routes(), ReadTimeout: 10 * time.Second}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return tierpg.Relay(ctx, db.DB, client) })
	running.Go(func() error {
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(grace), running.Wait())
}
