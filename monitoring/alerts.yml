# Prometheus rules for the metrics of sql_exporter.yml.  docs/operations.md has the remedies.
groups:
  - name: fastnotify
    rules:
      # The exporter keeps serving a query's last values when it fails or hangs, and all other
      # rules then see a server on which nothing changes.
      - alert: FastnotifyMetricsStale
        expr: >-
          group by (host) (
            sql_exporter_last_scrape_failed{sql_job="fastnotify"} > 0
            or changes(sql_fastnotify{col="collected_at"}[3m]) == 0)
          or absent(sql_fastnotify)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            The fastnotify metrics of {{ or $labels.host "all servers" }} are out of date,
            so no other alert can fire; the exporter's log says why.

      - alert: FastnotifyLag
        expr: sql_fastnotify_backlog{col="lag_seconds"} > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            A reader ({{ $labels.kind }}) in database {{ $labels.datname }} on {{ $labels.host }}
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

      - alert: FastnotifyDurableFilling
        expr: sql_fastnotify_durable{col="backlog_usage"} > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            A durable subscription in database {{ $labels.datname }} on {{ $labels.host }}
            has {{ $value | humanizePercentage }} of the backlog that stops its senders.

      - alert: FastnotifyDurableNearlyFull
        expr: sql_fastnotify_durable{col="backlog_usage"} > 0.75
        labels:
          severity: critical
        annotations:
          summary: >-
            A durable subscription in database {{ $labels.datname }} on {{ $labels.host }}
            has {{ $value | humanizePercentage }} of the backlog that stops its senders.

      - alert: FastnotifyDurableGap
        expr: sql_fastnotify_durable{col="gaps"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            A durable subscription in database {{ $labels.datname }} on {{ $labels.host }}
            may have missed notifications, and its reader has not resynchronized.

      - alert: FastnotifyDurableDead
        expr: sql_fastnotify_durable{col="dead"} > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            Durable subscriptions in database {{ $labels.datname }} on {{ $labels.host }}
            have {{ $value }} dead rows; fastnotify_failed() lists them.

      - alert: FastnotifyBacklogDiscarded
        expr: >-
          increase(sql_fastnotify{
            col=~"queue_full_disconnects|subscriptions_expired|groups_abandoned|discarded"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Backlog on {{ $labels.host }} was discarded ({{ $labels.col }}); the server log says whose.

      - alert: FastnotifyUndeliverable
        expr: increase(sql_fastnotify{col="undeliverable"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Notifications on {{ $labels.host }} could not be delivered; the server log says why.

      # Switching acceleration off is a choice, and raises no alert.
      - alert: FastnotifyBypassed
        expr: increase(sql_fastnotify_bypasses{col="without_extension"}[5m]) > 0
        labels:
          severity: info
        annotations:
          summary: Database {{ $labels.datname }} on {{ $labels.host }} notifies without the extension.
