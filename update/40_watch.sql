-- Watching tables

CREATE FUNCTION fastnotify_watch("table" regclass, channel text, columns text[] DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE FUNCTION fastnotify_unwatch("table" regclass)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;

-- Whoever restores a watched table or adds a partition to it must be able to name this
-- function, so it lives in pg_catalog.  The library lets only a table's owner use it.
CREATE FUNCTION pg_catalog.fastnotify_watch_trigger()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;

GRANT EXECUTE ON FUNCTION pg_catalog.fastnotify_watch_trigger TO PUBLIC;

