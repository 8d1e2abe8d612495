\echo Use "ALTER EXTENSION fastnotify UPDATE" to load this file. \quit

-- Other roles may have objects in the extension's schema, so it must not be searched.
SET LOCAL search_path = pg_catalog, pg_temp;

-- The server's statistics.  A function that is in use cannot get more columns, so
-- the view takes the new ones from a second function.

CREATE FUNCTION @extschema@.fastnotify_stat_server_extra(
    OUT delivered_by_courier bigint, OUT pauses bigint, OUT undeliverable bigint,
    OUT groups_abandoned bigint, OUT discarded bigint,
    OUT last_unheard_database text, OUT last_unheard_channel text)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_stat_server_extra() TO PUBLIC;

CREATE OR REPLACE VIEW @extschema@.pg_stat_fastnotify AS
SELECT * FROM @extschema@.fastnotify_stat_server(), @extschema@.fastnotify_stat_server_extra();

-- Default privileges may have opened two functions when they were created.  Such grants,
-- unlike those made later, are among the functions' initial privileges.  A REVOKE here
-- makes all that remain initial ones, which pg_dump would leave out, so that is undone.

DO $$
DECLARE
    leak record;
BEGIN
    FOR leak IN
        SELECT p.oid, p.tableoid, p.proowner,
               string_agg(DISTINCT a.grantee::regrole::text, ', ') AS roles
        FROM pg_catalog.pg_proc p
        JOIN pg_catalog.pg_init_privs i ON i.objoid = p.oid AND i.classoid = p.tableoid,
             pg_catalog.aclexplode(i.initprivs) a
        WHERE p.oid IN ('@extschema@.fastnotify_listen_prefix(text)'::regprocedure::oid,
                        '@extschema@.fastnotify_stats_reset()'::regprocedure::oid)
          AND a.grantee NOT IN (p.proowner, a.grantor)
          AND a.grantee IN (SELECT oid FROM pg_catalog.pg_roles)
        GROUP BY 1, 2, 3
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON FUNCTION %s FROM %s CASCADE',
                                  leak.oid::regprocedure, leak.roles);
        UPDATE pg_catalog.pg_init_privs
        SET initprivs = ARRAY[pg_catalog.makeaclitem(leak.proowner, leak.proowner, 'EXECUTE', false)]
        WHERE objoid = leak.oid AND classoid = leak.tableoid;
        DELETE FROM pg_catalog.pg_shdepend
        WHERE deptype = 'i' AND objid = leak.oid AND classid = leak.tableoid
          AND refobjid <> leak.proowner
          AND dbid = (SELECT oid FROM pg_catalog.pg_database
                      WHERE datname = pg_catalog.current_database());
    END LOOP;
END $$;

-- What bypasses the fast path, by database

CREATE FUNCTION @extschema@.fastnotify_stat_bypasses(
    OUT datid oid, OUT datname name, OUT without_extension bigint, OUT not_accelerated bigint,
    OUT outside_plan bigint, OUT last_bypass timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 10;

CREATE VIEW @extschema@.pg_stat_fastnotify_bypasses AS
SELECT * FROM @extschema@.fastnotify_stat_bypasses();

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_stat_bypasses() TO PUBLIC;
GRANT SELECT ON @extschema@.pg_stat_fastnotify_bypasses TO PUBLIC;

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
    LIKE = pg_catalog.oid);

