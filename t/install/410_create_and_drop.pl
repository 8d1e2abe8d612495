# Creating and dropping the extension, and dropping its database.

use v5.36;
use Test::More;

use Fastnotify::Test;

my $node = new_node('main', extension => 0);
my $admin = connect_to($node);
$admin->query('CREATE ROLE plain LOGIN');

my $leftovers = <<~'SQL';
	SELECT (SELECT count(*) FROM pg_proc WHERE proname ~ 'fastnotify')
	     + (SELECT count(*) FROM pg_class WHERE relname ~ 'fastnotify')
	SQL

subtest 'who may create it' => sub {
	$admin->query('GRANT CREATE ON DATABASE postgres TO plain');
	is(connect_to($node, user => 'plain')->sqlstate('CREATE EXTENSION fastnotify'),
		'42501', 'not a plain role');
};

subtest 'in another schema' => sub {
	is($admin->sqlstate('CREATE EXTENSION fastnotify SCHEMA pg_catalog'), '42501',
		'not pg_catalog');
	$admin->query('CREATE SCHEMA "Odd name"; CREATE EXTENSION fastnotify SCHEMA "Odd name"');
	my $listener = connect_to($node);
	$listener->query(q{SELECT "Odd name".fastnotify_listen('a')});

	my $plain = connect_to($node, user => 'plain');
	$admin->query(q{SELECT "Odd name".fastnotify_notify('a', '1')});
	$plain->query("SELECT pg_notify('a', '2')");
	is(texts($listener->wait_notifications(2)),
		'a:1 a:2', 'it works, and pg_notify() needs no right to the schema');
	is($admin->query('SELECT sent, sent_through_core FROM "Odd name".pg_stat_fastnotify'),
		'2|0', 'on the fast path');
	is($admin->sqlstate('ALTER EXTENSION fastnotify SET SCHEMA public'), '0A000', 'it cannot move');

	$admin->query('DROP SCHEMA "Odd name" CASCADE');
	is($admin->query($leftovers), 0, 'it goes with its schema, from pg_catalog too');
	is($listener->finish->{error}{sqlstate}, '55000', 'and its listener is told');
};

subtest 'under a hostile search_path' => sub {
	my $plain = connect_to($node, user => 'plain');
	my $trap = "RETURNS pg_catalog.void LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END'";
	$plain->query(<<~"SQL");
		CREATE SCHEMA hostile;
		SET search_path = hostile;
		CREATE DOMAIN text AS integer;
		CREATE DOMAIN name AS integer;
		CREATE DOMAIN void AS integer;
		CREATE FUNCTION fastnotify_pg_notify(pg_catalog.text, pg_catalog.text) $trap;
		CREATE FUNCTION fastnotify_stat_server(integer DEFAULT 0) $trap;
		SQL
	my $victim = connect_to($node);
	$victim->query('CREATE TEMPORARY TABLE text (); SET search_path = hostile, pg_catalog');

	is($victim->sqlstate('CREATE EXTENSION fastnotify'), '42725', 'a rival overload is an error');
	$plain->query('DROP FUNCTION fastnotify_stat_server');
	$victim->query('CREATE EXTENSION fastnotify');
	is($admin->query(<<~'SQL'), '', 'nothing of the extension depends on what was there');
		SELECT DISTINCT pg_describe_object(used.refclassid, used.refobjid, 0)
		FROM pg_depend member JOIN pg_depend used USING (classid, objid)
		WHERE member.deptype = 'e' AND used.deptype = 'n'
		  AND used.refclassid <> 'pg_namespace'::regclass
		  AND NOT EXISTS (SELECT FROM pg_depend own
		                  WHERE (own.classid, own.objid, own.deptype) = (used.refclassid, used.refobjid, 'e'))
		  AND member.refobjid = (SELECT oid FROM pg_extension WHERE extname = 'fastnotify')
		SQL

	$victim->query("SELECT fastnotify_listen('a')");
	$victim->query("SELECT pg_notify('a', '1'), fastnotify_notify('a', '2')");
	is(texts($victim->wait_notifications(2)), 'a:1 a:2', 'plans call the real stand-in');
	$admin->query('DROP SCHEMA hostile CASCADE');
};

subtest 'dropped and created again, with listeners' => sub {
	$admin->query('CREATE DATABASE other');
	my $other = connect_to($node, database => 'other');
	$other->query("CREATE EXTENSION fastnotify; SELECT fastnotify_listen('a')");

	$admin->query('CREATE EXTENSION fastnotify');
	my $native = listener_on($node, 'a');
	my $core = connect_to($node);
	$core->query('LISTEN a');
	my $sender = connect_to($node);
	$sender->query("PREPARE send (text) AS SELECT pg_notify('a', \$1)");

	$admin->query('BEGIN; DROP EXTENSION fastnotify; ROLLBACK');
	$sender->query("EXECUTE send ('1')");
	is(texts($_->wait_notifications), 'a:1', 'a rollback ends nobody') for $native, $core;

	$admin->query('DROP EXTENSION fastnotify');
	my $error = $native->finish->{error};
	is("@$error{qw(severity sqlstate)}", 'FATAL 55000', 'a native listener is ended');
	like($error->{message}, qr/^terminating connection because .*dropped/, 'and told why');
	is($admin->query($leftovers), 0, 'no object is left');
	$sender->query("EXECUTE send ('2')");
	is(texts($core->wait_notifications), 'a:2', 'a LISTEN client goes on');

	$admin->query('CREATE EXTENSION fastnotify');
	$native = listener_on($node, 'a');
	$sender->query("EXECUTE send ('3')");
	is(texts($_->wait_notifications, $_->drain), 'a:3', 'both hear again') for $native, $core;

	$other->query("NOTIFY a, 'other'");
	is(texts($other->wait_notifications, $other->drain), 'a:other',
		'another database is untouched');
	$other->disconnect;
};

subtest 'DROP DATABASE' => sub {
	my $bystander = listener_on($node, 'b');
	my $stalled = connect_to($node, database => 'other');
	$stalled->query("SELECT fastnotify_listen('a'), fastnotify_subscribe('s', '{a}')");
	$stalled->query("SELECT fastnotify_listen('a', 'workers')");
	$stalled->query('BEGIN');
	connect_to($node, database => 'other')
	  ->query("SELECT fastnotify_notify('a', repeat('x', 1000000))");

	my $usage = 'SELECT memory_bytes + disk_bytes FROM pg_stat_fastnotify';
	cmp_ok($admin->query($usage), '>=', 1_000_000, 'the database has backlog');
	my $oid = $admin->query("SELECT oid FROM pg_database WHERE datname = 'other'");

	$admin->query('DROP DATABASE other WITH (FORCE)');
	for my $view (map { "pg_stat_fastnotify_$_" } qw(listeners channels subscriptions groups))
	{
		ok(wait_for_query($admin, "SELECT count(*) FROM $view WHERE datid = $oid", 0),
			"$view is clear");
	}
	ok(wait_for_query($admin, $usage, 0), 'its backlog is freed');
	$admin->query("NOTIFY b, 'still here'");
	is(texts($bystander->wait_notifications), 'b:still here', 'a listener elsewhere goes on');
};

subtest 'as part of a template' => sub {
	connect_to($node, database => 'template1')->query('CREATE EXTENSION fastnotify');
	$admin->query('CREATE DATABASE copy');
	my $client = connect_to($node, database => 'copy');
	$client->query("SELECT fastnotify_listen('a')");
	$client->query("SELECT pg_notify('a', 'copied')");
	is(texts($client->wait_notifications), 'a:copied', 'the new database has it');
};

$node->stop;
done_testing();
