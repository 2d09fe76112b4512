// A user's program, with the library and each contrib module.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"
	"google.golang.org/protobuf/types/known/wrapperspb"

	tierotel "github.com/tiercache/tiercache/contrib/otel"
	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	tierprom "github.com/tiercache/tiercache/contrib/prometheus"
	tierproto "github.com/tiercache/tiercache/contrib/protobuf"
	"github.com/tiercache/tiercache/tier"
)

func main() {
	client, err := tier.NewClient(tier.ClientConfig{Trace: tierotel.Spans(otel.GetTracerProvider())})
	if err != nil {
		log.Fatal(err)
	}
	prometheus.MustRegister(tierprom.NewCollector(client))
	cache, err := tier.New(client, tier.Config[string, *wrapperspb.StringValue]{
		Name: "echo", TTL: time.Hour, Codec: tierproto.Codec,
		Load: func(_ context.Context, key string) (*wrapperspb.StringValue, error) {
			return wrapperspb.String(key), nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if tierpg.Schema == "" {
		log.Fatal("the module lacks its SQL")
	}
	loaded, loadErr := cache.Get(context.Background(), "hello")
	cached, _, peekErr := cache.Peek(context.Background(), "hello")
	_, gatherErr := prometheus.DefaultGatherer.Gather()
	if err := errors.Join(loadErr, peekErr, gatherErr, client.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(loaded.GetValue(), cached.GetValue())
}