CREATE CAST (@extschema@.fastnotify_grantee AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (pg_catalog.oid AS @extschema@.fastnotify_grantee) WITHOUT FUNCTION AS ASSIGNMENT;

-- These two refuse writers that do not manage the rules, such as pg_write_all_data, and
-- announce the change.  New rows pass a constraint, since a restore may disable triggers.
-- The first of them also makes the table one that pg_dump copies.

CREATE FUNCTION @extschema@.fastnotify_rule_written()
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_rule_deleted()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE TABLE @extschema@.fastnotify_rule (
    channel text COLLATE pg_catalog."C" NOT NULL,
    is_prefix boolean NOT NULL,
    privilege text COLLATE pg_catalog."C",
    grantee @extschema@.fastnotify_grantee,
    CONSTRAINT written_by_manager CHECK (@extschema@.fastnotify_rule_written())
) USING heap;

CREATE INDEX fastnotify_rule_index ON @extschema@.fastnotify_rule (channel, grantee);

CREATE TRIGGER deleted_by_manager AFTER DELETE ON @extschema@.fastnotify_rule
FOR EACH ROW EXECUTE FUNCTION @extschema@.fastnotify_rule_deleted();

ALTER TABLE @extschema@.fastnotify_rule
    ENABLE ALWAYS TRIGGER deleted_by_manager, REPLICA IDENTITY FULL,
    ALTER channel SET STORAGE PLAIN, ALTER privilege SET STORAGE PLAIN;

CREATE VIEW @extschema@.fastnotify_privileges AS
SELECT channel, is_prefix, NULL::text AS privilege, NULL::regrole AS grantee
FROM @extschema@.fastnotify_rule
UNION
SELECT channel, is_prefix, privilege, grantee::oid::regrole
FROM @extschema@.fastnotify_rule
WHERE grantee::oid = 0::oid OR grantee::oid IN (SELECT oid FROM pg_catalog.pg_roles);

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

DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0::oid THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
        WHERE c.oid = '@extschema@.fastnotify_rule'::regclass::oid AND a.grantee <> c.relowner
    LOOP
        EXECUTE 'REVOKE ALL ON @extschema@.fastnotify_rule, @extschema@.fastnotify_privileges FROM '
            || grantee;
    END LOOP;
END $$;

-- All may read the rules, as they may other privileges; pg_dump needs that.
GRANT SELECT ON @extschema@.fastnotify_rule, @extschema@.fastnotify_privileges TO PUBLIC;
GRANT INSERT, DELETE ON @extschema@.fastnotify_rule TO pg_database_owner;

GRANT EXECUTE ON FUNCTION
    @extschema@.fastnotify_protect(text, boolean), @extschema@.fastnotify_unprotect(text, boolean),
    @extschema@.fastnotify_grant(text, text, regrole, boolean),
    @extschema@.fastnotify_revoke(text, text, regrole, boolean),
    @extschema@.fastnotify_has_privilege(regrole, text, text), @extschema@.fastnotify_rule_written()
TO PUBLIC;

-- Durable subscriptions.  docs/durable-storage.md describes the tables.  Only the
-- library changes them, except that a restore inserts rows.  It includes them in dumps
-- from the first subscription on: until then, pg_dump needs no right to read them.

CREATE TABLE @extschema@.fastnotify_durable_subscriptions (
    id bigint NOT NULL,
    token bigint NOT NULL,
    start bigint NOT NULL,
    bit_number integer NOT NULL CONSTRAINT fastnotify_durable_subscriptions_bit_number_key UNIQUE,
    owner @extschema@.fastnotify_grantee NOT NULL,
    name text COLLATE pg_catalog."C" CONSTRAINT fastnotify_durable_subscriptions_pkey PRIMARY KEY
) USING heap;

CREATE TABLE @extschema@.fastnotify_durable_channels (
    subscription bigint,
    change bigint NOT NULL,
    is_prefix boolean,
    name text COLLATE pg_catalog."C",
    CONSTRAINT fastnotify_durable_channels_pkey PRIMARY KEY (subscription, is_prefix, name)
) USING heap;

CREATE INDEX fastnotify_durable_channels_name
ON @extschema@.fastnotify_durable_channels (is_prefix, name);

CREATE TABLE @extschema@.fastnotify_durable_log_0 (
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

ALTER TABLE @extschema@.fastnotify_durable_log_0 ALTER messages SET STORAGE EXTERNAL;

CREATE TABLE @extschema@.fastnotify_durable_log_1
    (LIKE @extschema@.fastnotify_durable_log_0 INCLUDING STORAGE)
USING heap WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);

CREATE INDEX fastnotify_durable_log_0_key
ON @extschema@.fastnotify_durable_log_0 (kind, subscription, upto);
CREATE INDEX fastnotify_durable_log_1_key
ON @extschema@.fastnotify_durable_log_1 (kind, subscription, upto);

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
        '@extschema@.fastnotify_durable_subscriptions', '@extschema@.fastnotify_durable_channels',
        '@extschema@.fastnotify_durable_log_0', '@extschema@.fastnotify_durable_log_1']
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

