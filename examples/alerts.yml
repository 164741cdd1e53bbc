# Prometheus alert rules for `penstock serve --listen`. Set the limits to suit your pipelines.
groups:
  - name: penstock
    rules:
      # A failing pipeline passes between these two states as it restarts.
      - alert: PenstockStuck
        expr: sum by (instance, pipeline) (penstock_state{state=~"failed|retrying"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.pipeline }} is stuck; `penstock status` says why"

      - alert: PenstockRestarting
        expr: increase(penstock_restarts_total[1h]) > 10
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.pipeline }} keeps failing and recovering"

      - alert: PenstockLagging
        expr: penstock_lag_seconds > 300
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.pipeline }} is over five minutes behind its source"

      - alert: PenstockBacklogGrowing
        expr: deriv(penstock_backlog_records[15m]) > 0 or deriv(penstock_backlog_bytes[15m]) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.pipeline }} does not keep up"

      - alert: PenstockSkipping
        expr: increase(penstock_records_total{outcome="skipped"}[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.pipeline }} is skipping records"

      - alert: PenstockDeadLettersWaiting
        expr: penstock_dead_letters > 0
        for: 1d
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.pipeline }} has dead letters to replay or purge"

      # The version before it is only in memory, so the next restart would fail.
      - alert: PenstockChangeRefused
        expr: penstock_refused_changes > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "An edit or a plugin of {{ $labels.pipeline }} was refused"

      # Meanwhile its source may drop old records, or a replication slot fill its server's disk.
      - alert: PenstockLeftPaused
        expr: penstock_state{state="paused"} > 0
        for: 6h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.pipeline }} is still paused"
