-- What the catalog says about the extension's objects, in a form that is free of OIDs.
WITH extension AS (SELECT * FROM pg_extension WHERE extname = 'fastnotify'),
members AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
    FROM pg_depend JOIN extension e ON refobjid = e.oid WHERE deptype = 'e')
SELECT 'extension', (extversion, extconfig::regclass[], extcondition)::text FROM extension
UNION ALL
SELECT name, 'is a member' FROM members
UNION ALL
SELECT name, (pg_get_functiondef(objid), proacl)::text
FROM members JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
UNION ALL
SELECT name, (relkind, relpersistence, reloptions, relacl, pg_get_viewdef(objid))::text
FROM members JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
UNION ALL
SELECT name, (attnum, attname, atttypid::regtype, attnotnull, attacl)::text
FROM members JOIN pg_attribute ON (classid, objid) = ('pg_class'::regclass, attrelid) AND attnum > 0
UNION ALL
SELECT name, pg_get_indexdef(indexrelid)
FROM members JOIN pg_index ON (classid, objid) = ('pg_class'::regclass, indrelid)
UNION ALL
SELECT name, initprivs::text FROM members JOIN pg_init_privs ON (classoid, objoid) = (classid, objid)
ORDER BY 1, 2
