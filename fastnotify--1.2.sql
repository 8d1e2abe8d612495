\echo Use "CREATE EXTENSION fastnotify" to load this file. \quit

-- This script runs as a superuser, in a schema where other roles may have created objects.
-- So that none of theirs is used in place of ours or the server's, each script keeps to
-- these rules:
--
-- * It searches only pg_catalog, and qualifies the names of the extension's objects.
-- * It names a function with its argument types, also in a GRANT.
-- * It keeps the schema's placeholder out of comments and out of the pattern of format(),
--   since a schema's name may contain a line break or a percent sign.
--
-- A change here needs its counterpart in fastnotify--1.1--1.2.sql.

SET LOCAL search_path = pg_catalog, pg_temp;

-- Listening and sending

CREATE FUNCTION @extschema@.fastnotify_listen(channel text, worker_group text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unlisten(channel text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unlisten_all()
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_listen_prefix(prefix text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unlisten_prefix(prefix text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_listening_channels()
RETURNS SETOF text AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED ROWS 10;

CREATE FUNCTION @extschema@.fastnotify_notify(
    channel text, payload text DEFAULT '', deduplicate boolean DEFAULT true)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

-- Subscriptions

CREATE FUNCTION @extschema@.fastnotify_subscribe(
    name text, channels text[] DEFAULT NULL, resume boolean DEFAULT false,
    durable boolean DEFAULT NULL, prefixes text[] DEFAULT NULL)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

-- Whoever may execute this function may create durable subscriptions.
CREATE FUNCTION @extschema@.fastnotify_subscribe_durable(name text, channels text[])
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unsubscribe(name text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_add_channel(
    name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_remove_channel(
    name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_fetch(name text, after text, max_count integer DEFAULT 1000)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer,
               commit_time timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_take(name text, max_count integer DEFAULT 100)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer,
               commit_time timestamptz, attempts integer)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_wait(name text, after text, timeout interval)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_configure(
    name text, ordered boolean DEFAULT NULL, retry_delay interval DEFAULT NULL,
    max_attempts integer DEFAULT NULL, retain interval DEFAULT NULL,
    history_only boolean DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_retry(
    name text, id text, delay interval DEFAULT NULL, error text DEFAULT NULL)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_discard(name text, id text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_failed(name text)
RETURNS TABLE (id text, channel text, payload text, attempts integer, error text,
               retry_at timestamptz, dead boolean)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_read(
    name text, after text, channels text[] DEFAULT NULL, max_count integer DEFAULT 1000)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer, commit_time timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_position(name text)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_seek(
    name text, after text DEFAULT NULL, since timestamptz DEFAULT NULL)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

-- Watching tables

CREATE FUNCTION @extschema@.fastnotify_watch(
    "table" regclass, channel text, columns text[] DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unwatch("table" regclass)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_add_watch(
    name text, "table" regclass, channel text, columns text[] DEFAULT NULL,
    changes_only boolean DEFAULT false, old_values boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_drop_watch(name text, "table" regclass)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_watches_of(oid)
RETURNS TABLE (name text, channel text, columns text[], changes_only boolean, old_values boolean,
               enabled boolean)
AS 'MODULE_PATHNAME' LANGUAGE C STRICT STABLE ROWS 1;

-- Whoever restores a watched table or adds a partition to it must be able to name this
-- function, so it lives in pg_catalog.  The library lets only a table's owner use it.
CREATE FUNCTION pg_catalog.fastnotify_watch_trigger()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE VIEW @extschema@.fastnotify_watches AS
SELECT t.tgrelid::regclass AS relid, w.*
FROM (SELECT DISTINCT tgrelid FROM pg_trigger
      WHERE tgfoid = 'pg_catalog.fastnotify_watch_trigger()'::regprocedure AND tgparentid = 0) t,
     @extschema@.fastnotify_watches_of(t.tgrelid) w;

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

-- Statistics.  The views' functions hide what the caller may not see.  A released function
-- cannot get more columns, so a view takes later ones from a further function.

CREATE FUNCTION @extschema@.fastnotify_stat_server(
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

CREATE FUNCTION @extschema@.fastnotify_stat_server_extra(
    OUT delivered_by_courier bigint, OUT pauses bigint, OUT undeliverable bigint,
    OUT groups_abandoned bigint, OUT discarded bigint,
    OUT last_unheard_database text, OUT last_unheard_channel text)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

CREATE VIEW @extschema@.pg_stat_fastnotify AS
SELECT * FROM @extschema@.fastnotify_stat_server(), @extschema@.fastnotify_stat_server_extra();

CREATE FUNCTION @extschema@.fastnotify_stat_listeners(
    OUT pid integer, OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT state text, OUT channels bigint, OUT also_core boolean,
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval,
    OUT stall_reason text, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_stat_loans(OUT pid integer, OUT courier_pid integer)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW @extschema@.pg_stat_fastnotify_listeners AS
SELECT * FROM @extschema@.fastnotify_stat_listeners()
LEFT JOIN @extschema@.fastnotify_stat_loans() USING (pid);

CREATE FUNCTION @extschema@.fastnotify_stat_channels(
    OUT datid oid, OUT datname name, OUT channel text, OUT is_prefix boolean,
    OUT listeners integer, OUT listener_pids integer[],
    OUT subscriptions integer, OUT worker_groups integer,
    OUT sent bigint, OUT sent_bytes bigint, OUT last_send timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

CREATE VIEW @extschema@.pg_stat_fastnotify_channels AS
SELECT * FROM @extschema@.fastnotify_stat_channels();

CREATE FUNCTION @extschema@.fastnotify_stat_subscriptions(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_stat_subscriptions_extra(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz,
    OUT prefixes text[], OUT durable boolean, OUT taken bigint,
    OUT backlog_limit bigint, OUT backlog_usage float8, OUT gap boolean)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'fastnotify_stat_subscriptions'
LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_stat_subscriptions_full(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz,
    OUT prefixes text[], OUT durable boolean, OUT taken bigint,
    OUT backlog_limit bigint, OUT backlog_usage float8, OUT gap boolean,
    OUT taker_pids integer[], OUT taken_lag interval, OUT waiting bigint, OUT dead bigint,
    OUT lacks_privilege boolean,
    OUT ordered boolean, OUT retry_delay interval, OUT max_attempts integer,
    OUT retain interval, OUT history_only boolean, OUT retained bigint, OUT retained_bytes bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'fastnotify_stat_subscriptions'
LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW @extschema@.pg_stat_fastnotify_subscriptions AS
SELECT * FROM @extschema@.fastnotify_stat_subscriptions_full();

CREATE FUNCTION @extschema@.fastnotify_stat_groups(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT worker_group text, OUT channel text, OUT member_pids integer[], OUT idle_members integer,
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

CREATE VIEW @extschema@.pg_stat_fastnotify_groups AS
SELECT * FROM @extschema@.fastnotify_stat_groups();

CREATE FUNCTION @extschema@.fastnotify_stat_latency(OUT upper_bound interval, OUT deliveries bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 32;

CREATE VIEW @extschema@.pg_stat_fastnotify_latency AS
SELECT * FROM @extschema@.fastnotify_stat_latency();

CREATE FUNCTION @extschema@.fastnotify_stat_standby(
    OUT pid integer, OUT state text, OUT replicate_channels text,
    OUT read_lsn pg_lsn, OUT replay_lsn pg_lsn, OUT lag_bytes bigint, OUT lag interval,
    OUT transactions bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

CREATE VIEW @extschema@.pg_stat_fastnotify_standby AS
SELECT * FROM @extschema@.fastnotify_stat_standby();

CREATE FUNCTION @extschema@.fastnotify_stat_bypasses(
    OUT datid oid, OUT datname name, OUT without_extension bigint, OUT not_accelerated bigint,
    OUT outside_plan bigint, OUT last_bypass timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 10;

CREATE VIEW @extschema@.pg_stat_fastnotify_bypasses AS
SELECT * FROM @extschema@.fastnotify_stat_bypasses();

CREATE FUNCTION @extschema@.fastnotify_stats_reset()
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

-- The tables have a schema of their own, where no tool takes them for the application's.  A tool
-- such as Rails may have made an empty one from its list of all schemas.
DROP SCHEMA IF EXISTS fastnotify_data RESTRICT;
CREATE SCHEMA fastnotify_data;

-- Privileges on channels.  A grantee is stored as an OID and dumped as a name, like a
-- regrole.  Unlike that, it can be restored without its role: an error there would lose
-- all rules, and so open every channel.  For the same reason the table has no unique key.

CREATE TYPE @extschema@.fastnotify_grantee;

CREATE FUNCTION @extschema@.fastnotify_grantee_in(cstring)
RETURNS @extschema@.fastnotify_grantee AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION @extschema@.fastnotify_grantee_out(@extschema@.fastnotify_grantee)
RETURNS cstring AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION @extschema@.fastnotify_grantee_recv(internal)
RETURNS @extschema@.fastnotify_grantee AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION @extschema@.fastnotify_grantee_send(@extschema@.fastnotify_grantee)
RETURNS bytea AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE TYPE @extschema@.fastnotify_grantee (
    INPUT = @extschema@.fastnotify_grantee_in, OUTPUT = @extschema@.fastnotify_grantee_out,
    RECEIVE = @extschema@.fastnotify_grantee_recv, SEND = @extschema@.fastnotify_grantee_send,
    LIKE = oid);

CREATE CAST (@extschema@.fastnotify_grantee AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS @extschema@.fastnotify_grantee) WITHOUT FUNCTION AS ASSIGNMENT;

-- The library's hooks guard all tables.  The constraint takes note of restored rules, also where
-- triggers are disabled.  The trigger refuses other changes on a server without the library.

CREATE FUNCTION @extschema@.fastnotify_rule_written()
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_rule_deleted()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE TABLE fastnotify_data.fastnotify_rule (
    channel text COLLATE "C" NOT NULL,
    is_prefix boolean NOT NULL,
    privilege text COLLATE "C",
    grantee @extschema@.fastnotify_grantee,
    CONSTRAINT written_by_manager CHECK (@extschema@.fastnotify_rule_written())
) USING heap;

CREATE INDEX fastnotify_rule_index ON fastnotify_data.fastnotify_rule (channel, grantee);

CREATE TRIGGER deleted_by_manager AFTER UPDATE OR DELETE ON fastnotify_data.fastnotify_rule
FOR EACH ROW EXECUTE FUNCTION @extschema@.fastnotify_rule_deleted();

ALTER TABLE fastnotify_data.fastnotify_rule
    ENABLE ALWAYS TRIGGER deleted_by_manager, REPLICA IDENTITY FULL,
    ALTER channel SET STORAGE PLAIN, ALTER privilege SET STORAGE PLAIN;

CREATE VIEW @extschema@.fastnotify_privileges AS
SELECT channel, is_prefix, NULL::text AS privilege, NULL::regrole AS grantee
FROM fastnotify_data.fastnotify_rule
UNION
SELECT channel, is_prefix, privilege, grantee::oid::regrole
FROM fastnotify_data.fastnotify_rule
WHERE grantee::oid = 0::oid OR grantee::oid IN (SELECT oid FROM pg_roles);

CREATE FUNCTION @extschema@.fastnotify_protect(channel text, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unprotect(channel text, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_grant(
    privilege text, channel text, grantee regrole, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_revoke(
    privilege text, channel text, grantee regrole, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_has_privilege(role regrole, channel text, privilege text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL RESTRICTED;

-- Durable subscriptions.  src/durable/README.md describes the tables.  Only the
-- library changes them, except that a restore inserts rows.  It includes them in dumps
-- from the first subscription on: until then, pg_dump needs no right to read them.
--
-- Exclusion constraints stand in for keys.  pg_repack would take a table that has a key,
-- and would miss the library's writes to it, since those fire no trigger.

CREATE TABLE fastnotify_data.fastnotify_durable_subscriptions (
    id bigint NOT NULL,
    token bigint NOT NULL,
    start bigint NOT NULL,
    bit_number integer NOT NULL,
    owner @extschema@.fastnotify_grantee NOT NULL,
    name text COLLATE "C" NOT NULL,
    CONSTRAINT fastnotify_durable_subscriptions_bit EXCLUDE (bit_number WITH =),
    CONSTRAINT fastnotify_durable_subscriptions_key EXCLUDE (name WITH =)
) USING heap;

CREATE TABLE fastnotify_data.fastnotify_durable_channels (
    subscription bigint NOT NULL,
    change bigint NOT NULL,
    is_prefix boolean NOT NULL,
    name text COLLATE "C" NOT NULL,
    CONSTRAINT fastnotify_durable_channels_key
        EXCLUDE (subscription WITH =, is_prefix WITH =, name WITH =)
) USING heap;

CREATE INDEX fastnotify_durable_channels_name
ON fastnotify_data.fastnotify_durable_channels (is_prefix, name);

CREATE TABLE fastnotify_data.fastnotify_durable_log_0 (
    subscription bigint NOT NULL,
    since bigint NOT NULL,
    upto bigint NOT NULL,
    sent_at timestamptz NOT NULL,
    sender_xid bigint NOT NULL,
    sender_pid integer NOT NULL,
    kind "char" NOT NULL,
    recipients bytea,
    conditions bigint[],
    messages text[]
) USING heap WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);

ALTER TABLE fastnotify_data.fastnotify_durable_log_0 ALTER messages SET STORAGE EXTERNAL;

CREATE TABLE fastnotify_data.fastnotify_durable_log_1
    (LIKE fastnotify_data.fastnotify_durable_log_0 INCLUDING STORAGE)
USING heap WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);

-- Statistics would show payloads in pg_stats, to whoever has been granted a table.
ALTER TABLE fastnotify_data.fastnotify_durable_log_0 ALTER messages SET STATISTICS 0;
ALTER TABLE fastnotify_data.fastnotify_durable_log_1 ALTER messages SET STATISTICS 0;

CREATE INDEX fastnotify_durable_log_0_key
ON fastnotify_data.fastnotify_durable_log_0 (kind, subscription, upto);
CREATE INDEX fastnotify_durable_log_1_key
ON fastnotify_data.fastnotify_durable_log_1 (kind, subscription, upto);

CREATE FUNCTION @extschema@.fastnotify_durable_guard()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

-- A restore may disable triggers, so new rows also pass this function as a constraint.
CREATE FUNCTION @extschema@.fastnotify_durable_restored()
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- Without a replica identity, logical replication has no deletions to publish.  The
-- library hides its insertions from it.
DO $$
DECLARE
    relation regclass;
BEGIN
    FOREACH relation IN ARRAY ARRAY[
        'fastnotify_data.fastnotify_durable_subscriptions', 'fastnotify_data.fastnotify_durable_channels',
        'fastnotify_data.fastnotify_durable_log_0', 'fastnotify_data.fastnotify_durable_log_1']
    LOOP
        EXECUTE format($sql$
            CREATE TRIGGER guard_rows BEFORE INSERT ON %1$s
                FOR EACH ROW EXECUTE FUNCTION %2$s;
            CREATE TRIGGER guard BEFORE UPDATE OR DELETE OR TRUNCATE ON %1$s
                FOR EACH STATEMENT EXECUTE FUNCTION %2$s;
            ALTER TABLE %1$s ENABLE ALWAYS TRIGGER guard_rows, ENABLE ALWAYS TRIGGER guard,
                ADD CONSTRAINT restored CHECK (%3$s),
                REPLICA IDENTITY NOTHING
            $sql$, relation,
            '@extschema@.fastnotify_durable_guard()', '@extschema@.fastnotify_durable_restored()');
    END LOOP;
END $$;

-- Privileges.  What follows holds whatever the default privileges are.

REVOKE ALL ON FUNCTION
    @extschema@.fastnotify_listen_prefix(text), @extschema@.fastnotify_stats_reset()
FROM PUBLIC;

-- These objects start out closed to all but their owner.
DO $$
DECLARE
    relations CONSTANT regclass[] := ARRAY[
        'fastnotify_data.fastnotify_rule', '@extschema@.fastnotify_privileges',
        'fastnotify_data.fastnotify_durable_subscriptions', 'fastnotify_data.fastnotify_durable_channels',
        'fastnotify_data.fastnotify_durable_log_0', 'fastnotify_data.fastnotify_durable_log_1'];
    functions CONSTANT regprocedure[] := ARRAY[
        '@extschema@.fastnotify_listen_prefix(text)', '@extschema@.fastnotify_stats_reset()',
        '@extschema@.fastnotify_subscribe_durable(text, text[])',
        '@extschema@.fastnotify_durable_guard()'];
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'TABLE ' || oid::regclass, relacl, relowner
              FROM pg_class WHERE oid = ANY (relations)
              UNION ALL
              SELECT 'SCHEMA fastnotify_data', nspacl, nspowner
              FROM pg_namespace WHERE nspname = 'fastnotify_data'
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner)),
                     proowner
              FROM pg_proc WHERE oid = ANY (functions)) o (object, acl, owner),
             aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT EXECUTE ON FUNCTION
    pg_catalog.fastnotify_pg_notify(text, text),
    pg_catalog.fastnotify_pg_listening_channels(),
    pg_catalog.fastnotify_pg_notification_queue_usage(),
    pg_catalog.fastnotify_watch_trigger(),
    @extschema@.fastnotify_watches_of(oid),
    @extschema@.fastnotify_stat_server(),
    @extschema@.fastnotify_stat_server_extra(),
    @extschema@.fastnotify_stat_listeners(),
    @extschema@.fastnotify_stat_loans(),
    @extschema@.fastnotify_stat_channels(),
    @extschema@.fastnotify_stat_subscriptions(),
    @extschema@.fastnotify_stat_subscriptions_extra(),
    @extschema@.fastnotify_stat_subscriptions_full(),
    @extschema@.fastnotify_stat_groups(),
    @extschema@.fastnotify_stat_latency(),
    @extschema@.fastnotify_stat_standby(),
    @extschema@.fastnotify_stat_bypasses(),
    @extschema@.fastnotify_protect(text, boolean),
    @extschema@.fastnotify_unprotect(text, boolean),
    @extschema@.fastnotify_grant(text, text, regrole, boolean),
    @extschema@.fastnotify_revoke(text, text, regrole, boolean),
    @extschema@.fastnotify_has_privilege(regrole, text, text),
    @extschema@.fastnotify_rule_written(),
    @extschema@.fastnotify_durable_restored()
TO PUBLIC;

GRANT SELECT ON
    @extschema@.fastnotify_watches,
    @extschema@.pg_stat_fastnotify,
    @extschema@.pg_stat_fastnotify_listeners,
    @extschema@.pg_stat_fastnotify_channels,
    @extschema@.pg_stat_fastnotify_subscriptions,
    @extschema@.pg_stat_fastnotify_groups,
    @extschema@.pg_stat_fastnotify_latency,
    @extschema@.pg_stat_fastnotify_standby,
    @extschema@.pg_stat_fastnotify_bypasses
TO PUBLIC;

-- All may read the rules, as they may other privileges; pg_dump needs that.
GRANT SELECT ON @extschema@.fastnotify_privileges TO PUBLIC;
GRANT USAGE ON SCHEMA fastnotify_data TO PUBLIC;
GRANT SELECT ON fastnotify_data.fastnotify_rule TO PUBLIC;

-- The owner restores the tables, and a test suite empties them while they hold nothing.
GRANT SELECT, INSERT, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA fastnotify_data TO pg_database_owner;
