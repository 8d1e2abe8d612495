\echo Use "ALTER EXTENSION fastnotify UPDATE" to load this file. \quit

-- The server's statistics.  A function that is in use cannot get more columns, so
-- the view takes the new ones from a second function.

CREATE FUNCTION fastnotify_stat_server_extra(
    OUT delivered_by_courier bigint, OUT pauses bigint, OUT undeliverable bigint,
    OUT groups_abandoned bigint, OUT discarded bigint,
    OUT last_unheard_database text, OUT last_unheard_channel text)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 1;

GRANT EXECUTE ON FUNCTION fastnotify_stat_server_extra TO PUBLIC;

CREATE OR REPLACE VIEW pg_stat_fastnotify AS
SELECT * FROM fastnotify_stat_server(), fastnotify_stat_server_extra();

