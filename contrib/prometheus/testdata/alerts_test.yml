rule_files: [../alerts.yml, ../alerts-unpublished.yml]
evaluation_interval: 15s
tests:
  # After 40 minutes one cache falls on its source, and another just gets ten times as busy.
  - interval: 15s
    input_series:
      - {series: 'tiercache_loaded_keys_total{prefix="p",cache="falling"}', values: 0+150x160 27000+3000x20}
      - {series: 'tiercache_l1_hits_total{prefix="p",cache="falling"}', values: 0+15000x160 2412000+12000x20}
      - {series: 'tiercache_l2_hits_total{prefix="p",cache="falling"}', values: 0+0x181}
      - {series: 'tiercache_loaded_keys_total{prefix="p",cache="busier"}', values: 0+150x160 25500+1500x20}
      - {series: 'tiercache_l1_hits_total{prefix="p",cache="busier"}', values: 0+15000x160 2550000+150000x20}
      - {series: 'tiercache_l2_hits_total{prefix="p",cache="busier"}', values: 0+0x181}
    alert_rule_test:
      - {eval_time: 40m, alertname: TiercacheStampede, exp_alerts: []}
      - eval_time: 42m
        alertname: TiercacheStampede
        exp_alerts:
          - exp_labels: {prefix: p, cache: falling, severity: warning}
            exp_annotations: {summary: Loads of falling have tripled while its hit ratio has fallen.}

  - interval: 15s
    input_series:
      - {series: 'tiercache_since_proof_seconds{instance="blip"}', values: 0.2 5 0.3 0.1+0x10}
      - {series: 'tiercache_since_proof_seconds{instance="lost"}', values: 0.2+15x13}
      - {series: 'tiercache_queued_invalidations{instance="blip"}', values: 0 3 0+0x11}
      - {series: 'tiercache_queued_invalidations{instance="lost"}', values: 0+1x13}
      - {series: 'tiercache_gaps_total{instance="blip"}', values: 0 1+0x12}
      - {series: 'tiercache_gaps_total{instance="lost"}', values: 0+1x13}
    alert_rule_test:
      - eval_time: 3m
        alertname: TiercacheCoherenceLost
        exp_alerts:
          - exp_labels: {instance: lost, severity: critical}
            exp_annotations: {summary: lost cannot prove that its L1 is current.}
      - eval_time: 3m
        alertname: TiercacheInvalidationsStuck
        exp_alerts:
          - exp_labels: {instance: lost, severity: critical}
            exp_annotations: {summary: lost has invalidations that it cannot deliver.}
      - eval_time: 3m
        alertname: TiercacheMissingInvalidations
        exp_alerts:
          - exp_labels: {instance: lost, severity: warning}
            exp_annotations: {summary: lost keeps emptying its L1 because messages are lost.}

  - interval: 15s
    input_series:
      - {series: 'tiercache_shed_total{prefix="p",cache="burst"}', values: 0 5000+0x30}
      - {series: 'tiercache_abandoned_total{prefix="p",cache="burst"}', values: 0+1x31}
      - {series: 'tiercache_shed_total{prefix="p",cache="full"}', values: 0+300x31}
      - {series: 'tiercache_abandoned_total{prefix="p",cache="full"}', values: 0+0x31}
      - {series: 'tiercache_shed_total{prefix="p",cache="slow"}', values: 0+0x31}
      - {series: 'tiercache_abandoned_total{prefix="p",cache="slow"}', values: 0+300x31}
      - {series: 'tiercache_queued_keys{instance="a",cache="burst"}', values: 0 9000 200 3+0x28}
      - {series: 'tiercache_queued_keys{instance="a",cache="slow"}', values: 500+0x31}
      - {series: 'tiercache_refusals_total{instance="blip"}', values: 0 4+0x30}
      - {series: 'tiercache_refusals_total{instance="denied"}', values: 0+1x31}
      - {series: 'tiercache_unpublished_total{prefix="p",cache="careful"}', values: 0+0x31}
      - {series: 'tiercache_unpublished_total{prefix="p",cache="forgetful"}', values: 0+0x9 1+0x21}
    alert_rule_test:
      - {eval_time: 1m, alertname: TiercacheOverloaded, exp_alerts: []}
      - eval_time: 3m
        alertname: TiercacheOverloaded
        exp_alerts:
          - exp_labels: {prefix: p, cache: full, severity: critical}
            exp_annotations: {summary: The source of full cannot keep up with its misses.}
          - exp_labels: {prefix: p, cache: slow, severity: critical}
            exp_annotations: {summary: The source of slow cannot keep up with its misses.}
      - eval_time: 7m
        alertname: TiercacheLoadsQueued
        exp_alerts:
          - exp_labels: {instance: a, cache: slow, severity: warning}
            exp_annotations: {summary: Loads of slow keep queueing on a.}
      - eval_time: 7m
        alertname: TiercacheCommandsRefused
        exp_alerts:
          - exp_labels: {instance: denied, severity: warning}
            exp_annotations: {summary: "Redis refuses commands from denied, whose log names them."}
      - eval_time: 7m
        alertname: TiercachePublishForgotten
        exp_alerts:
          - exp_labels: {prefix: p, cache: forgetful, severity: warning}
            exp_annotations: {summary: "A value of forgetful changed in its source, and nobody published it."}
