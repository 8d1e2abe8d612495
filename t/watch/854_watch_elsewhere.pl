# A watch after a dump and restore, on a logical subscriber, and on a server without the library.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node('main', conf => "wal_level = logical\n");
my $origin = connect_to($node);
$origin->query(<<~'SQL');
	CREATE TABLE p (gone int, id int PRIMARY KEY, old_name text, state text) PARTITION BY LIST (id);
	CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
	SELECT fastnotify_watch('p', 't.{old_name}', '{gone,state}');
	CREATE TABLE p2 PARTITION OF p DEFAULT;
	SELECT fastnotify_add_watch('log', 'p', 't', '{old_name}', true, true);
	ALTER TABLE p DROP gone;
	ALTER TABLE p RENAME old_name TO tenant;
	INSERT INTO p VALUES (1, 'a', 'x'), (2, 'b', 'y');
	SQL

my $dump = $node->basedir . '/dump';
$origin->query('CREATE DATABASE copy');
system_or_bail(qw(pg_dump -Fc -f), $dump, $node->connstr('postgres'));
system_or_bail(qw(pg_restore --exit-on-error -d), $node->connstr('copy'), $dump);

my $copy = connect_to($node, database => 'copy');
is(
	$copy->query('TABLE fastnotify_watches'),
	"p||t.{tenant}|{gone,state}|f|f|t\np|log|t|{tenant}|t|t|t",
	'a dump has all of the watches');
$copy->query("SELECT fastnotify_drop_watch('log', 'p')");
my $observer = observer_of($node, database => 'copy');
is(
	brief(
		events_of($observer, $copy, 'UPDATE p SET id = 1 WHERE id = 1; TRUNCATE p2', 'TRUNCATE p')),
	't.a UPDATE id=1 state=x; t.b TRUNCATE reload; t.a TRUNCATE',
	'a restored table is watched as before');

$origin->query('CREATE PUBLICATION everything FOR ALL TABLES');
$origin->query("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
$copy->query('CREATE SUBSCRIPTION s CONNECTION $$'
	  . $node->connstr('postgres')
	  . '$$ PUBLICATION everything WITH (create_slot = false)');
is(
	join('; ', sort map { brief($_) } $observer->wait_notifications(2)),
	't.a INSERT id=1 state=x; t.b INSERT id=2 state=y',
	'a subscriber announces what it copies');

wait_for_query($copy, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
$origin->query("UPDATE p SET tenant = 'c' WHERE id = 1; TRUNCATE p2; DELETE FROM p");
is(
	brief($observer->wait_notifications(4)),
	't.a DELETE id=1; t.c INSERT id=1 state=x; t.b TRUNCATE reload; t.c DELETE id=1',
	'and what it applies');
$copy->query('DROP SUBSCRIPTION s');

$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;
$origin = connect_to($node);
for my $sql ("INSERT INTO p VALUES (1, 'a'), (2, 'b')", 'TRUNCATE p')
{
	my $result = $origin->run($sql);
	is_deeply(
		[ $result->{error}, map { "$_->{severity} $_->{sqlstate}" } @{ $result->{notices} } ],
		[ undef, 'WARNING 55000' ],
		"without the library, $sql only warns");
}
is(
	$origin->query(
		"SELECT fastnotify_drop_watch('log', relid) FROM fastnotify_watches WHERE name = 'log'"),
	't',
	'and watches can be listed and removed');
is($origin->query("SELECT fastnotify_unwatch('p')"), 't', 'the unnamed one too');
is($origin->query("SELECT count(*) FROM pg_trigger WHERE tgname ~ '_fastnotify_watch'"),
	0, 'with all of their triggers');

done_testing();
