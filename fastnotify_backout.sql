-- Drops fastnotify from this database, and leaves its five basic functions
-- working over LISTEN and NOTIFY.  The library is not needed.  Where the
-- extension is not installed, the functions are made in the current schema.
--
-- It refuses to discard what durable subscriptions have not acknowledged, unless
-- you first run: SET fastnotify_backout.discard_backlog = on;
-- It also refuses while a table is watched: call fastnotify_unwatch() first.

BEGIN ISOLATION LEVEL READ COMMITTED;

-- The functions are taken out of the extension and then replaced in place, so
-- their privileges and whatever depends on them stay.
DO $$
DECLARE
    home pg_catalog.name := pg_catalog.current_schema();
    extension_home pg_catalog.name;
    behind pg_catalog.text;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    SELECT nspname INTO extension_home
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
    WHERE extname = 'fastnotify';
    EXECUTE format('SET LOCAL search_path = %I, pg_temp', coalesce(extension_home, home));

    IF extension_home IS NOT NULL
        AND (SELECT extconfig FROM pg_extension WHERE extname = 'fastnotify')
            @> ARRAY[to_regclass('fastnotify_durable_subscriptions')::oid]
        AND coalesce(nullif(current_setting('fastnotify_backout.discard_backlog', true), ''),
                     'off')::boolean IS NOT TRUE
    THEN
        -- This waits for the senders that are writing, and keeps others out.
        LOCK fastnotify_durable_subscriptions;
        WITH log AS NOT MATERIALIZED (
            TABLE fastnotify_durable_log_0 UNION ALL TABLE fastnotify_durable_log_1)
        SELECT string_agg(quote_ident(s.name), ', ' ORDER BY s.name) INTO behind
        FROM fastnotify_durable_subscriptions s,
            LATERAL (SELECT coalesce(range_agg(int8range(since, upto)), '{}')
                                + int8multirange(int8range(0, s.start))
                     FROM log WHERE kind = 'a' AND subscription = s.id) a (acknowledged)
        WHERE EXISTS (
            SELECT FROM log m
            WHERE kind = 'm' AND subscription IN (s.id, 0)
                AND NOT int8range(since, upto) <@ acknowledged
                AND (subscription = s.id
                     OR CASE WHEN s.bit_number < 8 * length(recipients)
                             THEN get_bit(recipients, s.bit_number) = 1 END
                     OR EXISTS (SELECT FROM log c WHERE c.kind = 'c' AND c.subscription = s.id
                                    AND c.upto = ANY (m.conditions))));
        IF behind IS NOT NULL THEN
            RAISE object_in_use USING
                MESSAGE = 'backing out would discard the backlog of durable subscriptions',
                DETAIL = format('These have unacknowledged notifications: %s.', behind),
                HINT = 'Read or drop them, or first run: SET fastnotify_backout.discard_backlog = on;';
        END IF;
    END IF;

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
