// Package tierotel exports a Client's statistics and the slow stages of its reads and
// writes to OpenTelemetry. No attribute holds a key or a value.
package tierotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/contrib/internal/metrics"
	"github.com/tiercache/tiercache/tier"
)

const scope = "github.com/tiercache/tiercache/contrib/otel"

// Spans returns a tier.ClientConfig.Trace that makes the spans "tiercache.l2",
// "tiercache.lease_wait", "tiercache.load" and "tiercache.write". A loader's own spans
// are children of "tiercache.load".
func Spans(provider trace.TracerProvider) tier.TraceFunc {
	tracer := provider.Tracer(scope)
	return func(ctx context.Context, cache string, stage tier.Stage) (context.Context, func(error)) {
		ctx, span := tracer.Start(ctx, "tiercache."+string(stage), trace.WithAttributes(attribute.String("cache", cache)))
		return ctx, func(err error) {
			if err != nil {
				span.SetStatus(codes.Error, fmt.Sprintf("%T", err)) // its text may quote a key or a value
			}
			span.End()
		}
	}
}

// Observe reports a Client's statistics, those of later caches included, until the
// registration is unregistered. They are read when metrics are collected.
func Observe(client *tier.Client, provider metric.MeterProvider) (metric.Registration, error) {
	meter := provider.Meter(scope)
	ofClient, clientErr := instruments(meter, metrics.OfClient)
	ofCache, cacheErr := instruments(meter, metrics.OfCache)
	if err := errors.Join(clientErr, cacheErr); err != nil {
		return nil, err
	}
	var all []metric.Observable
	for _, instrument := range append(ofClient, ofCache...) {
		all = append(all, instrument)
	}
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		stats := client.Stats()
		prefix := attribute.String("prefix", stats.Prefix)
		for i, m := range metrics.OfClient {
			observer.ObserveFloat64(ofClient[i], m.Read(stats), metric.WithAttributes(prefix))
		}
		for name, cache := range stats.Caches {
			labels := metric.WithAttributes(prefix, attribute.String("cache", name))
			for i, m := range metrics.OfCache {
				observer.ObserveFloat64(ofCache[i], m.Read(cache), labels)
			}
		}
		return nil
	}, all...)
}

func instruments[S any](meter metric.Meter, list []metrics.Metric[S]) (all []metric.Float64Observable, err error) {
	all = make([]metric.Float64Observable, len(list))
	for i, m := range list {
		name, help := "tiercache."+m.Name, metric.WithDescription(m.Help)
		unit := metric.WithUnit(map[string]string{"seconds": "s", "bytes": "By", "ratio": "1"}[m.Unit])
		if m.Counter {
			all[i], err = meter.Float64ObservableCounter(name, help, unit)
		} else {
			all[i], err = meter.Float64ObservableGauge(name, help, unit)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
