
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

CREATE FUNCTION fastnotify_stat_bypasses(
    OUT datid oid, OUT datname name, OUT without_extension bigint, OUT not_accelerated bigint,
    OUT outside_plan bigint, OUT last_bypass timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 10;

CREATE VIEW pg_stat_fastnotify_bypasses AS SELECT * FROM fastnotify_stat_bypasses();

GRANT EXECUTE ON FUNCTION fastnotify_stat_bypasses TO PUBLIC;
GRANT SELECT ON pg_stat_fastnotify_bypasses TO PUBLIC;

-- Privileges on channels.  A grantee is stored as an OID and dumped as a name, like a
-- regrole.  Unlike that, it can be restored without its role: an error there would lose
-- all rules, and so open every channel.  For the same reason the table has no unique key.

CREATE TYPE fastnotify_grantee;

CREATE FUNCTION fastnotify_grantee_in(cstring)
RETURNS fastnotify_grantee AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION fastnotify_grantee_out(fastnotify_grantee)
RETURNS cstring AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION fastnotify_grantee_recv(internal)
RETURNS fastnotify_grantee AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE FUNCTION fastnotify_grantee_send(fastnotify_grantee)
RETURNS bytea AS 'MODULE_PATHNAME' LANGUAGE C STABLE STRICT PARALLEL SAFE;

CREATE TYPE fastnotify_grantee (
    INPUT = fastnotify_grantee_in, OUTPUT = fastnotify_grantee_out,
    RECEIVE = fastnotify_grantee_recv, SEND = fastnotify_grantee_send, LIKE = pg_catalog.oid);

CREATE CAST (fastnotify_grantee AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (pg_catalog.oid AS fastnotify_grantee) WITHOUT FUNCTION AS ASSIGNMENT;

-- These two refuse writers that do not manage the rules, such as pg_write_all_data, and
-- announce the change.  New rows pass a constraint, since a restore may disable triggers.
-- The first of them also makes the table one that pg_dump copies.

CREATE FUNCTION fastnotify_rule_written()
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_rule_deleted()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE TABLE fastnotify_rule (
    channel text COLLATE pg_catalog."C" NOT NULL,
    is_prefix boolean NOT NULL,
    privilege text COLLATE pg_catalog."C",
    grantee fastnotify_grantee,
    CONSTRAINT written_by_manager CHECK (fastnotify_rule_written())
) USING heap;

CREATE INDEX fastnotify_rule_index ON fastnotify_rule (channel, grantee);

CREATE TRIGGER deleted_by_manager AFTER DELETE ON fastnotify_rule
FOR EACH ROW EXECUTE FUNCTION fastnotify_rule_deleted();

ALTER TABLE fastnotify_rule
    ENABLE ALWAYS TRIGGER deleted_by_manager, REPLICA IDENTITY FULL,
    ALTER channel SET STORAGE PLAIN, ALTER privilege SET STORAGE PLAIN;

CREATE VIEW fastnotify_privileges AS
SELECT channel, is_prefix, NULL::text AS privilege, NULL::regrole AS grantee
FROM fastnotify_rule
UNION
SELECT channel, is_prefix, privilege, grantee::oid::regrole
FROM fastnotify_rule
WHERE grantee::oid = 0::oid OR grantee::oid IN (SELECT oid FROM pg_catalog.pg_roles);

CREATE FUNCTION fastnotify_protect(channel text, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unprotect(channel text, prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_grant(privilege text, channel text, grantee regrole,
                                 prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_revoke(privilege text, channel text, grantee regrole,
                                  prefix boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_has_privilege(role regrole, channel text, privilege text)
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
        EXECUTE pg_catalog.format('REVOKE ALL ON fastnotify_rule, fastnotify_privileges FROM %s',
                                  grantee);
    END LOOP;
END $$;

-- All may read the rules, as they may other privileges; pg_dump needs that.
GRANT SELECT ON fastnotify_rule, fastnotify_privileges TO PUBLIC;
GRANT INSERT, DELETE ON fastnotify_rule TO pg_database_owner;

GRANT EXECUTE ON FUNCTION
    fastnotify_protect, fastnotify_unprotect, fastnotify_grant, fastnotify_revoke,
    fastnotify_has_privilege, fastnotify_rule_written
TO PUBLIC;
