# What could leave a watch's clients with stale rows, abort a write, or open a tenant's rows.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

# A locale that writes money in its own way.  localedef complains of the missing categories.
my $locales = PostgreSQL::Test::Utils::tempdir();
append_to_file("$locales/map",
		"<code_set_name> UTF-8\n<escape_char> /\nCHARMAP\n"
	  . join('', map { sprintf "<U%04X> /x%02x\n", $_, $_ } 0 .. 127)
	  . "END CHARMAP\n");
append_to_file("$locales/source", <<~'LOCALE');
	LC_MONETARY
	currency_symbol "E"
	mon_decimal_point ","
	frac_digits 2
	END LC_MONETARY
	LOCALE
run_log([ qw(localedef -c --quiet -f), "$locales/map", '-i', "$locales/source", "$locales/euro" ]);
local $ENV{LOCPATH} = $locales;

my $node = new_node();
my ($writer, $other) = map { connect_to($node) } 1, 2;
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

sub watched ($table, $definition, $template, @rows)
{
	hears(
		"CREATE TABLE $table $definition",
		(map { "INSERT INTO $table VALUES ($_)" } @rows),
		"SELECT fastnotify_watch('$table', '$template', '{v}')");
	return;
}

subtest 'two transactions on one deferrable key' => sub {
	watched('d', '(id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text)', 't', "1, 'old'");
	$other->query('BEGIN; DELETE FROM d');
	$writer->query("BEGIN; INSERT INTO d VALUES (1, 'new')");
	$other->query('COMMIT');
	is(hears('COMMIT'), 't DELETE id=1; t INSERT id=1 v=new', 'each announces its own row');

	my $passing = "BEGIN; INSERT INTO d VALUES (1, 'passing'); DELETE FROM d WHERE v = 'passing'";
	$writer->query($passing);
	$other->query("UPDATE d SET v = 'newer'");
	like(hears('COMMIT'), qr/; t TRUNCATE reload$/, 'a passing row does not bring back an old one');

	hears('DELETE FROM d');
	$other->query("BEGIN; INSERT INTO d VALUES (1, 'stays')");
	$writer->query($passing);
	$other->query('COMMIT');
	like(hears('COMMIT'), qr/; t TRUNCATE reload$/, 'nor take a new one away');
};

subtest 'values that change without a row trigger' => sub {
	watched('z', '(id timestamp PRIMARY KEY, v varchar(3))', 't', "'2020-01-01', 'a'");
	is(hears('ALTER TABLE z ALTER v TYPE text'), '', 'a type that reads the same sends nothing');
	is(
		hears("SET TimeZone = 'UTC'", 'ALTER TABLE z ALTER id TYPE timestamptz'),
		't TRUNCATE reload',
		'one that reads differently does, though no file is rewritten');
	watched('b', '(id int PRIMARY KEY, v varchar)', 't.{v}.', "1, 'a '");
	is(
		hears('ALTER TABLE b ALTER v TYPE bpchar'),
		't.a . TRUNCATE reload; t.a. TRUNCATE reload',
		'and tells the new channels too');

	$writer->query(<<~'SQL');
		CREATE TYPE shape AS (id int, tenant text, v text);
		CREATE TABLE typed OF shape (PRIMARY KEY (id));
		SELECT fastnotify_watch('typed', 't.{tenant}', '{v}');
		ALTER TYPE shape RENAME ATTRIBUTE tenant TO owner CASCADE;
		ALTER TYPE shape RENAME ATTRIBUTE v TO w CASCADE
		SQL
	is(
		hears("INSERT INTO typed VALUES (1, 'a', 'x')"),
		't.a INSERT id=1 w=x',
		'a column can be renamed through its type');
	is(
		hears('ALTER TYPE shape ALTER ATTRIBUTE id TYPE bigint CASCADE'),
		't.a TRUNCATE reload',
		'and be retyped');

	return if $writer->query('SHOW server_version_num') < 170_000;
	watched('g',
		'(id int PRIMARY KEY, v int GENERATED ALWAYS AS (id) STORED) PARTITION BY LIST (id)',
		't.{v}');
	hears('CREATE TABLE g1 PARTITION OF g DEFAULT', 'INSERT INTO g VALUES (1)');
	is(
		hears('ALTER TABLE g ALTER v SET EXPRESSION AS (id + 1)'),
		't.1 TRUNCATE reload; t.2 TRUNCATE reload',
		'a new expression');
	is(
		hears('ALTER TABLE g1 ALTER v SET EXPRESSION AS (id + 2)'),
		't.2 TRUNCATE reload; t.3 TRUNCATE reload',
		'also for one partition');
};

