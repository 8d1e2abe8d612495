# Commands that change a watched table's partitions or columns, and fire no row trigger.

use v5.36;
use Test::More;

use Fastnotify::Manual;
use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $writer = connect_to($node);
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

# Takes pairs of a statement and the events that it must give.
sub each_gives (@pairs)
{
	while (my ($sql, $expected) = splice @pairs, 0, 2)
	{
		is(hears($sql), $expected, $sql);
	}
	return;
}

sub triggers_of ($table)
{
	return $writer->query("SELECT count(*) FROM pg_trigger WHERE tgrelid = '$table'::regclass");
}

$writer->query(<<~'SQL');
	CREATE TABLE p (id int PRIMARY KEY, tenant text, state text) PARTITION BY RANGE (id);
	CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
	SELECT fastnotify_watch('p', 't.{tenant}', '{state}');
	CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (20) TO (30) PARTITION BY RANGE (id);
	CREATE TABLE p2a PARTITION OF p2 DEFAULT;
	CREATE TABLE p3 (state text, gone int, tenant text, id int NOT NULL);
	ALTER TABLE p3 DROP gone;
	INSERT INTO p3 VALUES ('x', 'c', 30);
	SQL
my $attach = 'ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (30) TO (MAXVALUE)';

like(
	(events_of($observer, $writer, "INSERT INTO p1 VALUES (10, 'a', 'x')"))[0]{payload},
	qr/"table": "public\.p"/,
	'events name the watched table, and not the partition');
each_gives(
	'UPDATE p SET id = 20' => 't.a DELETE id=10; t.a INSERT id=20 state=x',
	$attach => 't.c INSERT id=30 state=x',
	"INSERT INTO p VALUES (31, 'c', 'y'), (11, 'a', 'z')" =>
	  't.c INSERT id=31 state=y; t.a INSERT id=11 state=z',
	'TRUNCATE p2' => 't.a DELETE id=20',
	'ALTER TABLE p DETACH PARTITION p3' => 't.c DELETE id=30; t.c DELETE id=31',
	'DELETE FROM p3 WHERE id = 31' => '');
is(triggers_of('p3'), 0, 'a detached table has no trigger');
each_gives(
	$attach => 't.c INSERT id=30 state=x',
	'ALTER TABLE p DETACH PARTITION p3 CONCURRENTLY' => 't.c DELETE id=30',
	$attach => 't.c INSERT id=30 state=x',
	"TRUNCATE p; INSERT INTO p VALUES (30, 'c'); TRUNCATE p3" =>
	  't.a TRUNCATE; t.c TRUNCATE; t.c INSERT id=30 state=null; t.c DELETE id=30',
	"INSERT INTO p VALUES (21, 'a', 'x'); DROP TABLE p2" =>
	  't.a INSERT id=21 state=x; t.a DELETE id=21',
	"INSERT INTO p VALUES (10, 'a', 'x')" => 't.a INSERT id=10 state=x',
	'BEGIN; DROP TABLE p1; ROLLBACK' => '',
	'CREATE SCHEMA s; ALTER TABLE p1 SET SCHEMA s; DROP SCHEMA s CASCADE' => 't.a DELETE id=10');

subtest 'a large partition' => sub {
	$writer->query(<<~'SQL');
		CREATE TABLE big AS SELECT -n AS id, (n % 2)::text AS tenant, '' AS state FROM generate_series(1, 100001) n;
		ALTER TABLE big ALTER id SET NOT NULL;
		CREATE ROLE leaver;
		SQL
	my $reload = 't.1 TRUNCATE reload; t.0 TRUNCATE reload';
	each_gives(
		'ALTER TABLE p ATTACH PARTITION big FOR VALUES FROM (MINVALUE) TO (0)' => $reload,
		'ALTER TABLE big OWNER TO leaver; DROP OWNED BY leaver' => $reload);
};

subtest 'watches do not overlap' => sub {
	is($writer->sqlstate("SELECT fastnotify_$_"), '55000', $_)
	  for "watch('p3', 't')", "unwatch('p3')";
	$writer->query("SELECT fastnotify_unwatch('p')");
	is(triggers_of('p3'), 0, 'unwatching reaches the partitions');
	$writer->query("SELECT fastnotify_watch('p3', 't')");
	is($writer->sqlstate("SELECT fastnotify_watch('p', 't')"), '55000', 'nor from above');
	$writer->query("SELECT fastnotify_unwatch('p3'), fastnotify_watch('p', 't')");
	$writer->query("SELECT fastnotify_watch('p', 't.{tenant}', '{state}')");
};

subtest 'columns' => sub {
	my $touch = 'UPDATE p SET k = k';
	each_gives(
		"INSERT INTO p VALUES (30, 'a', 'x')" => 't.a INSERT id=30 state=x',
		'ALTER TABLE p RENAME id TO k; ALTER TABLE p RENAME tenant TO "}"; '
		  . "ALTER TABLE p RENAME state TO tenant; $touch" => 't.a UPDATE k=30 tenant=x',
		'ALTER TABLE p ALTER tenant TYPE varchar' => '',
		'ALTER TABLE p ALTER tenant TYPE text USING upper(tenant)' => 't.a TRUNCATE reload',
		'ALTER TABLE p ALTER "}" TYPE text USING \'b\'' =>
		  't.a TRUNCATE reload; t.b TRUNCATE reload',
		"ALTER TABLE p DROP tenant; ALTER TABLE p ADD tenant text DEFAULT 'secret'; $touch" =>
		  't.b UPDATE k=30',
		"ALTER TABLE p DROP CONSTRAINT p_pkey; $touch; $touch" => 't.b TRUNCATE reload',
		"ALTER TABLE p ADD PRIMARY KEY (k, tenant); $touch" =>
		  't.b TRUNCATE reload; t.b UPDATE k=30 tenant=secret',
		'ALTER TABLE p DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (k, tenant)' => '');

	is($writer->run('ALTER TABLE p DROP "}"')->{notices}[0]{sqlstate},
		'42703', "dropping the template's column warns");
	is(hears(), 't.b TRUNCATE reload', 'and tells the channels');
	is($writer->run($touch)->{notices}[0]{sqlstate}, '42703', 'writes then warn');
	is(hears('TRUNCATE p'), '', 'and send nothing');
};

each_gives(
	'CREATE DOMAIN label AS text; CREATE TABLE q (id int PRIMARY KEY, l label); '
	  . "INSERT INTO q VALUES (1, 'a'); SELECT fastnotify_watch('q', 't.{l}')" => '',
	'DROP DOMAIN label CASCADE' => 't.a TRUNCATE reload');

my $other = connect_to($node);
$other->query("CREATE TEMP TABLE mine AS SELECT 1 AS id; ALTER TABLE mine ADD PRIMARY KEY (id)");
$other->query("SELECT fastnotify_watch('mine', 't{id}')");
my $schema = $other->query('SELECT pg_my_temp_schema()::regnamespace');
is($writer->sqlstate("DROP TABLE $schema.mine"), '00000', "another session's table can be dropped");

each_gives("SELECT fastnotify_watch('p', 't'); DROP TABLE p3, p" => 't TRUNCATE');

examples_hold($node, 'watch.md');

done_testing();
