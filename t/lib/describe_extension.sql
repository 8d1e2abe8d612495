-- What the catalog says about the extension's objects, in a form that is free of OIDs.  Rows are
-- taken whole, without the columns that hold an OID, so that no property is overlooked.
WITH RECURSIVE extension AS (SELECT * FROM pg_extension WHERE extname = 'fastnotify'),

-- The extension, its members, and their parts, such as indexes, constraints and triggers.
parts (classid, objid) AS (
    SELECT 'pg_extension'::regclass::oid, oid FROM extension
    UNION
    SELECT d.classid, d.objid
    FROM parts p JOIN pg_depend d ON (refclassid, refobjid) = (p.classid, p.objid)
    WHERE deptype IN ('e', 'i', 'a')),

facts (classid, objid, fact) AS (
    SELECT 'pg_extension'::regclass::oid, oid,
           (extversion, extowner::regrole, extconfig::regclass[], extcondition)::text
    FROM extension
    UNION ALL
    SELECT tableoid, oid, (nspowner::regrole, nspacl)::text FROM pg_namespace
    UNION ALL
    SELECT tableoid, oid, (pg_get_functiondef(oid), proowner::regrole, proacl)::text
    FROM pg_proc WHERE (tableoid, oid) IN (TABLE parts)
    UNION ALL
    SELECT tableoid, oid,
           (to_jsonb(t) - '{oid, typname, typnamespace, typrelid, typelem, typarray}'::text[])::text
    FROM pg_type t WHERE (tableoid, oid) IN (TABLE parts)
    UNION ALL
    SELECT tableoid, oid, (castfunc::regprocedure, castcontext, castmethod)::text FROM pg_cast
    UNION ALL
    SELECT tableoid, oid,
           (relkind, relpersistence, relam, relreplident, relrowsecurity, reloptions,
            relowner::regrole, relacl, pg_get_viewdef(oid), pg_get_indexdef(oid))::text
    FROM pg_class WHERE (tableoid, oid) IN (TABLE parts)
    UNION ALL
    SELECT classid, objid,
           (to_jsonb(a) - '{attrelid, atttypid, attoptions}'::text[], atttypid::regtype)::text
    FROM pg_attribute a JOIN parts ON ('pg_class'::regclass, attrelid) = (classid, objid)
    WHERE attnum > 0
    UNION ALL
    SELECT tableoid, oid, pg_get_expr(adbin, adrelid) FROM pg_attrdef
    UNION ALL
    SELECT tableoid, oid, pg_get_constraintdef(oid)
    FROM pg_constraint WHERE (tableoid, oid) IN (TABLE parts)
    UNION ALL
    SELECT tableoid, oid, (pg_get_triggerdef(oid), tgenabled)::text FROM pg_trigger
    UNION ALL
    SELECT classoid, objoid, ('comment', objsubid, description)::text FROM pg_description
    UNION ALL
    SELECT classoid, objoid, ('initial privileges', objsubid, privtype, initprivs)::text
    FROM pg_init_privs
    UNION ALL
    SELECT classid, objid,
           ('depends', objsubid, deptype, pg_describe_object(refclassid, refobjid, refobjsubid))::text
    FROM pg_depend JOIN parts USING (classid, objid)
    UNION ALL
    SELECT classid, objid,
           ('depends', objsubid, deptype, pg_describe_object(refclassid, refobjid, 0))::text
    FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
    WHERE datname = current_database())

-- A TOAST table is named after an OID.
SELECT regexp_replace(pg_describe_object(classid, objid, 0) || ': ' || fact,
                      'pg_toast_[0-9]+', 'pg_toast', 'g') COLLATE "C"
FROM parts JOIN facts USING (classid, objid)
ORDER BY 1
