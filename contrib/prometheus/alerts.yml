groups:
  - name: tiercache
    rules:
      - record: cache:tiercache:loads_per_second
        expr: sum by (prefix, cache) (rate(tiercache_loaded_keys_total[1m]))
      - record: cache:tiercache:hits_per_second
        expr: sum by (prefix, cache) (rate(tiercache_l1_hits_total[1m]) + rate(tiercache_l2_hits_total[1m]))
      - record: cache:tiercache:hit_ratio
        expr: cache:tiercache:hits_per_second / (cache:tiercache:hits_per_second + cache:tiercache:loads_per_second > 0)

      # More traffic alone raises the loads, but not their share.
      - alert: TiercacheStampede
        expr: |
          cache:tiercache:loads_per_second > 10
          and cache:tiercache:loads_per_second > 3 * avg_over_time(cache:tiercache:loads_per_second[30m] offset 5m)
          and cache:tiercache:hit_ratio < avg_over_time(cache:tiercache:hit_ratio[30m] offset 5m) - 0.05
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Loads of {{ $labels.cache }} have tripled while its hit ratio has fallen.

      # 2 is the default MaxStaleness.
      - alert: TiercacheCoherenceLost
        expr: tiercache_since_proof_seconds > 2
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot prove that its L1 is current."

      - alert: TiercacheInvalidationsStuck
        expr: tiercache_queued_invalidations > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has invalidations that it cannot deliver."

      - alert: TiercacheMissingInvalidations
        expr: increase(tiercache_gaps_total[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps emptying its L1 because messages are lost."
