# For prometheus-sql-exporter; see docs/operations.md.
jobs:
  - name: fastnotify
    interval: 15s
    connections:
      # One for each server: a member of pg_monitor, in a database with the extension.
      - postgres://prometheus@127.0.0.1:5432/postgres?sslmode=disable
    queries:
      - name: fastnotify
        help: The columns of pg_stat_fastnotify
        values:
          - sent
          - sent_through_core
          - delivered
          - unheard
          - wakeups
          - wakeups_saved
          - wakeups_by_signal
          - queue_full_refusals
          - queue_full_disconnects
          - subscriptions_expired
          - memory_bytes
          - memory_limit
          - disk_bytes
          - queue_limit
          - queue_usage
          - core_queue_usage
          - registry_bytes
          - registry_limit
          - delivered_by_courier
          - pauses
          - undeliverable
          - groups_abandoned
          - discarded
          - collected_at
        query: SELECT *, extract(epoch FROM now())::float8 AS collected_at FROM pg_stat_fastnotify

      # The labels come from pg_database, so that a series goes to zero when its
      # last reader leaves.
      - name: fastnotify_backlog
        help: What listeners, subscriptions and worker groups have not been delivered
        labels: [kind, datname]
        values: [readers, pending, pending_bytes, lag_seconds]
        query: |
          SELECT kind, datname::text, count(datid) AS readers,
                 coalesce(sum(pending), 0)::float8 AS pending,
                 coalesce(sum(pending_bytes), 0)::float8 AS pending_bytes,
                 coalesce(extract(epoch FROM max(lag)), 0)::float8 AS lag_seconds
          FROM pg_database
          CROSS JOIN unnest(ARRAY['listener', 'subscription', 'durable', 'group']) AS kind
          LEFT JOIN (SELECT 'listener' AS kind, datid, datname, pending, pending_bytes, lag
                     FROM pg_stat_fastnotify_listeners
                     UNION ALL
                     SELECT CASE WHEN durable THEN 'durable' ELSE 'subscription' END,
                            datid, datname, pending, pending_bytes, lag
                     FROM pg_stat_fastnotify_subscriptions
                     UNION ALL
                     SELECT 'group', datid, datname, pending, pending_bytes, lag
                     FROM pg_stat_fastnotify_groups) AS readers USING (kind, datname)
          WHERE NOT datistemplate
          GROUP BY kind, datname

      - name: fastnotify_durable
        help: How close durable subscriptions are to stopping senders, how many have a gap, their failed rows and their history
        labels: [datname]
        values: [backlog_usage, gaps, taken, waiting, dead, retained_bytes]
        query: |
          SELECT d.datname::text, coalesce(max(backlog_usage), 0) AS backlog_usage,
                 count(*) FILTER (WHERE gap) AS gaps, coalesce(sum(taken), 0)::float8 AS taken,
                 coalesce(sum(waiting), 0)::float8 AS waiting, coalesce(sum(dead), 0)::float8 AS dead,
                 coalesce(sum(retained_bytes), 0)::float8 AS retained_bytes
          FROM pg_database d
          LEFT JOIN pg_stat_fastnotify_subscriptions ON datid = d.oid AND durable
          WHERE NOT datistemplate
          GROUP BY d.datname

      - name: fastnotify_bypasses
        help: What was sent past the fast path
        labels: [datname]
        values: [without_extension, not_accelerated, outside_plan]
        query: |
          SELECT d.datname::text, coalesce(without_extension, 0) AS without_extension,
                 coalesce(not_accelerated, 0) AS not_accelerated,
                 coalesce(outside_plan, 0) AS outside_plan
          FROM pg_database d LEFT JOIN pg_stat_fastnotify_bypasses ON datid = d.oid
          WHERE NOT datistemplate

      - name: fastnotify_couriers
        help: The couriers that are running, and the listeners that they write for
        values: [running, listeners]
        query: |
          SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'fastnotify courier') AS running,
                 (SELECT count(courier_pid) FROM pg_stat_fastnotify_listeners) AS listeners

      - name: fastnotify_latency
        help: Deliveries within so many seconds of their commit
        labels: [le]
        values: [deliveries]
        query: |
          SELECT coalesce(extract(epoch FROM upper_bound)::text, '+Inf') AS le,
                 (sum(deliveries) OVER (ORDER BY upper_bound))::float8 AS deliveries
          FROM pg_stat_fastnotify_latency
