# Load this file if every write to your sources is meant to be published. Leave out the
# caches that rely on their TTL, with a matcher such as {cache!~"rates|weather"}.
groups:
  - name: tiercache-unpublished
    rules:
      - alert: TiercachePublishForgotten
        expr: sum by (prefix, cache) (increase(tiercache_unpublished_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A value of {{ $labels.cache }} changed in its source, and nobody published it.
