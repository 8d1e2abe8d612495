-- The extension's objects, with their signatures and properties.
BEGIN;
CREATE EXTENSION fastnotify;
SELECT plan(14);

CREATE TEMP VIEW members AS
SELECT classid, objid
FROM pg_depend JOIN pg_extension e ON refobjid = e.oid
WHERE deptype = 'e' AND extname = 'fastnotify';

-- Without those that only triggers, constraints, the type of grantees and the view of watches call.
CREATE TEMP VIEW functions AS
SELECT p.* FROM pg_proc p JOIN members ON objid = p.oid
WHERE prorettype <> 'trigger'::regtype AND proname !~ '^fastnotify_(grantee|rule|durable|watches)_';

SELECT results_eq(
    $$ SELECT extversion, extrelocatable FROM pg_extension WHERE extname = 'fastnotify' $$,
    $$ VALUES ('1.2' COLLATE "C", false) $$,
    'version 1.2, which stays in its schema');

SELECT tables_are('public', ARRAY[]::name[]);
SELECT tables_are('fastnotify_data', ARRAY[
    'fastnotify_rule', 'fastnotify_durable_subscriptions', 'fastnotify_durable_channels',
    'fastnotify_durable_log_0', 'fastnotify_durable_log_1']);
SELECT is_empty(
    $$ SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'fastnotify' $$,
    'at first a dump reads no table');
DO $$ BEGIN PERFORM fastnotify_protect('closed'); END $$;
DO $$ BEGIN PERFORM fastnotify_subscribe_durable('s', '{a}'); END $$;
SELECT set_eq(
    $$ SELECT unnest(extconfig) FROM pg_extension WHERE extname = 'fastnotify' $$,
    $$ SELECT c.oid FROM pg_class c JOIN members ON objid = c.oid WHERE relkind = 'r' $$,
    'with a rule and a durable subscription, it has the rows of each table');

SELECT set_eq(
    $$ SELECT format('%s(%s) %s', proname, pg_get_function_arguments(oid), prorettype::regtype)
       FROM functions
       WHERE pronamespace = 'public'::regnamespace AND proname !~ '^fastnotify_stat_' $$,
    ARRAY[
        'fastnotify_listen(channel text, worker_group text DEFAULT NULL::text) void',
        'fastnotify_unlisten(channel text) void',
        'fastnotify_unlisten_all() void',
        'fastnotify_listen_prefix(prefix text) void',
        'fastnotify_unlisten_prefix(prefix text) void',
        'fastnotify_listening_channels() text',
        'fastnotify_notify(channel text, payload text DEFAULT ''''::text, '
            'deduplicate boolean DEFAULT true) void',
        'fastnotify_subscribe(name text, channels text[] DEFAULT NULL::text[], '
            'resume boolean DEFAULT false, durable boolean DEFAULT NULL::boolean, '
            'prefixes text[] DEFAULT NULL::text[]) text',
        'fastnotify_subscribe_durable(name text, channels text[]) text',
        'fastnotify_add_channel(name text, channel text, prefix boolean DEFAULT false) boolean',
        'fastnotify_remove_channel(name text, channel text, prefix boolean DEFAULT false) boolean',
        'fastnotify_take(name text, max_count integer DEFAULT 100) record',
        'fastnotify_configure(name text, ordered boolean DEFAULT NULL::boolean, '
            'retry_delay interval DEFAULT NULL::interval, '
            'max_attempts integer DEFAULT NULL::integer, retain interval DEFAULT NULL::interval, '
            'history_only boolean DEFAULT NULL::boolean) void',
        'fastnotify_read(name text, after text, channels text[] DEFAULT NULL::text[], '
            'max_count integer DEFAULT 1000) record',
        'fastnotify_position(name text) text',
        'fastnotify_seek(name text, after text DEFAULT NULL::text, '
            'since timestamp with time zone DEFAULT NULL::timestamp with time zone) text',
        'fastnotify_retry(name text, id text, delay interval DEFAULT NULL::interval, '
            'error text DEFAULT NULL::text) boolean',
        'fastnotify_discard(name text, id text) boolean',
        'fastnotify_failed(name text) record',
        'fastnotify_unsubscribe(name text) boolean',
        'fastnotify_fetch(name text, after text, max_count integer DEFAULT 1000) record',
        'fastnotify_wait(name text, after text, timeout interval) boolean',
        'fastnotify_protect(channel text, prefix boolean DEFAULT false) void',
        'fastnotify_unprotect(channel text, prefix boolean DEFAULT false) void',
        'fastnotify_grant(privilege text, channel text, grantee regrole, '
            'prefix boolean DEFAULT false) void',
        'fastnotify_revoke(privilege text, channel text, grantee regrole, '
            'prefix boolean DEFAULT false) void',
        'fastnotify_has_privilege(role regrole, channel text, privilege text) boolean',
        'fastnotify_watch("table" regclass, channel text, columns text[] DEFAULT NULL::text[]) void',
        'fastnotify_unwatch("table" regclass) boolean',
        'fastnotify_add_watch(name text, "table" regclass, channel text, '
            'columns text[] DEFAULT NULL::text[], changes_only boolean DEFAULT false, '
            'old_values boolean DEFAULT false) void',
        'fastnotify_drop_watch(name text, "table" regclass) boolean',
        'fastnotify_stats_reset() void'],
    'the functions that applications call');

SELECT function_returns('fastnotify_listening_channels', 'setof text');
SELECT is(
    pg_get_function_result('fastnotify_fetch'::regproc),
    'TABLE(id text, channel text, payload text, sender_pid integer, '
        'commit_time timestamp with time zone)',
    'what a fetch returns');

SELECT set_eq(
    $$ SELECT substr(proname, 12)::text, proargtypes, prorettype, proretset, provolatile, proparallel
       FROM functions WHERE pronamespace = 'pg_catalog'::regnamespace $$,
    $$ SELECT proname::text, proargtypes, prorettype, proretset, provolatile, proparallel
       FROM pg_proc
       WHERE proname IN ('pg_notify', 'pg_listening_channels', 'pg_notification_queue_usage') $$,
    'pg_catalog gets three stand-ins, each declared like its built-in');

SELECT is_empty($$ SELECT proname FROM functions WHERE proisstrict AND provolatile = 'v' $$,
    'none that acts is strict, so a NULL is never silently ignored');
SELECT is_empty($$ SELECT proname FROM functions WHERE proparallel = 's' $$,
    'none runs in a parallel worker');
SELECT set_eq(
    $$ SELECT proname FROM functions WHERE provolatile <> 'v' $$,
    ARRAY['fastnotify_listening_channels', 'fastnotify_pg_listening_channels',
          'fastnotify_has_privilege'],
    'all are volatile, but for three inquiries');
SELECT is_empty($$ SELECT proname FROM functions WHERE prosecdef OR proleakproof $$,
    'none is a security definer or leakproof');

SELECT views_are('public', ARRAY[
    'pg_stat_fastnotify', 'pg_stat_fastnotify_listeners', 'pg_stat_fastnotify_channels',
    'pg_stat_fastnotify_subscriptions', 'pg_stat_fastnotify_groups', 'pg_stat_fastnotify_latency',
    'pg_stat_fastnotify_standby', 'pg_stat_fastnotify_bypasses', 'fastnotify_privileges',
    'fastnotify_watches']);

SELECT * FROM finish();
ROLLBACK;
