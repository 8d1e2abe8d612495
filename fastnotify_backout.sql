-- Drops fastnotify from this database, and leaves its five basic functions
-- working over LISTEN and NOTIFY.  The library is not needed.  Where the
-- extension is not installed, the functions are made in the current schema.

BEGIN;

-- The functions are taken out of the extension and then replaced in place, so
-- their privileges and whatever depends on them stay.
DO $$
DECLARE
    home pg_catalog.name := pg_catalog.current_schema();
    extension_home pg_catalog.name;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    SELECT nspname INTO extension_home
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
    WHERE extname = 'fastnotify';
    EXECUTE format('SET LOCAL search_path = %I, pg_temp', coalesce(extension_home, home));

    IF extension_home IS NOT NULL THEN
        ALTER EXTENSION fastnotify DROP FUNCTION fastnotify_notify(text, text, boolean);
        ALTER EXTENSION fastnotify DROP FUNCTION fastnotify_listen(text, text);
        ALTER EXTENSION fastnotify DROP FUNCTION fastnotify_unlisten(text);
        ALTER EXTENSION fastnotify DROP FUNCTION fastnotify_unlisten_all();
        ALTER EXTENSION fastnotify DROP FUNCTION fastnotify_listening_channels();
        DROP EXTENSION fastnotify;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION fastnotify_notify(channel text, payload text DEFAULT '',
                                             deduplicate boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF deduplicate IS NOT TRUE THEN
        RAISE feature_not_supported USING MESSAGE = 'keeping repeats needs the extension fastnotify';
    END IF;
    PERFORM pg_notify(channel, payload);
END $$;

CREATE OR REPLACE FUNCTION fastnotify_listen(channel text, worker_group text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF worker_group IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = 'worker groups need the extension fastnotify';
    END IF;
    -- The statement would truncate a long name.
    IF coalesce(octet_length(channel), 0) NOT BETWEEN 1 AND 63 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'channel name must have 1 to 63 bytes';
    END IF;
    EXECUTE format('LISTEN %I', channel);
END $$;

CREATE OR REPLACE FUNCTION fastnotify_unlisten(channel text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(octet_length(channel), 0) NOT BETWEEN 1 AND 63 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'channel name must have 1 to 63 bytes';
    END IF;
    EXECUTE format('UNLISTEN %I', channel);
END $$;

CREATE OR REPLACE FUNCTION fastnotify_unlisten_all()
RETURNS void LANGUAGE plpgsql AS 'BEGIN UNLISTEN *; END';

CREATE OR REPLACE FUNCTION fastnotify_listening_channels()
RETURNS SETOF text LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 10
AS 'SELECT pg_catalog.pg_listening_channels()';

COMMIT;
