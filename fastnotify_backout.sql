-- Drops fastnotify from this database, and leaves its five basic functions
-- working over LISTEN and NOTIFY.  The library is not needed.  Where the
-- extension is not installed, the functions are made in the current schema.
--
-- It refuses to discard what durable subscriptions have not acknowledged, unless
-- you first run: SET fastnotify_backout.discard_backlog = on;
-- It refuses to discard the history that they retain, unless you first run:
-- SET fastnotify_backout.discard_history = on;
-- It refuses to open protected channels, unless you first run:
-- SET fastnotify_backout.discard_rules = on;
-- It refuses to end the events of watched tables, unless you first run:
-- SET fastnotify_backout.discard_watches = on;

BEGIN ISOLATION LEVEL READ COMMITTED;

-- Other roles may have objects on the caller's search path and in the extension's schema.
-- So the declarations are qualified, and all else is looked up in pg_catalog alone.
DO $script$
DECLARE
    home pg_catalog.name := pg_catalog.current_schema();
    extension_home pg_catalog.name;
    durable_schema pg_catalog.regnamespace;
    rules pg_catalog.regclass;
    has_rules pg_catalog.bool;
    keeps_backlog pg_catalog.bool;
    keeps_history pg_catalog.bool;
    behind pg_catalog.text;
    retaining pg_catalog.text;
    watch_function pg_catalog.regprocedure;
    watched pg_catalog.text;
    command pg_catalog.text;
    signature pg_catalog.text;
    definition pg_catalog.text;
    owner pg_catalog.regrole;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;

    SELECT nspname INTO extension_home
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
    WHERE extname = 'fastnotify';
    home := coalesce(extension_home, home);
    IF home IS NULL THEN
        RAISE invalid_schema_name USING MESSAGE = 'no schema has been selected to create in';
    END IF;

    SELECT c.oid INTO rules
    FROM pg_extension e
    JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
    JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
    WHERE extname = 'fastnotify' AND relname = 'fastnotify_rule';

    IF rules IS NOT NULL
        AND coalesce(nullif(current_setting('fastnotify_backout.discard_rules', true), ''),
                     'off')::boolean IS NOT TRUE
    THEN
        EXECUTE format('LOCK %s IN SHARE MODE', rules);
        EXECUTE format('SELECT EXISTS (TABLE %s)', rules) INTO has_rules;

        -- This privilege says that the rules are missing, and so that all channels are closed.
        IF has_rules OR EXISTS (
            SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, aclexplode(typacl) a
            WHERE attrelid = rules AND attname = 'grantee'
                AND a.grantee = 'pg_database_owner'::regrole)
        THEN
            RAISE object_in_use USING
                MESSAGE = 'backing out would open the protected channels',
                DETAIL = 'The view fastnotify_privileges lists them, unless the rules are missing.',
                HINT = 'Unprotect them, or first run: SET fastnotify_backout.discard_rules = on;';
        END IF;
    END IF;

    -- The extension lists this table for dumps from the first durable subscription on.
    SELECT relnamespace INTO durable_schema
    FROM pg_extension JOIN pg_class c ON c.oid = ANY (extconfig)
    WHERE extname = 'fastnotify' AND relname = 'fastnotify_durable_subscriptions';

    keeps_backlog := coalesce(nullif(current_setting('fastnotify_backout.discard_backlog', true), ''),
                              'off')::boolean IS NOT TRUE;
    keeps_history := coalesce(nullif(current_setting('fastnotify_backout.discard_history', true), ''),
                              'off')::boolean IS NOT TRUE;

    IF durable_schema IS NOT NULL AND (keeps_backlog OR keeps_history) THEN
        -- This waits for the senders that are writing, and keeps others out.
        EXECUTE format('LOCK %s.fastnotify_durable_subscriptions', durable_schema);

        -- docs/durable-storage.md describes the kinds of rows.  Acknowledgements and lanes go by
        -- "progress", which each seek changes.
        EXECUTE format($query$
            WITH log AS NOT MATERIALIZED (
                TABLE %1$s.fastnotify_durable_log_0 UNION ALL TABLE %1$s.fastnotify_durable_log_1),
            subscriptions AS MATERIALIZED (
                SELECT s.name, s.id, s.bit_number, progress, acknowledged,
                    CASE WHEN options[5] > 0
                         THEN acknowledged * int8multirange(int8range(history_start, NULL))
                         END AS retained
                FROM %1$s.fastnotify_durable_subscriptions s
                    LEFT JOIN LATERAL (SELECT since, upto FROM log
                                       WHERE kind = 'p' AND subscription = s.id
                                       ORDER BY upto DESC LIMIT 1) seek ON true
                    LEFT JOIN LATERAL (SELECT conditions FROM log
                                       WHERE kind = 'o' AND subscription = s.id
                                       ORDER BY upto DESC LIMIT 1) o (options) ON true,
                    LATERAL (SELECT s.id + coalesce(seek.upto, 0)) p (progress),
                    LATERAL (SELECT coalesce(max(upto), s.start) FROM log
                             WHERE kind = 'b' AND subscription = s.id) b (history_start),
                    -- With history_only, the range has no end.
                    LATERAL (SELECT coalesce(range_agg(int8range(since, upto)), '{}')
                                 + int8multirange(int8range(0,
                                       CASE WHEN options[6] = 1 THEN NULL
                                            ELSE coalesce(seek.since, s.start) END))
                             FROM log WHERE kind = 'a' AND subscription = progress) a (acknowledged)),
            sent AS NOT MATERIALIZED (
                SELECT s.id, int8range(since, upto) AS positions
                FROM subscriptions s, log m
                WHERE kind = 'm' AND subscription IN (s.id, 0)
                    AND (subscription = s.id
                         OR CASE WHEN s.bit_number < 8 * length(recipients)
                                 THEN get_bit(recipients, s.bit_number) = 1 END
                         OR EXISTS (SELECT FROM log c WHERE c.kind = 'c' AND c.subscription = s.id
                                        AND c.upto = ANY (m.conditions))))
            SELECT
                string_agg(quote_ident(name), ', ' ORDER BY name) FILTER (WHERE $1 AND (
                    EXISTS (SELECT FROM sent WHERE id = s.id AND NOT positions <@ acknowledged)
                    -- A lane's last state says whether it still has rows that were set aside.
                    OR progress IN (SELECT conditions[2]
                                    FROM (SELECT DISTINCT ON (subscription) conditions FROM log
                                          WHERE kind = 's' ORDER BY subscription, upto DESC) lane
                                    WHERE conditions[5] = 0))),
                string_agg(quote_ident(name), ', ' ORDER BY name) FILTER (WHERE $2
                    AND retained IS NOT NULL
                    AND EXISTS (SELECT FROM sent WHERE id = s.id AND positions && retained))
            FROM subscriptions s
            $query$, durable_schema) INTO behind, retaining USING keeps_backlog, keeps_history;
        IF behind IS NOT NULL THEN
            RAISE object_in_use USING
                MESSAGE = 'backing out would discard the backlog of durable subscriptions',
                DETAIL = format('These have unacknowledged notifications: %s.', behind),
                HINT = 'Read or drop them, or first run: SET fastnotify_backout.discard_backlog = on;';
        END IF;
        IF retaining IS NOT NULL THEN
            RAISE object_in_use USING
                MESSAGE = 'backing out would discard the history of durable subscriptions',
                DETAIL = format('These retain notifications: %s.', retaining),
                HINT = 'Drop them, or first run: SET fastnotify_backout.discard_history = on;';
        END IF;
    END IF;

    -- The view of the watches needs the library, so this goes by their triggers.
    watch_function := to_regprocedure('pg_catalog.fastnotify_watch_trigger()');
    SELECT string_agg(DISTINCT tgrelid::regclass::text, ', ') INTO watched
    FROM pg_trigger WHERE tgfoid = watch_function AND tgparentid = 0 AND tgnargs > 0;

    IF watched IS NOT NULL
        AND coalesce(nullif(current_setting('fastnotify_backout.discard_watches', true), ''),
                     'off')::boolean IS NOT TRUE
    THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = 'backing out would end the events of watched tables',
            DETAIL = format('These are watched: %s.', watched),
            HINT = 'To remove the watches, first run: SET fastnotify_backout.discard_watches = on;';
    END IF;
    FOR command IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger WHERE tgfoid = watch_function AND tgparentid = 0 ORDER BY tgnargs DESC
    LOOP
        EXECUTE command;
    END LOOP;

    -- The functions are taken out of the extension and then replaced in place, so
    -- their privileges and whatever depends on them stay.
    FOR signature, definition IN VALUES