subtest 'a load with all triggers disabled' => sub {
	watched('l', '(id int PRIMARY KEY, v text) PARTITION BY LIST (id)', 't.{v}');
	$writer->query('CREATE TABLE l1 PARTITION OF l DEFAULT');
	for my $table (qw(l l1))
	{
		is(
			hears(
				"ALTER TABLE $table DISABLE TRIGGER ALL",
				"INSERT INTO l VALUES (1, 'a')",
				"ALTER TABLE $table ENABLE TRIGGER ALL"),
			't.a TRUNCATE reload',
			"of $table ends with a reload");
		is(
			hears("SET LOCAL session_replication_role = replica; UPDATE l SET id = 1; TRUNCATE l1"),
			't.a UPDATE id=1 v=a; t.a TRUNCATE reload',
			'and what a subscriber applies is still announced');
	}
	hears('ALTER TABLE l1 DISABLE TRIGGER ALL', "INSERT INTO l VALUES (1, 'a')");
	is(
		hears('ALTER TABLE l ENABLE TRIGGER ALL', 'TRUNCATE l1'),
		't.a TRUNCATE reload; t.a TRUNCATE reload',
		"enabling the table's triggers enables all of a partition's");
	is(
		hears("INSERT INTO l VALUES (1, 'a')", 'ALTER TABLE l ENABLE TRIGGER ALL'),
		't.a INSERT id=1 v=a',
		'enabling what is enabled sends nothing');
};

subtest 'a fixed channel that is emptied during a pause' => sub {
	watched('f', '(id int PRIMARY KEY, v text)', 't', "1, 'a'");
	is(
		hears(
			'ALTER TABLE f DISABLE TRIGGER ALL',
			'DELETE FROM f',
			'ALTER TABLE f ENABLE TRIGGER ALL'),
		't TRUNCATE reload paused; t TRUNCATE reload',
		'is told at both ends');
};

subtest 'a cast to json that fails' => sub {
	$writer->query(<<~'SQL');
		CREATE TYPE span AS RANGE (subtype = int);
		CREATE FUNCTION share(span) RETURNS json RETURN to_json(10 / lower($1));
		CREATE CAST (span AS json) WITH FUNCTION share
		SQL
	watched('c', '(id span PRIMARY KEY, v span[])', 't');
	my $result = $writer->run(
		q{INSERT INTO c VALUES ('[1,9)', '{"[0,9)"}'), ('[0,9)', NULL), ('[0,8)', NULL)});
	is_deeply(
		[ $result->{error}, map { "$_->{severity} $_->{sqlstate}" } @{ $result->{notices} } ],
		[ undef, ('WARNING 22012') x 2 ],
		'warns once for each column, and aborts no write');
	is(
		hears(),
		't INSERT id=10 oversized; t TRUNCATE reload; t TRUNCATE reload',
		'clients read the table instead');
};

subtest "a writer's settings" => sub {
	watched('m', '(id money PRIMARY KEY, v money[])', 't{id}');
	$writer->query("SET lc_monetary = 'euro'; SET quote_all_identifiers = on");
	like($writer->query('SELECT 1::money'), qr/1,00/, 'a writer has its own style');
	$writer->query('INSERT INTO m VALUES (1, ARRAY[2::money]); RESET ALL');
	is(
		texts($observer->drain),
		't$1.00:{"op": "INSERT", "table": "public.m", "key": {"id": "$1.00"}, "row": {"v": ["$2.00"]}}',
		'which events do not follow');
};

