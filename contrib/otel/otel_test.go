package tierotel_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	tierotel "github.com/tiercache/tiercache/contrib/otel"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
	"github.com/tiercache/tiercache/tier"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func Example() {
	client, err := tier.NewClient(tier.ClientConfig{Trace: tierotel.Spans(otel.GetTracerProvider())})
	if err != nil {
		log.Fatal(err)
	}
	registration, err := tierotel.Observe(client, otel.GetMeterProvider())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(registration.Unregister(), client.Close())
	// Output: <nil> <nil>
}

func newCache(t testing.TB, cfg tier.ClientConfig, load func(context.Context, string) (int, error)) (*tier.Client, *tier.Cache[string, int]) {
	cfg.Redis = redistest.Connect(t, redistest.SharedServer())
	client, err := tier.NewClient(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	cache, err := tier.New(client, tier.Config[string, int]{Name: "product", TTL: time.Hour, Load: load})
	require.NoError(t, err)
	return client, cache
}

func TestSpans(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	cfg := tier.ClientConfig{Prefix: redistest.Prefix(), Trace: tierotel.Spans(provider)}
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")

	_, waiter := newCache(t, cfg, func(context.Context, string) (int, error) { return 1, nil })
	waited := make(chan error)
	var inLoader trace.SpanContext
	_, holder := newCache(t, cfg, func(loadCtx context.Context, key string) (int, error) {
		inLoader = trace.SpanContextFromContext(loadCtx)
		go func() { _, err := waiter.Get(ctx, key); waited <- err }()
		assert.Eventually(t, func() bool { return waiter.Stats().LeaseWaits == 1 }, 10*time.Second, time.Millisecond)
		return 0, errors.New("no luck with " + key)
	})
	_, err := holder.Get(ctx, "private")
	require.Error(t, err)
	require.NoError(t, <-waited)
	_, err = waiter.Get(ctx, "private") // an L1 hit, which has no span
	require.NoError(t, err)
	require.NoError(t, waiter.Publish(ctx, "private"))
	require.Eventually(t, func() bool { return len(recorder.Ended()) == len(recorder.Started())-1 }, 10*time.Second, time.Millisecond)

	var names []string
	for _, span := range recorder.Ended() {
		names = append(names, span.Name())
		assert.Equal(t, request.SpanContext().SpanID(), span.Parent().SpanID())
		assert.Equal(t, []attribute.KeyValue{attribute.String("cache", "product")}, span.Attributes())
		assert.Equal(t, span.SpanContext().Equal(inLoader), span.Status().Code == codes.Error)
		assert.NotContains(t, span.Status().Description, "private")
	}
	assert.ElementsMatch(t, []string{"tiercache.l2", "tiercache.l2", "tiercache.lease_wait", "tiercache.load", "tiercache.load", "tiercache.write"}, names)
}

func TestMetrics(t *testing.T) {
	prefix, reader := redistest.Prefix(), sdkmetric.NewManualReader()
	client, cache := newCache(t, tier.ClientConfig{Prefix: prefix}, func(context.Context, string) (int, error) { return 1, nil })
	_, err := tierotel.Observe(client, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	require.NoError(t, err)
	for range 3 {
		_, err := cache.Get(t.Context(), "k")
		require.NoError(t, err)
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	byName := map[string]metricdata.Metrics{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		byName[m.Name] = m
	}
	hits := byName["tiercache.l1_hits"].Data.(metricdata.Sum[float64]).DataPoints[0]
	assert.InDelta(t, 2, hits.Value, 0)
	assert.Equal(t, attribute.NewSet(attribute.String("prefix", prefix), attribute.String("cache", "product")), hits.Attributes)
	assert.Equal(t, "By", byName["tiercache.l1_size"].Unit)
	assert.Positive(t, byName["tiercache.l1_size"].Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
}

// BenchmarkL2Miss is the cheapest read that has a span.
func BenchmarkL2Miss(b *testing.B) {
	for name, spans := range map[string]tier.TraceFunc{"off": nil, "on": tierotel.Spans(sdktrace.NewTracerProvider())} {
		b.Run("spans="+name, func(b *testing.B) {
			_, cache := newCache(b, tier.ClientConfig{Prefix: redistest.Prefix(), Trace: spans}, nil)
			for b.Loop() {
				_, _, _ = cache.Peek(b.Context(), "k")
			}
		})
	}
}
