# Named watches and their options, the view, other keys, and calls that are repeated.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my ($writer, $other) = map { connect_to($node) } 1, 2;
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

my $add = "SELECT fastnotify_add_watch('index', 'o', 'ti.{tenant}', '{state}', true, true)";
$writer->query(<<~"SQL");
	CREATE TABLE o (id int PRIMARY KEY, tenant text, state text, other int) PARTITION BY LIST (id);
	CREATE TABLE o1 PARTITION OF o DEFAULT;
	SELECT fastnotify_watch('o', 't');
	$add;
	SQL
is(
	hears("INSERT INTO o VALUES (1, 'a', 'new')"),
	't INSERT id=1; ti.a INSERT id=1 state=new',
	'a table feeds two watches');
is(
	$writer->query('TABLE fastnotify_watches'),
	"o||t||f|f|t\no|index|ti.{tenant}|{state}|t|t|t",
	'which the view shows, without the partitions');

subtest 'an equal call' => sub {
	$other->query("BEGIN; UPDATE o SET other = 1");
	is(hears("SET lock_timeout = '5s'", $add, "SELECT fastnotify_watch('o', 't')"),
		'', 'waits for no writer, and sends nothing');
	$other->query('ROLLBACK');

	hears('ALTER TABLE o1 DISABLE TRIGGER USER');
	is(hears($add), 'ti.a TRUNCATE reload', 'but resumes a watch that is disabled');
	is(hears('UPDATE o SET other = 3'), '', 'and leaves the other as it was');
	hears("SELECT fastnotify_unwatch('o')");
};

subtest 'changes_only and old_values' => sub {
	my $long = "repeat('x', 600000)";
	for my $case (
		[ 'other = 2' => '' ],
		[ "state = 'ne' || 'w', id = 1" => '' ],
		[ 'state = NULL' => 'ti.a UPDATE id=1 state=null old state=new' ],
		[ "id = 2, state = 'x'" => 'ti.a DELETE id=1 old state=null; ti.a INSERT id=2 state=x' ],
		[
			"tenant = 'b', state = 'y'" => 'ti.a DELETE id=2 old state=x; ti.b INSERT id=2 state=y'
		])
	{
		is(hears("UPDATE o SET $case->[0]"), $case->[1], $case->[0]);
	}
	hears("UPDATE o SET state = $long");
	is(hears("UPDATE o SET state = $long"), '', 'a long value that is written again');
	like(
		(events_of($observer, $writer, "UPDATE o SET state = state || 'y'"))[0]{payload},
		qr/y"\}, "old": null\}$/,
		'old values give way to the row');
	hears("UPDATE o SET state = 'z'");
	is(hears('DELETE FROM o'), 'ti.b DELETE id=2 old state=z', 'a DELETE has them');
};

subtest 'names' => sub {
	my @names = map { "'" . 'n' x 62 . "$_'" } 1, 2;
	hears(map { "SELECT fastnotify_add_watch($_, 'o1', 'tn')" } @names);
	is(
		hears("INSERT INTO o VALUES (1, 'a')"),
		'ti.a INSERT id=1 state=null; tn INSERT id=1; tn INSERT id=1',
		'can be long, and a partition can have watches of its own');
	is($writer->sqlstate("SELECT fastnotify_$_"), '55000', "but not its parent's: $_")
	  for "add_watch('index', 'o1', 't')", "drop_watch('index', 'o1')";
	is($writer->sqlstate("SELECT fastnotify_add_watch($_)"), '22023', "refused: $_")
	  for "NULL, 'o', 't'", "'', 'o', 't'", "repeat('n', 64), 'o', 't'",
	  "'n', 'o', 't', NULL, NULL";

	is($writer->query("SELECT fastnotify_drop_watch($_, 'o1')"), 't', 'one is dropped') for @names;
	is($writer->query("SELECT fastnotify_drop_watch('none', 'o')"), 'f', 'or was not there');
	hears();
	is(hears('TRUNCATE o1'), 'ti.a TRUNCATE reload', 'and the others go on');
};

subtest 'the replica identity is the key where there is no primary one' => sub {
	hears(<<~'SQL');
		CREATE TABLE r (a text NOT NULL, b int NOT NULL) PARTITION BY LIST (a);
		CREATE TABLE r1 PARTITION OF r DEFAULT;
		CREATE UNIQUE INDEX by_a ON r (a text_pattern_ops);
		CREATE UNIQUE INDEX by_both ON r (a, b);
		ALTER TABLE r REPLICA IDENTITY USING INDEX by_a;
		SELECT fastnotify_watch('r', 't');
		SQL
	is(hears("INSERT INTO r VALUES ('x', 1)"), 't INSERT a=x', 'also for partitions');
	is(
		hears('ALTER TABLE r REPLICA IDENTITY USING INDEX by_both', 'UPDATE r SET b = 1'),
		't TRUNCATE reload; t UPDATE a=x b=1',
		'another index is another key');
	is(
		hears('ALTER TABLE r ADD PRIMARY KEY (a)', 'UPDATE r SET b = 1'),
		't TRUNCATE reload; t UPDATE a=x',
		'and a primary key comes first');
};

subtest 'a template that can never give a valid name' => sub {
	$writer->query('CREATE TABLE u (id uuid PRIMARY KEY, owner uuid)');
	my $call = "SELECT fastnotify_watch('u', %s)";
	is($writer->sqlstate(sprintf $call, $_), '22023', "refused: $_")
	  for "repeat('t', 183) || '{id}.{owner}'", "repeat('t', 220) || '{id}'";
	is($writer->sqlstate(sprintf $call, "repeat('t', 219) || '{id}'"), '00000', 'one that fits');
	is($writer->sqlstate(sprintf $call, "'t.{id}.{owner}'"), '00000', 'as do two uuid columns');
};

subtest 'arguments of an unknown format' => sub {
	$writer->query(<<~'SQL');
		CREATE TABLE f (id int PRIMARY KEY);
		CREATE TRIGGER later AFTER INSERT ON f FOR EACH ROW
		EXECUTE FUNCTION fastnotify_watch_trigger('3', 't')
		SQL
	is($writer->sqlstate('INSERT INTO f VALUES (1)'), '39P01', 'are an error');
	is(
		$writer->query(
			"SELECT channel IS NULL FROM fastnotify_watches WHERE relid = 'f'::regclass"),
		't',
		'which the view shows');
	is($writer->query("SELECT fastnotify_unwatch('f')"), 't', 'and can be removed');
};

done_testing();