subtest "a partition is under its parent's row-level security" => sub {
	$writer->query(<<~'SQL');
		CREATE TABLE r (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE r1 PARTITION OF r DEFAULT;
		SELECT fastnotify_watch('r1', 't');
		ALTER TABLE r ENABLE ROW LEVEL SECURITY
		SQL
	is(hears('INSERT INTO r VALUES (1)'), '', 'its events stay off an open channel');
	is($writer->sqlstate("SELECT fastnotify_watch('r1', 't')"), '42501', 'and a call is refused');
};

subtest 'a partition whose detaching was interrupted' => sub {
	watched('h', '(id int PRIMARY KEY, v text) PARTITION BY LIST (id)', 't.{v}');
	hears('CREATE TABLE h1 PARTITION OF h FOR VALUES IN (1)', "INSERT INTO h VALUES (1, 'a')");
	$other->query('BEGIN; SELECT FROM h');
	$writer->start('ALTER TABLE h DETACH PARTITION h1 CONCURRENTLY');
	wait_for_event($node, $writer, 'Lock');
	$other->query('SELECT pg_cancel_backend(' . $writer->pid . ')');
	is($writer->finish->{error}{sqlstate}, '57014', 'is left pending');
	$other->query('COMMIT');
	is(hears(), 't.a TRUNCATE reload', 'and clients are told that its rows have left');
	is(hears('TRUNCATE h1', "INSERT INTO h1 VALUES (1, 'b')"),
		'', 'later changes of them are not announced');
	is(hears('DROP TABLE h'), '', 'nor is their end');
};

subtest 'a value of an enum is renamed' => sub {
	$writer->query("CREATE TYPE size AS ENUM ('s')");
	watched('e', '(id int PRIMARY KEY, v size)', 't.{v}');
	is(hears("ALTER TYPE size ADD VALUE 'm'"), '', 'adding one sends nothing');
	$other->query("BEGIN; INSERT INTO e VALUES (1, 's')");
	$writer->start("ALTER TYPE size RENAME VALUE 's' TO 'small'");
	wait_for_event($node, $writer, 'Lock');
	$other->query('COMMIT');
	$writer->finish;
	is(
		hears(),
		't.s INSERT id=1 v=s; t.s TRUNCATE reload; t.small TRUNCATE reload',
		'the reload follows what a writer has sent under the old name');
};

subtest 'a value of an enum is renamed while a watch is added' => sub {
	$writer->query(
		"CREATE TABLE late (id int PRIMARY KEY, v size); INSERT INTO late VALUES (1, 'm')");
	$other->query("BEGIN; SELECT fastnotify_watch('late', 't.late', '{v}')");
	$writer->start("ALTER TYPE size RENAME VALUE 'm' TO 'medium'");
	wait_for_event($node, $writer, 'Lock');
	$other->query('COMMIT');
	$writer->finish;
	is(scalar(() = hears() =~ /t\.late TRUNCATE reload/g), 2, 'each sends a reload');
};

subtest 'a table gets another name' => sub {
	$writer->query(<<~'SQL');
		CREATE SCHEMA one;
		CREATE SCHEMA two;
		CREATE TABLE one.n (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE n1 PARTITION OF one.n DEFAULT;
		SELECT fastnotify_watch('one.n', 't.{id}');
		INSERT INTO n1 VALUES (1)
		SQL
	hears();
	for (
		[ 'TABLE one.n RENAME TO m', 'one.n', 'one.m' ],
		[ 'TABLE one.m SET SCHEMA two', 'one.m', 'two.m' ],
		[ 'SCHEMA two RENAME TO three', 'two.m', 'three.m' ])
	{
		my ($change, $old, $new) = @$_;
		my @events = events_of($observer, $writer, "ALTER $change");
		is(brief(@events), 't.1 TRUNCATE; t.1 TRUNCATE reload', $change);
		is(join(' ', map { $_->{payload} =~ /"table": "(.*?)"/ } @events),
			"$old $new", '... under either name');
	}
	is(hears('ALTER TABLE n1 RENAME TO n2'), '', "a partition's name does not matter");
};

subtest 'a foreign partition of a table that has lost its key' => sub {
	$writer->query(<<~'SQL');
		CREATE FOREIGN DATA WRAPPER nothing;
		CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
		CREATE FOREIGN TABLE far (id int NOT NULL, v text) SERVER nowhere;
		ALTER TABLE l DROP CONSTRAINT l_pkey
		SQL
	is($writer->sqlstate("ALTER TABLE l $_"), '00000', $_)
	  for 'ATTACH PARTITION far FOR VALUES IN (9)', 'DETACH PARTITION far';
};

done_testing();
