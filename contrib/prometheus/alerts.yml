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

      # Callers are turned away, or give up before their load's turn has come.
      - alert: TiercacheOverloaded
        expr: sum by (prefix, cache) (rate(tiercache_shed_total[1m]) + rate(tiercache_abandoned_total[1m])) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The source of {{ $labels.cache }} cannot keep up with its misses.

      - alert: TiercacheLoadsQueued
        expr: tiercache_queued_keys > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Loads of {{ $labels.cache }} keep queueing on {{ $labels.instance }}.

      - alert: TiercacheCommandsRefused
        expr: rate(tiercache_refusals_total[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis refuses commands from {{ $labels.instance }}, whose log names them.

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
