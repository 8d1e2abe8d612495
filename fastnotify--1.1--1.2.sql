\echo Use "ALTER EXTENSION fastnotify UPDATE" to load this file. \quit

-- The result must equal that of fastnotify--1.2.sql, whose header has the rules for both.
--
-- A GRANT or REVOKE on an older object makes all of its privileges initial ones, those that
-- users have granted too.  pg_dump would then leave them out.

SET LOCAL search_path = pg_catalog, pg_temp;

-- The tables have a schema of their own, where no tool takes them for the application's.  A tool
-- such as Rails may have made an empty one from its list of all schemas.
DROP SCHEMA IF EXISTS fastnotify_data RESTRICT;
CREATE SCHEMA fastnotify_data;

-- Each table moves there with its rows.  Whatever was granted on it is taken back, and its
-- triggers are made anew, since GRANT ALL ON ALL TABLES has let other roles replace them.
-- What other commands for all of a schema's tables may have changed is set back too.
-- The order is that in which senders and readers lock the tables.
DO $$
DECLARE
    name name;
    relation regclass;
    owner regrole;
    command text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'fastnotify_durable_subscriptions', 'fastnotify_durable_channels',
        'fastnotify_durable_log_0', 'fastnotify_durable_log_1', 'fastnotify_rule']
    LOOP
        SELECT c.oid, e.extowner INTO relation, owner
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        WHERE e.extname = 'fastnotify' AND c.relname = name;
        IF NOT FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('extension "fastnotify" has lost its table "%s"', name),
                HINT = 'If it has been renamed, give it its name again.';
        END IF;
        EXECUTE format('ALTER TABLE %s SET SCHEMA fastnotify_data', relation);
        EXECUTE format('ALTER TABLE %s OWNER TO %s, DISABLE ROW LEVEL SECURITY, REPLICA IDENTITY %s',
                       relation, owner,
                       CASE WHEN name = 'fastnotify_rule' THEN 'FULL' ELSE 'NOTHING' END);

        FOR command IN
            SELECT format('DROP TRIGGER %I ON %s', tgname, relation)
            FROM pg_trigger WHERE tgrelid = relation AND NOT tgisinternal
            UNION
            SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', relation, conname)
            FROM pg_constraint WHERE conrelid = relation AND contype IN ('p', 'u')
            UNION
            SELECT format('REVOKE ALL ON %s FROM %s CASCADE', relation,
                          CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM pg_class c,
                 LATERAL (SELECT relacl UNION ALL
                          SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) a (acl),
                 aclexplode(acl)
            WHERE c.oid = relation AND grantee <> relowner
        LOOP
            EXECUTE command;
        END LOOP;

        EXECUTE format(
            CASE WHEN name = 'fastnotify_rule' THEN $sql$
                CREATE TRIGGER deleted_by_manager AFTER UPDATE OR DELETE ON %1$s
                    FOR EACH ROW EXECUTE FUNCTION %3$s;
                ALTER TABLE %1$s ENABLE ALWAYS TRIGGER deleted_by_manager
            $sql$ ELSE $sql$
                CREATE TRIGGER guard_rows BEFORE INSERT ON %1$s
                    FOR EACH ROW EXECUTE FUNCTION %2$s;
                CREATE TRIGGER guard BEFORE UPDATE OR DELETE OR TRUNCATE ON %1$s
                    FOR EACH STATEMENT EXECUTE FUNCTION %2$s;
                ALTER TABLE %1$s ENABLE ALWAYS TRIGGER guard_rows, ENABLE ALWAYS TRIGGER guard
            $sql$ END, relation,
            '@extschema@.fastnotify_durable_guard()', '@extschema@.fastnotify_rule_deleted()');
    END LOOP;

    -- Default privileges do not open the schema.
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON SCHEMA fastnotify_data FROM %s',
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_namespace, aclexplode(nspacl)
        WHERE nspname = 'fastnotify_data' AND grantee <> nspowner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

ALTER TABLE fastnotify_data.fastnotify_durable_subscriptions
    ADD CONSTRAINT fastnotify_durable_subscriptions_bit EXCLUDE (bit_number WITH =),
    ADD CONSTRAINT fastnotify_durable_subscriptions_key EXCLUDE (name WITH =);

ALTER TABLE fastnotify_data.fastnotify_durable_channels
    ADD CONSTRAINT fastnotify_durable_channels_key
        EXCLUDE (subscription WITH =, is_prefix WITH =, name WITH =);

-- Statistics would show payloads in pg_stats, to whoever has been granted a table.
ALTER TABLE fastnotify_data.fastnotify_durable_log_0 ALTER messages SET STATISTICS 0;
ALTER TABLE fastnotify_data.fastnotify_durable_log_1 ALTER messages SET STATISTICS 0;
DELETE FROM pg_statistic
WHERE starelid IN ('fastnotify_data.fastnotify_durable_log_0'::regclass,
                   'fastnotify_data.fastnotify_durable_log_1'::regclass);

GRANT USAGE ON SCHEMA fastnotify_data TO PUBLIC;
GRANT SELECT ON fastnotify_data.fastnotify_rule TO PUBLIC;

-- The owner restores the tables, and a test suite empties them while they hold nothing.
GRANT SELECT, INSERT, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA fastnotify_data TO pg_database_owner;

-- A database that has rules gets the mark by which their loss is noticed.
SELECT @extschema@.fastnotify_rule_written()
WHERE EXISTS (SELECT FROM fastnotify_data.fastnotify_rule);

-- Named watches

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

CREATE VIEW @extschema@.fastnotify_watches AS
SELECT t.tgrelid::regclass AS relid, w.*
FROM (SELECT DISTINCT tgrelid FROM pg_trigger
      WHERE tgfoid = 'pg_catalog.fastnotify_watch_trigger()'::regprocedure AND tgparentid = 0) t,
     @extschema@.fastnotify_watches_of(t.tgrelid) w;

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_watches_of(oid) TO PUBLIC;
GRANT SELECT ON @extschema@.fastnotify_watches TO PUBLIC;

-- Order, retries, dead letters and history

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

CREATE OR REPLACE VIEW @extschema@.pg_stat_fastnotify_subscriptions AS
SELECT * FROM @extschema@.fastnotify_stat_subscriptions_full();

GRANT EXECUTE ON FUNCTION @extschema@.fastnotify_stat_subscriptions_full() TO PUBLIC;
