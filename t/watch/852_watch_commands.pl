# Commands that change a watched table's partitions or columns, and fire no row trigger.

use v5.36;
use Test::More;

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
	$attach => 't.c TRUNCATE reload',
	"INSERT INTO p VALUES (31, 'c', 'y'), (11, 'a', 'z')" =>
	  't.c INSERT id=31 state=y; t.a INSERT id=11 state=z',
	'TRUNCATE p2' => 't.a TRUNCATE reload',
	'ALTER TABLE p DETACH PARTITION p3' => 't.c TRUNCATE reload',
	'DELETE FROM p3 WHERE id = 31' => '');
is(triggers_of('p3'), 0, 'a detached table has no trigger');
each_gives(
	$attach => 't.c TRUNCATE reload',
	'ALTER TABLE p DETACH PARTITION p3 CONCURRENTLY' => 't.c TRUNCATE reload; t.c TRUNCATE reload',
	$attach => 't.c TRUNCATE reload',
	"TRUNCATE p; INSERT INTO p VALUES (30, 'c'); TRUNCATE p3" =>
	  't.a TRUNCATE; t.c TRUNCATE; t.c INSERT id=30 state=null; t.c TRUNCATE reload',
	"INSERT INTO p VALUES (21, 'a', 'x'); DROP TABLE p2" =>
	  't.a INSERT id=21 state=x; t.a TRUNCATE reload',
	"INSERT INTO p VALUES (10, 'a', 'x')" => 't.a INSERT id=10 state=x',
	'BEGIN; DROP TABLE p1; ROLLBACK' => '',
	'CREATE SCHEMA s; ALTER TABLE p1 SET SCHEMA s; DROP SCHEMA s CASCADE' => 't.a TRUNCATE reload',
	'CREATE TABLE p4 PARTITION OF p FOR VALUES FROM (0) TO (9)' => '',
	"INSERT INTO p VALUES (1, 'a')" => 't.a INSERT id=1 state=null',
	'CREATE ROLE leaver; ALTER TABLE p4 OWNER TO leaver; DROP OWNED BY leaver' =>
	  't.a TRUNCATE reload');

subtest 'rows cannot be unlogged' => sub {
	$writer->query('CREATE UNLOGGED TABLE u (LIKE p INCLUDING ALL)');
	is($writer->sqlstate($_), '55000', $_)
	  for "SELECT fastnotify_watch('u', 't')", 'ALTER TABLE p3 SET UNLOGGED',
	  'ALTER TABLE p ATTACH PARTITION u DEFAULT', 'CREATE UNLOGGED TABLE v PARTITION OF p DEFAULT';

	$writer->query(<<~'SQL');
		CREATE TRIGGER _fastnotify_watch AFTER INSERT OR UPDATE OR DELETE ON u
		FOR EACH ROW EXECUTE FUNCTION fastnotify_watch_trigger('1', 't')
		SQL
	is(
		hears("SELECT fastnotify_watch('u', 't')", 'INSERT INTO u VALUES (1)'),
		't TRUNCATE reload; t INSERT id=1',
		'but a watch from an old dump goes on');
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
		'ALTER TABLE p RENAME tenant TO "}"' => '',
		'ALTER TABLE p RENAME id TO k' => 't.a TRUNCATE reload',
		"ALTER TABLE p RENAME state TO tenant; $touch" =>
		  't.a TRUNCATE reload; t.a UPDATE k=30 tenant=x',
		'ALTER TABLE p ALTER tenant TYPE varchar' => '',
		'ALTER TABLE p ALTER tenant TYPE text USING upper(tenant)' => 't.a TRUNCATE reload',
		'ALTER TABLE p ALTER "}" TYPE text USING \'b\'' =>
		  't.a TRUNCATE reload; t.b TRUNCATE reload',
		"ALTER TABLE p ADD fresh text DEFAULT 'new'" => '',
		"ALTER TABLE p DROP tenant; $touch" => 't.b TRUNCATE reload; t.b UPDATE k=30',
		"ALTER TABLE p RENAME fresh TO tenant; $touch" =>
		  't.b TRUNCATE reload; t.b UPDATE k=30 tenant=new',
		'ALTER TABLE p DROP CONSTRAINT p_pkey' => 't.b TRUNCATE reload',
		"$touch; $touch" => 't.b TRUNCATE reload',
		"ALTER TABLE p ADD PRIMARY KEY (k); $touch" =>
		  't.b TRUNCATE reload; t.b UPDATE k=30 tenant=new',
		'ALTER TABLE p DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (k)' => '');

	is($writer->run('ALTER TABLE p DROP "}"')->{notices}[0]{sqlstate},
		'42703', "dropping the template's column warns");
	is(hears(), 't.b TRUNCATE reload paused', 'and tells the channels');
	is($writer->run($touch)->{notices}[0]{sqlstate}, '42703', 'writes then warn');
	each_gives(
		q[ALTER TABLE p ADD "}" text DEFAULT 'c'] => 't.c TRUNCATE reload',
		q[ALTER TABLE p ALTER k SET STATISTICS 5, ALTER "}" TYPE text USING 'd'] =>
		  't.c TRUNCATE reload; t.d TRUNCATE reload',
		'TRUNCATE p' => 't.d TRUNCATE');
};

each_gives(
	'CREATE DOMAIN label AS text; CREATE TABLE q (id int PRIMARY KEY, l label); '
	  . "INSERT INTO q VALUES (1, 'a'); SELECT fastnotify_watch('q', 't.{l}')" =>
	  't.a TRUNCATE reload',
	'DROP DOMAIN label CASCADE' => 't.a TRUNCATE reload paused');

is($writer->sqlstate("ALTER TABLE IF EXISTS nothing $_"), '00000', "no table: $_")
  for 'ALTER x TYPE int', 'DETACH PARTITION x CONCURRENTLY';

subtest 'a drop that cascades to the table' => sub {
	hears(<<~'SQL');
		CREATE TYPE kind AS ENUM ('a');
		CREATE TABLE k (kind kind PRIMARY KEY) PARTITION BY LIST (kind);
		CREATE TABLE k1 PARTITION OF k DEFAULT;
		INSERT INTO k VALUES ('a');
		SELECT fastnotify_watch('k', 't.{kind}');
		SQL
	each_gives('DROP TYPE kind CASCADE' => 't.a TRUNCATE');

	# The table for long values is dropped before the table itself.
	my $long = 'x' x 60;
	hears(<<~"SQL");
		CREATE TABLE l (id int PRIMARY KEY, tenant text, filler text);
		SELECT fastnotify_watch('l', 't.{tenant}');
		ALTER TABLE l ALTER id TYPE bigint, ALTER tenant SET STORAGE EXTERNAL, ALTER filler SET STORAGE PLAIN;
		INSERT INTO l VALUES (1, '$long', repeat('x', 4000));
		SQL
	my $toast = $writer->query("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'l'");
	is($writer->query("SELECT count(*) FROM $toast"), 1, "a channel's value is stored out of line");
	each_gives('DROP TABLE l' => "t.$long TRUNCATE");
};

my $other = connect_to($node);
$other->query("CREATE TEMP TABLE mine AS SELECT 1 AS id; ALTER TABLE mine ADD PRIMARY KEY (id)");
$other->query("SELECT fastnotify_watch('mine', 't{id}')");
my $schema = $other->query('SELECT pg_my_temp_schema()::regnamespace');
is($writer->sqlstate("DROP TABLE $schema.mine"), '00000', "another session's table can be dropped");

hears("SELECT fastnotify_watch('p', 't')");
each_gives('DROP TABLE p3, p' => 't TRUNCATE');

done_testing();
