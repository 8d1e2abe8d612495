# Prometheus rules for the metrics of sql_exporter.yml.  docs/monitoring.md has the remedies.
groups:
  - name: fastnotify
    rules:
      - alert: FastnotifyLag
        expr: sql_fastnotify_backlog{col="lag_seconds"} > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            A {{ $labels.kind }} in database {{ $labels.datname }} on {{ $labels.host }}
            is {{ $value | humanizeDuration }} behind.

      - alert: FastnotifyQueueFilling
        expr: sql_fastnotify{col="queue_usage"} > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The fastnotify queue on {{ $labels.host }} is {{ $value | humanizePercentage }} full.

      # Senders can be refused from three quarters on.
      - alert: FastnotifyQueueNearlyFull
        expr: sql_fastnotify{col="queue_usage"} > 0.6
        labels:
          severity: critical
        annotations:
          summary: The fastnotify queue on {{ $labels.host }} is {{ $value | humanizePercentage }} full.

      - alert: FastnotifyCoreQueueFilling
        expr: sql_fastnotify{col="core_queue_usage"} > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The NOTIFY queue on {{ $labels.host }} is {{ $value | humanizePercentage }} full.

      # One role can use three quarters.
      - alert: FastnotifyRegistryFilling
        expr: >-
          sql_fastnotify{col="registry_bytes"} / ignoring (col) sql_fastnotify{col="registry_limit"}
          > 0.6
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The channel registry on {{ $labels.host }} is {{ $value | humanizePercentage }} full.

      - alert: FastnotifySendersRefused
        expr: increase(sql_fastnotify{col="queue_full_refusals"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Transactions on {{ $labels.host }} fail because the fastnotify queue is full.

      - alert: FastnotifyBacklogDiscarded
        expr: increase(sql_fastnotify{col=~"queue_full_disconnects|subscriptions_expired"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A listener or subscription on {{ $labels.host }} was ended ({{ $labels.col }}).
