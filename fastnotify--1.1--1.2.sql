\echo Use "ALTER EXTENSION fastnotify UPDATE" to load this file. \quit

-- The result must equal that of fastnotify--1.2.sql, whose header has the rules for both.

SET LOCAL search_path = pg_catalog, pg_temp;
