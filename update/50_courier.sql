
-- Which courier writes for a listener.

CREATE FUNCTION fastnotify_stat_loans(OUT pid integer, OUT courier_pid integer)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED ROWS 100;

GRANT EXECUTE ON FUNCTION fastnotify_stat_loans TO PUBLIC;

CREATE OR REPLACE VIEW pg_stat_fastnotify_listeners AS
SELECT * FROM fastnotify_stat_listeners() LEFT JOIN fastnotify_stat_loans() USING (pid);