('fastnotify_notify(text, text, boolean)', $definition$
fastnotify_notify(channel text, payload text DEFAULT '',
                  deduplicate boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF deduplicate IS NOT TRUE THEN
        RAISE feature_not_supported USING MESSAGE = 'keeping repeats needs the extension fastnotify';
    END IF;
    PERFORM pg_notify(channel, payload);
END $body$
$definition$),

('fastnotify_listen(text, text)', $definition$
fastnotify_listen(channel text, worker_group text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF worker_group IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = 'worker groups need the extension fastnotify';
    END IF;
    -- The statement would truncate a long name.
    IF coalesce(octet_length(channel), 0) NOT BETWEEN 1 AND 63 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'channel name must have 1 to 63 bytes';
    END IF;
    EXECUTE format('LISTEN %I', channel);
END $body$
$definition$),

('fastnotify_unlisten(text)', $definition$
fastnotify_unlisten(channel text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF coalesce(octet_length(channel), 0) NOT BETWEEN 1 AND 63 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'channel name must have 1 to 63 bytes';
    END IF;
    EXECUTE format('UNLISTEN %I', channel);
END $body$
$definition$),

('fastnotify_unlisten_all()', $definition$
fastnotify_unlisten_all()
RETURNS void LANGUAGE plpgsql AS 'BEGIN UNLISTEN *; END'
$definition$),

('fastnotify_listening_channels()', $definition$
fastnotify_listening_channels()
RETURNS SETOF text LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 10
AS 'SELECT pg_catalog.pg_listening_channels()'
$definition$)

    LOOP
        signature := format('%I.%s', home, signature);
        IF extension_home IS NOT NULL THEN
            EXECUTE 'ALTER EXTENSION fastnotify DROP FUNCTION ' || signature;
        END IF;
        EXECUTE format('CREATE OR REPLACE FUNCTION %I.%s', home, definition);

        -- A replaced function keeps its owner, who could later give it other code to run as its
        -- callers.  A check before the replacement would miss one that is created in between.
        SELECT proowner INTO owner FROM pg_proc WHERE oid = signature::regprocedure;
        IF extension_home IS NULL AND NOT pg_has_role(owner, current_user, 'USAGE') THEN
            RAISE duplicate_function USING
                MESSAGE = format('function %s already exists and belongs to role %s',
                                 signature, owner),
                HINT = 'Drop the function, or run the script as that role.';
        END IF;
    END LOOP;

    IF extension_home IS NOT NULL THEN
        DROP EXTENSION fastnotify;
    END IF;
END $script$;

COMMIT;
