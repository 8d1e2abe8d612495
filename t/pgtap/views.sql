-- The statistics views: their columns, their privileges, and what one session can show.

\set ON_ERROR_STOP on
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS fastnotify;
SELECT plan(39);

CREATE TEMP TABLE expected (view name, columns text);
INSERT INTO expected VALUES
    ('pg_stat_fastnotify',
     'sent int8, sent_through_core int8, delivered int8, unheard int8, wakeups int8, '
     'wakeups_saved int8, wakeups_by_signal int8, queue_full_refusals int8, '
     'queue_full_disconnects int8, subscriptions_expired int8, memory_bytes int8, '
     'memory_limit int8, disk_bytes int8, queue_limit int8, queue_usage float8, '
     'core_queue_usage float8, registry_bytes int8, registry_limit int8, stats_reset timestamptz, '
     'delivered_by_courier int8, pauses int8, undeliverable int8, groups_abandoned int8, '
     'discarded int8, last_unheard_database text, last_unheard_channel text'),
    ('pg_stat_fastnotify_listeners',
     'pid int4, datid oid, datname name, usesysid oid, usename name, state text, channels int8, '
     'also_core bool, pending int8, pending_bytes int8, lag interval, stall_reason text, '
     'blocked_by int4, delivered int8, last_delivery timestamptz, courier_pid int4'),
    ('pg_stat_fastnotify_channels',
     'datid oid, datname name, channel text, is_prefix bool, listeners int4, listener_pids _int4, '
     'subscriptions int4, worker_groups int4, sent int8, sent_bytes int8, last_send timestamptz'),
    ('pg_stat_fastnotify_subscriptions',
     'datid oid, datname name, usesysid oid, usename name, name text, channels _text, '
     'pending int8, pending_bytes int8, lag interval, blocked_by int4, delivered int8, '
     'last_delivery timestamptz, last_used timestamptz, prefixes _text, durable bool, '
     'taken int8, backlog_limit int8, backlog_usage float8, gap bool, taker_pids _int4, '
     'taken_lag interval, waiting int8, dead int8, lacks_privilege bool, ordered bool, '
     'retry_delay interval, max_attempts int4, retain interval, history_only bool, '
     'retained int8, retained_bytes int8'),
    ('pg_stat_fastnotify_bypasses',
     'datid oid, datname name, without_extension int8, not_accelerated int8, outside_plan int8, '
     'last_bypass timestamptz'),
    ('pg_stat_fastnotify_groups',
     'datid oid, datname name, usesysid oid, usename name, worker_group text, channel text, '
     'member_pids _int4, idle_members int4, pending int8, pending_bytes int8, lag interval, '
     'blocked_by int4, delivered int8, last_delivery timestamptz'),
    ('pg_stat_fastnotify_latency', 'upper_bound interval, deliveries int8'),
    ('pg_stat_fastnotify_standby',
     'pid int4, state text, replicate_channels text, read_lsn pg_lsn, replay_lsn pg_lsn, '
     'lag_bytes int8, lag interval, transactions int8');

SELECT has_view(view) FROM expected;
SELECT is((SELECT string_agg(attname || ' ' || typname, ', ' ORDER BY attnum)
           FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
           WHERE attrelid = view::text::regclass),
          columns, 'the columns of ' || view)
FROM expected;
SELECT ok(has_table_privilege('public', view, 'SELECT'), 'anyone may read ' || view) FROM expected;
SELECT ok(NOT has_function_privilege(role, 'fastnotify_stats_reset()', 'EXECUTE'),
          role || ' may not reset')
FROM unnest('{public,pg_monitor}'::text[]) role;

SELECT results_eq('SELECT upper_bound FROM pg_stat_fastnotify_latency',
                  $$SELECT CASE WHEN n < 31 THEN interval '1us' * 2 ^ n END
                    FROM generate_series(0, 31) n$$,
                  'each bound is twice the one before');

-- psql prints notifications, which are not test results.
\o /dev/null
SELECT fastnotify_listen('stat'), fastnotify_listen('stat', 'crew'),
       fastnotify_subscribe('stat feed', '{stat}'), fastnotify_stats_reset();
SELECT fastnotify_notify('stat', 'hello'), fastnotify_notify('stat nobody');
\o

PREPARE server AS SELECT sent, delivered, unheard FROM pg_stat_fastnotify;
PREPARE listener AS
    SELECT usename = session_user, channels, pending, delivered
    FROM pg_stat_fastnotify_listeners WHERE pid = pg_backend_pid();
PREPARE channel AS
    SELECT listener_pids = ARRAY[pg_backend_pid()], subscriptions, worker_groups, sent, sent_bytes
    FROM pg_stat_fastnotify_channels WHERE channel = 'stat';

SELECT row_eq('server', ROW(2::int8, 2::int8, 1::int8), 'the server counts');
SELECT is(sum(deliveries), 2.0, 'the histogram has each delivery') FROM pg_stat_fastnotify_latency;
SELECT row_eq('listener', ROW(true, 2::int8, 0::int8, 1::int8), 'the listener');
SELECT row_eq('channel', ROW(true, 1, 1, 1::int8, 9::int8), 'the channel');
SELECT is((channels, pending, pending_bytes)::text, '({stat},1,9)', 'the subscription')
FROM pg_stat_fastnotify_subscriptions WHERE name = 'stat feed';
SELECT is((channel, pending, delivered)::text, '(stat,0,1)', 'the group')
FROM pg_stat_fastnotify_groups WHERE worker_group = 'crew';

BEGIN;
CREATE ROLE fastnotify_plain;
CREATE ROLE fastnotify_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA tap TO fastnotify_plain, fastnotify_monitor;

SET ROLE fastnotify_monitor;
SELECT row_eq('listener', ROW(true, 2::int8, 0::int8, 1::int8), 'a monitor sees the listener');
SELECT isnt_empty('channel', 'and the channel');

SET ROLE fastnotify_plain;
SELECT row_eq('server', ROW(2::int8, 2::int8, 1::int8), 'a plain role sees the counts');
SELECT row_eq('listener', ROW(true, NULL::int8, NULL::int8, NULL::int8), 'and who listens');
SELECT is_empty('channel', 'but not on what');
SELECT throws_ok('SELECT fastnotify_stats_reset()', '42501', NULL, 'and cannot reset');

RESET ROLE;
SELECT * FROM finish();
ROLLBACK;

DO $$BEGIN PERFORM fastnotify_unsubscribe('stat feed'); END$$;
