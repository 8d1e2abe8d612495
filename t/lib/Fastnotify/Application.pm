package Fastnotify::Application;

# A small application's schema, for tests that carry one to another server.

use v5.36;

use Exporter qw(import);
use Test::More;

use Fastnotify::Test;

our @EXPORT = qw(create_application check_application);

# The database "postgres" must not have the extension yet.
sub create_application ($node)
{
	connect_to($node)->query(<<~'SQL');
		CREATE ROLE app LOGIN;
		CREATE ROLE guest LOGIN;
		CREATE SCHEMA events;
		GRANT USAGE ON SCHEMA events TO PUBLIC;
		CREATE EXTENSION fastnotify SCHEMA events;

		REVOKE EXECUTE ON FUNCTION events.fastnotify_notify FROM PUBLIC;
		GRANT EXECUTE ON FUNCTION events.fastnotify_notify, events.fastnotify_listen_prefix TO app;

		CREATE VIEW plain_view AS SELECT pg_notify('a', 'plain')::text;
		CREATE VIEW native_view AS SELECT events.fastnotify_notify('a', 'native')::text;
		CREATE FUNCTION plain_function() RETURNS void
		BEGIN ATOMIC SELECT pg_notify('a', 'function'); END;
		GRANT SELECT ON plain_view, native_view TO PUBLIC;

		SELECT events.fastnotify_grant('listen', 'rows', 'app');
		CREATE TABLE watched (id integer PRIMARY KEY);
		SELECT events.fastnotify_watch('watched', 'rows');
		SELECT events.fastnotify_subscribe('kept', '{rows}', durable => true);
		SQL
	connect_to($node)->query('INSERT INTO watched VALUES (1)');
	return;
}

# The second argument tells whether the library was preloaded while the database was carried over.
sub check_application ($node, $preloaded)
{
	my ($app, $guest) = map { connect_to($node, user => $_) } qw(app guest);
	$guest->query("SELECT events.fastnotify_listen('a')");

	$app->query('TABLE plain_view; TABLE native_view; SELECT plain_function()');
	is(
		texts($guest->wait_notifications(3)),
		'a:plain a:native a:function',
		'all ways of sending work');
	is($guest->query('SELECT sent_through_core FROM events.pg_stat_fastnotify'), 0, 'accelerated');

	my $prefix = "SELECT events.fastnotify_listen_prefix('p')";
	is($app->sqlstate($prefix), '00000', 'a grant is kept');
	is($guest->sqlstate($prefix), '42501', "the extension's own revocation is kept");
	is($guest->sqlstate('TABLE native_view'), '42501', "the operator's revocation is kept");
	is($guest->sqlstate('TABLE plain_view'), '00000', 'anyone may still call pg_notify()');

	my $admin = connect_to($node);
	is(join(' ', map { $_->sqlstate('LISTEN rows') } $app, $guest), '00000 42501',
		'a rule is kept');
	my $take = "SELECT payload::json #>> '{key,id}' FROM events.fastnotify_take('kept')";
	if (!$preloaded)
	{
		is($admin->sqlstate($take), 'FN001', 'a durable subscription reports a gap');
		$admin->query("SELECT events.fastnotify_subscribe('kept', '{rows}')");
	}
	$admin->query('INSERT INTO watched VALUES (2)');
	is($admin->query($take), "1\n2", 'the durable backlog is kept, and so is the watch');

	$admin->query('BEGIN; DROP EXTENSION fastnotify CASCADE');
	is($admin->query("SELECT count(*) FROM pg_proc WHERE proname ~ 'fastnotify'"),
		0, 'all functions belong to the extension, those in pg_catalog too');
	is($admin->query("SELECT 'plain_view'::regclass, 'plain_function'::regproc"),
		'plain_view|plain_function', 'and what uses pg_notify() does not depend on it');
	$admin->query('ROLLBACK');
	return;
}

1;
