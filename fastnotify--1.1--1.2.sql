\echo Use "ALTER EXTENSION fastnotify UPDATE" to load this file. \quit

-- The result must equal that of fastnotify--1.2.sql, whose header has the rules for both.
--
-- A GRANT or REVOKE on an older object makes all of its privileges initial ones, those that
-- users have granted too.  pg_dump would then leave them out.

SET LOCAL search_path = pg_catalog, pg_temp;
