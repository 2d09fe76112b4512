// Package tierprom exports a Client's statistics to Prometheus. They are read when
// Prometheus scrapes, so the cache does no extra work.
package tierprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/contrib/internal/metrics"
	"github.com/tiercache/tiercache/tier"
)

// Collector is a prometheus.Collector for a Client and its caches, later ones included.
type Collector struct {
	client   *tier.Client
	ofClient []described[tier.ClientStats]
	ofCache  []described[tier.Stats]
}

// NewCollector returns a Collector. Several can share a registry if their Clients'
// prefixes differ.
func NewCollector(client *tier.Client) *Collector {
	prefix := prometheus.Labels{"prefix": client.Stats().Prefix}
	return &Collector{client, describe(metrics.OfClient, prefix), describe(metrics.OfCache, prefix, "cache")}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, m := range c.ofClient {
		descs <- m.desc
	}
	for _, m := range c.ofCache {
		descs <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	stats := c.client.Stats()
	collect(out, c.ofClient, stats)
	for name, cache := range stats.Caches {
		collect(out, c.ofCache, cache, name)
	}
}

type described[S any] struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(S) float64
}

func describe[S any](list []metrics.Metric[S], constant prometheus.Labels, labels ...string) (all []described[S]) {
	for _, m := range list {
		name, kind := "tiercache_"+m.Name, prometheus.GaugeValue
		if m.Unit != "" {
			name += "_" + m.Unit
		}
		if m.Counter {
			name, kind = name+"_total", prometheus.CounterValue
		}
		all = append(all, described[S]{prometheus.NewDesc(name, m.Help, labels, constant), kind, m.Read})
	}
	return all
}

func collect[S any](out chan<- prometheus.Metric, list []described[S], stats S, labels ...string) {
	for _, m := range list {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.read(stats), labels...)
	}
}
