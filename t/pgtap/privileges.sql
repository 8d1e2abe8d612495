-- Who may use what.
BEGIN;
SELECT plan(20);

CREATE ROLE regress_plain;
CREATE ROLE regress_monitor IN ROLE pg_monitor;
GRANT USAGE ON SCHEMA tap TO PUBLIC;
DO $$ BEGIN
    EXECUTE format('GRANT CREATE ON DATABASE %I TO regress_plain', current_database());
END $$;

SET ROLE regress_plain;
SELECT throws_ok('CREATE EXTENSION fastnotify', '42501', NULL, 'only a superuser installs it');
RESET ROLE;
CREATE EXTENSION fastnotify;

PREPARE denied_functions (name) AS
SELECT proname FROM pg_proc
WHERE proname ~ '^fastnotify_' AND prorettype <> 'trigger'::regtype
  AND NOT has_function_privilege($1, oid, 'EXECUTE');

PREPARE views_with (text) AS
SELECT count(*)::int FROM pg_class
WHERE relname ~ '^pg_stat_fastnotify' AND has_table_privilege('regress_plain', oid, $1);

SELECT set_eq($$ EXECUTE denied_functions('regress_plain') $$,
    ARRAY['fastnotify_listen_prefix', 'fastnotify_stats_reset', 'fastnotify_subscribe_durable'],
    'a plain role may call all functions but three');
SELECT set_eq($$ EXECUTE denied_functions('regress_monitor') $$,
    ARRAY['fastnotify_listen_prefix', 'fastnotify_stats_reset', 'fastnotify_subscribe_durable'],
    'reading statistics adds nothing to that');
SELECT results_eq($$ EXECUTE views_with('SELECT') $$, ARRAY[8], 'anyone may read the views');
SELECT results_eq($$ EXECUTE views_with('INSERT, UPDATE, DELETE, TRIGGER') $$, ARRAY[0],
    'and do nothing else to them');

SET ROLE regress_plain;
SELECT lives_ok($$ SELECT fastnotify_listen('a'), fastnotify_notify('a'), fastnotify_unlisten('a'),
    fastnotify_unlisten_all(), fastnotify_listening_channels() $$, 'a plain role listens and sends');
SELECT lives_ok($$ SELECT * FROM pg_stat_fastnotify, pg_stat_fastnotify_listeners,
    pg_stat_fastnotify_channels, pg_stat_fastnotify_subscriptions, pg_stat_fastnotify_groups,
    pg_stat_fastnotify_latency, pg_stat_fastnotify_standby $$, 'and reads the views');
SELECT throws_ok($$ SELECT fastnotify_listen_prefix('a') $$, '42501', NULL,
    'but does not listen to a prefix');
SELECT throws_ok('SELECT fastnotify_stats_reset()', '42501', NULL, 'nor reset statistics');
RESET ROLE;

GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix, fastnotify_stats_reset TO regress_plain;
REVOKE EXECUTE ON FUNCTION fastnotify_notify FROM PUBLIC;
SET ROLE regress_plain;
SELECT lives_ok($$ SELECT fastnotify_listen_prefix('a'), fastnotify_stats_reset() $$,
    'both can be granted');
SELECT throws_ok($$ SELECT fastnotify_notify('a') $$, '42501', NULL, 'sending can be revoked');
RESET ROLE;

REVOKE EXECUTE ON FUNCTION
    fastnotify_stat_server, fastnotify_stat_listeners, fastnotify_stat_subscriptions FROM PUBLIC;
SET ROLE regress_plain;
SELECT throws_ok(format('SELECT %I()', name), '42501', NULL, name || ' follows its sibling')
FROM unnest('{fastnotify_stat_server_extra, fastnotify_stat_loans,
              fastnotify_stat_subscriptions_extra, fastnotify_stat_subscriptions_full}'::text[]) name;
RESET ROLE;

-- Strict default privileges close the functions that applications call, but
-- must not close the views, what stands in for core's functions, or the rules to
-- the database's owner.
DROP EXTENSION fastnotify;
SELECT is_empty($$ SELECT proname FROM pg_proc WHERE proname ~ '^fastnotify_' $$,
    'dropping the extension leaves no function');
ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
CREATE EXTENSION fastnotify;

SELECT set_eq($$ EXECUTE denied_functions('regress_plain') $$,
    $$ SELECT proname FROM pg_proc WHERE prorettype <> 'trigger'::regtype
       AND proname ~ '^fastnotify_(?!pg_|stat_|(un)?protect|grant$|revoke|has_privilege|rule_|durable_|watches_)' $$,
    'default privileges apply to the functions that applications call');
SET ROLE regress_plain;
SELECT lives_ok($$ SELECT pg_notify('a', ''), pg_notification_queue_usage() $$,
    'core''s functions still work');
SELECT lives_ok('SELECT * FROM pg_stat_fastnotify', 'and so do the views');
RESET ROLE;

REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC;
SET ROLE regress_plain;
SELECT throws_ok($$ SELECT fastnotify_pg_notify('a', '') $$, '42501', NULL,
    'a stand-in is no way around a revoked built-in');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