-- Whoever may execute this function may create durable subscriptions.
CREATE FUNCTION @extschema@.fastnotify_subscribe_durable(name text, channels text[])
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C;

-- Default privileges open none of these.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'TABLE ' || oid::regclass, relacl, relowner FROM pg_class
              WHERE oid IN ('@extschema@.fastnotify_durable_subscriptions'::regclass,
                            '@extschema@.fastnotify_durable_channels'::regclass,
                            '@extschema@.fastnotify_durable_log_0'::regclass,
                            '@extschema@.fastnotify_durable_log_1'::regclass)
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner)),
                     proowner
              FROM pg_proc
              WHERE oid IN ('@extschema@.fastnotify_subscribe_durable(text, text[])'::regprocedure,
                            '@extschema@.fastnotify_durable_guard()'::regprocedure)
             ) o (object, acl, owner),
             aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_durable_restored() TO PUBLIC;

GRANT SELECT, INSERT ON
    @extschema@.fastnotify_durable_subscriptions, @extschema@.fastnotify_durable_channels,
    @extschema@.fastnotify_durable_log_0, @extschema@.fastnotify_durable_log_1
TO pg_database_owner;

-- Subscriptions of both kinds

CREATE FUNCTION @extschema@.fastnotify_take(name text, max_count integer DEFAULT 100)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer,
               commit_time timestamptz, attempts integer)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;

CREATE FUNCTION @extschema@.fastnotify_add_channel(
    name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_remove_channel(
    name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- fastnotify_subscribe() gets more arguments, which no command can give to a function.  A
-- new function would lose its privileges and what depends on it, and a second one would
-- make its name ambiguous.  So it takes over the signature of a model.  Stored calls stay
-- valid, because the planner fills in their missing arguments.
CREATE FUNCTION @extschema@.fastnotify_subscribe_model(
    name text, channels text[] DEFAULT NULL, resume boolean DEFAULT false,
    durable boolean DEFAULT NULL, prefixes text[] DEFAULT NULL)
RETURNS text AS 'MODULE_PATHNAME', 'fastnotify_subscribe' LANGUAGE C;

UPDATE pg_catalog.pg_proc
SET (pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults) =
    (SELECT pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults
     FROM pg_catalog.pg_proc
     WHERE oid = '@extschema@.fastnotify_subscribe_model(text, text[], boolean, boolean, text[])'
                 ::regprocedure::oid)
WHERE oid = '@extschema@.fastnotify_subscribe(text, text[], boolean)'::regprocedure::oid;

DROP FUNCTION @extschema@.fastnotify_subscribe_model(text, text[], boolean, boolean, text[]);

-- The view takes its rows from a function with more columns.

CREATE FUNCTION @extschema@.fastnotify_stat_subscriptions_extra(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz,
    OUT prefixes text[], OUT durable boolean, OUT taken bigint,
    OUT backlog_limit bigint, OUT backlog_usage float8, OUT gap boolean)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'fastnotify_stat_subscriptions'
LANGUAGE C PARALLEL RESTRICTED ROWS 100;

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_stat_subscriptions_extra() TO PUBLIC;

CREATE OR REPLACE VIEW @extschema@.pg_stat_fastnotify_subscriptions AS
SELECT * FROM @extschema@.fastnotify_stat_subscriptions_extra();

-- Watching tables

CREATE FUNCTION @extschema@.fastnotify_watch(
    "table" regclass, channel text, columns text[] DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION @extschema@.fastnotify_unwatch("table" regclass)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- Whoever restores a watched table or adds a partition to it must be able to name this
-- function, so it lives in pg_catalog.  The library lets only a table's owner use it.
CREATE FUNCTION pg_catalog.fastnotify_watch_trigger()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

GRANT EXECUTE ON FUNCTION pg_catalog.fastnotify_watch_trigger() TO PUBLIC;

-- Which courier writes for a listener.

CREATE FUNCTION @extschema@.fastnotify_stat_loans(OUT pid integer, OUT courier_pid integer)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_stat_loans() TO PUBLIC;

CREATE OR REPLACE VIEW @extschema@.pg_stat_fastnotify_listeners AS
SELECT * FROM @extschema@.fastnotify_stat_listeners()
LEFT JOIN @extschema@.fastnotify_stat_loans() USING (pid);
