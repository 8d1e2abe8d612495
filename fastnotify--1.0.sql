\echo Use "CREATE EXTENSION fastnotify" to load this file. \quit

-- Listening and sending

CREATE FUNCTION fastnotify_listen(channel text, worker_group text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unlisten(channel text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unlisten_all()
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_listen_prefix(prefix text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unlisten_prefix(prefix text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_listening_channels()
RETURNS SETOF text AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED ROWS 10;

CREATE FUNCTION fastnotify_notify(channel text, payload text DEFAULT '',
                                  deduplicate boolean DEFAULT true)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

-- Subscriptions

CREATE FUNCTION fastnotify_subscribe(name text, channels text[], resume boolean DEFAULT false)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unsubscribe(name text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_fetch(name text, after text, max_count integer DEFAULT 1000)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer,
               commit_time timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_wait(name text, after text, timeout interval)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- Views.  Their functions hide what the caller may not see.

CREATE FUNCTION fastnotify_stat_server(
    OUT sent bigint, OUT sent_through_core bigint, OUT delivered bigint, OUT unheard bigint,
    OUT wakeups bigint, OUT wakeups_saved bigint, OUT wakeups_by_signal bigint,
    OUT queue_full_refusals bigint, OUT queue_full_disconnects bigint,
    OUT subscriptions_expired bigint,
    OUT memory_bytes bigint, OUT memory_limit bigint,
    OUT disk_bytes bigint, OUT queue_limit bigint,
    OUT queue_usage float8, OUT core_queue_usage float8,
    OUT registry_bytes bigint, OUT registry_limit bigint,
    OUT stats_reset timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

CREATE VIEW pg_stat_fastnotify AS SELECT * FROM fastnotify_stat_server();

CREATE FUNCTION fastnotify_stat_listeners(
    OUT pid integer, OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT state text, OUT channels bigint, OUT also_core boolean,
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval,
    OUT stall_reason text, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW pg_stat_fastnotify_listeners AS SELECT * FROM fastnotify_stat_listeners();

CREATE FUNCTION fastnotify_stat_channels(
    OUT datid oid, OUT datname name, OUT channel text, OUT is_prefix boolean,
    OUT listeners integer, OUT listener_pids integer[],
    OUT subscriptions integer, OUT worker_groups integer,
    OUT sent bigint, OUT sent_bytes bigint, OUT last_send timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

CREATE VIEW pg_stat_fastnotify_channels AS SELECT * FROM fastnotify_stat_channels();

CREATE FUNCTION fastnotify_stat_subscriptions(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW pg_stat_fastnotify_subscriptions AS SELECT * FROM fastnotify_stat_subscriptions();

CREATE FUNCTION fastnotify_stat_groups(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT worker_group text, OUT channel text, OUT member_pids integer[], OUT idle_members integer,
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW pg_stat_fastnotify_groups AS SELECT * FROM fastnotify_stat_groups();

CREATE FUNCTION fastnotify_stat_latency(OUT upper_bound interval, OUT deliveries bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 32;

CREATE VIEW pg_stat_fastnotify_latency AS SELECT * FROM fastnotify_stat_latency();

CREATE FUNCTION fastnotify_stat_standby(
    OUT pid integer, OUT state text, OUT replicate_channels text,
    OUT read_lsn pg_lsn, OUT replay_lsn pg_lsn, OUT lag_bytes bigint, OUT lag interval,
    OUT transactions bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

CREATE VIEW pg_stat_fastnotify_standby AS SELECT * FROM fastnotify_stat_standby();

CREATE FUNCTION fastnotify_stats_reset()
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

-- Stand-ins that plans call in place of three built-in functions.  Whoever may
-- call the built-in must be able to call its stand-in, so they live in
-- pg_catalog, out of reach of a REVOKE on the extension's schema.  The library
-- checks the built-in's privileges.

CREATE FUNCTION pg_catalog.fastnotify_pg_notify(text, text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

CREATE FUNCTION pg_catalog.fastnotify_pg_listening_channels()
RETURNS SETOF text AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED ROWS 10;

CREATE FUNCTION pg_catalog.fastnotify_pg_notification_queue_usage()
RETURNS float8 AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

-- Privileges.  These grants hold whatever the default privileges are.

GRANT EXECUTE ON FUNCTION
    pg_catalog.fastnotify_pg_notify(text, text), pg_catalog.fastnotify_pg_listening_channels(),
    pg_catalog.fastnotify_pg_notification_queue_usage(),
    fastnotify_stat_server(), fastnotify_stat_listeners(), fastnotify_stat_channels(),
    fastnotify_stat_subscriptions(), fastnotify_stat_groups(), fastnotify_stat_latency(),
    fastnotify_stat_standby()
TO PUBLIC;

GRANT SELECT ON
    pg_stat_fastnotify, pg_stat_fastnotify_listeners, pg_stat_fastnotify_channels,
    pg_stat_fastnotify_subscriptions, pg_stat_fastnotify_groups, pg_stat_fastnotify_latency,
    pg_stat_fastnotify_standby
TO PUBLIC;

REVOKE ALL ON FUNCTION fastnotify_listen_prefix(text), fastnotify_stats_reset() FROM PUBLIC;
