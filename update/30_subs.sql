-- Durable subscriptions.  docs/durable-storage.md describes the tables.  Only the
-- library changes them, except that a restore inserts rows.  It includes them in dumps
-- from the first subscription on: until then, pg_dump needs no right to read them.

CREATE TABLE fastnotify_durable_subscriptions (
    id bigint NOT NULL,
    token bigint NOT NULL,
    start bigint NOT NULL,
    bit_number integer NOT NULL UNIQUE,
    owner fastnotify_grantee NOT NULL,
    name text COLLATE pg_catalog."C" PRIMARY KEY
) USING heap;

CREATE TABLE fastnotify_durable_channels (
    subscription bigint,
    change bigint NOT NULL,
    is_prefix boolean,
    name text COLLATE pg_catalog."C",
    PRIMARY KEY (subscription, is_prefix, name)
) USING heap;

CREATE INDEX fastnotify_durable_channels_name ON fastnotify_durable_channels (is_prefix, name);

CREATE TABLE fastnotify_durable_log_0 (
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

ALTER TABLE fastnotify_durable_log_0 ALTER messages SET STORAGE EXTERNAL;

CREATE TABLE fastnotify_durable_log_1 (LIKE fastnotify_durable_log_0 INCLUDING STORAGE)
USING heap WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);

CREATE INDEX fastnotify_durable_log_0_key ON fastnotify_durable_log_0 (kind, subscription, upto);
CREATE INDEX fastnotify_durable_log_1_key ON fastnotify_durable_log_1 (kind, subscription, upto);

CREATE FUNCTION fastnotify_durable_guard() RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

-- A restore may disable triggers, so new rows also pass this function as a constraint.
CREATE FUNCTION fastnotify_durable_restored() RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- Without a replica identity, logical replication has no deletions to publish.  The
-- library hides its insertions from it.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['fastnotify_durable_subscriptions', 'fastnotify_durable_channels',
                                'fastnotify_durable_log_0', 'fastnotify_durable_log_1']
    LOOP
        EXECUTE format($sql$
            CREATE TRIGGER guard_rows BEFORE INSERT ON %1$I
                FOR EACH ROW EXECUTE FUNCTION fastnotify_durable_guard();
            CREATE TRIGGER guard BEFORE UPDATE OR DELETE OR TRUNCATE ON %1$I
                FOR EACH STATEMENT EXECUTE FUNCTION fastnotify_durable_guard();
            ALTER TABLE %1$I ENABLE ALWAYS TRIGGER guard_rows, ENABLE ALWAYS TRIGGER guard,
                ADD CONSTRAINT restored CHECK (fastnotify_durable_restored()),
                REPLICA IDENTITY NOTHING
            $sql$, name);
    END LOOP;
END $$;

-- Whoever may execute this function may create durable subscriptions.
CREATE FUNCTION fastnotify_subscribe_durable(name text, channels text[])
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
              WHERE oid = ANY ('{fastnotify_durable_subscriptions, fastnotify_durable_channels,
                                 fastnotify_durable_log_0, fastnotify_durable_log_1}'::regclass[])
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner)),
                     proowner
              FROM pg_proc
              WHERE oid IN ('fastnotify_subscribe_durable(text, text[])'::regprocedure,
                            'fastnotify_durable_guard()'::regprocedure)) o (object, acl, owner),
             aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT EXECUTE ON FUNCTION fastnotify_durable_restored TO PUBLIC;

GRANT SELECT, INSERT ON
    fastnotify_durable_subscriptions, fastnotify_durable_channels,
    fastnotify_durable_log_0, fastnotify_durable_log_1
TO pg_database_owner;

-- Subscriptions of both kinds

CREATE FUNCTION fastnotify_take(name text, max_count integer DEFAULT 100)
RETURNS TABLE (id text, channel text, payload text, sender_pid integer,
               commit_time timestamptz, attempts integer)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;

CREATE FUNCTION fastnotify_add_channel(name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_remove_channel(name text, channel text, prefix boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- fastnotify_subscribe() gets more arguments, which no command can give to a function.  A
-- new function would lose its privileges and what depends on it, and a second one would
-- make its name ambiguous.  So it takes over the signature of a model.  Stored calls stay
-- valid, because the planner fills in their missing arguments.
CREATE FUNCTION fastnotify_subscribe_model(
    name text, channels text[] DEFAULT NULL, resume boolean DEFAULT false,
    durable boolean DEFAULT NULL, prefixes text[] DEFAULT NULL)
RETURNS text AS 'MODULE_PATHNAME', 'fastnotify_subscribe' LANGUAGE C;

UPDATE pg_catalog.pg_proc
SET (pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults) =
    (SELECT pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults
     FROM pg_catalog.pg_proc
     WHERE oid = 'fastnotify_subscribe_model(text, text[], boolean, boolean, text[])'::regprocedure::oid)
WHERE oid = 'fastnotify_subscribe(text, text[], boolean)'::regprocedure::oid;

DROP FUNCTION fastnotify_subscribe_model(text, text[], boolean, boolean, text[]);

-- The view takes its rows from a function with more columns.

CREATE FUNCTION fastnotify_stat_subscriptions_extra(
    OUT datid oid, OUT datname name, OUT usesysid oid, OUT usename name,
    OUT name text, OUT channels text[],
    OUT pending bigint, OUT pending_bytes bigint, OUT lag interval, OUT blocked_by integer,
    OUT delivered bigint, OUT last_delivery timestamptz, OUT last_used timestamptz,
    OUT prefixes text[], OUT durable boolean, OUT taken bigint,
    OUT backlog_limit bigint, OUT backlog_usage float8, OUT gap boolean)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'fastnotify_stat_subscriptions'
LANGUAGE C PARALLEL RESTRICTED ROWS 100;

GRANT EXECUTE ON FUNCTION fastnotify_stat_subscriptions_extra TO PUBLIC;

CREATE OR REPLACE VIEW pg_stat_fastnotify_subscriptions AS
SELECT * FROM fastnotify_stat_subscriptions_extra();

