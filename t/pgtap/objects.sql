-- The extension's objects, with their signatures and properties.
BEGIN;
CREATE EXTENSION fastnotify;
SELECT plan(18);

CREATE TEMP VIEW members AS
SELECT classid, objid
FROM pg_depend JOIN pg_extension e ON refobjid = e.oid
WHERE deptype = 'e' AND extname = 'fastnotify';

CREATE TEMP VIEW functions AS SELECT p.* FROM pg_proc p JOIN members ON objid = p.oid;

SELECT results_eq(
    $$ SELECT extversion, extrelocatable FROM pg_extension WHERE extname = 'fastnotify' $$,
    $$ VALUES ('1.0' COLLATE "C", false) $$,
    'version 1.0, which stays in its schema');

SELECT set_eq(
    $$ SELECT DISTINCT (pg_identify_object(classid, objid, 0)).type
       FROM members WHERE classid <> 'pg_type'::regclass $$,
    ARRAY['function', 'view'],
    'it has only functions and views');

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
        'fastnotify_subscribe(name text, channels text[], resume boolean DEFAULT false) text',
        'fastnotify_unsubscribe(name text) boolean',
        'fastnotify_fetch(name text, after text, max_count integer DEFAULT 1000) record',
        'fastnotify_wait(name text, after text, timeout interval) boolean',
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

SELECT is_empty($$ SELECT proname FROM functions WHERE proisstrict $$,
    'none is strict, so a NULL is never silently ignored');
SELECT is_empty($$ SELECT proname FROM functions WHERE proparallel = 's' $$,
    'none runs in a parallel worker');
SELECT set_eq(
    $$ SELECT proname FROM functions WHERE provolatile <> 'v' $$,
    ARRAY['fastnotify_listening_channels', 'fastnotify_pg_listening_channels'],
    'all are volatile, but for the lists of channels');
SELECT is_empty($$ SELECT proname FROM functions WHERE prosecdef OR proleakproof $$,
    'none is a security definer or leakproof');

SELECT views_are('public', ARRAY[
    'pg_stat_fastnotify', 'pg_stat_fastnotify_listeners', 'pg_stat_fastnotify_channels',
    'pg_stat_fastnotify_subscriptions', 'pg_stat_fastnotify_groups', 'pg_stat_fastnotify_latency',
    'pg_stat_fastnotify_standby']);

SELECT columns_are('public', 'pg_stat_fastnotify', ARRAY[
    'sent', 'sent_through_core', 'delivered', 'unheard', 'wakeups', 'wakeups_saved',
    'wakeups_by_signal', 'queue_full_refusals', 'queue_full_disconnects', 'subscriptions_expired',
    'memory_bytes', 'memory_limit', 'disk_bytes', 'queue_limit', 'queue_usage', 'core_queue_usage',
    'registry_bytes', 'registry_limit', 'stats_reset']);

SELECT columns_are('public', 'pg_stat_fastnotify_listeners', ARRAY[
    'pid', 'datid', 'datname', 'usesysid', 'usename', 'state', 'channels', 'also_core', 'pending',
    'pending_bytes', 'lag', 'stall_reason', 'blocked_by', 'delivered', 'last_delivery']);

SELECT columns_are('public', 'pg_stat_fastnotify_channels', ARRAY[
    'datid', 'datname', 'channel', 'is_prefix', 'listeners', 'listener_pids', 'subscriptions',
    'worker_groups', 'sent', 'sent_bytes', 'last_send']);

SELECT columns_are('public', 'pg_stat_fastnotify_subscriptions', ARRAY[
    'datid', 'datname', 'usesysid', 'usename', 'name', 'channels', 'pending', 'pending_bytes',
    'lag', 'blocked_by', 'delivered', 'last_delivery', 'last_used']);

SELECT columns_are('public', 'pg_stat_fastnotify_groups', ARRAY[
    'datid', 'datname', 'usesysid', 'usename', 'worker_group', 'channel', 'member_pids',
    'idle_members', 'pending', 'pending_bytes', 'lag', 'blocked_by', 'delivered', 'last_delivery']);

SELECT columns_are('public', 'pg_stat_fastnotify_latency', ARRAY['upper_bound', 'deliveries']);

SELECT columns_are('public', 'pg_stat_fastnotify_standby', ARRAY[
    'pid', 'state', 'replicate_channels', 'read_lsn', 'replay_lsn', 'lag_bytes', 'lag',
    'transactions']);

SELECT * FROM finish();
ROLLBACK;
