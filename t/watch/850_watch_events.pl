# The events of a watched table, and the calls that are refused.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node('main', conf => 'max_prepared_transactions = 1');
my $writer = connect_to($node);
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

sub payloads (@statements)
{
	return join "\n", map { $_->{payload} } events_of($observer, $writer, @statements);
}

sub warnings ($sql)
{
	my $result = $writer->run($sql);
	return $result->{error}{message} if $result->{error};
	return join ' ', map { "$_->{severity} $_->{sqlstate}" } @{ $result->{notices} };
}

$writer->query(<<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY, tenant text, state text, secret text);
	SELECT fastnotify_watch('orders', 't');
	SQL
is(
	payloads("INSERT INTO orders VALUES (1, 'a', 'new', 's')"),
	'{"op": "INSERT", "table": "public.orders", "key": {"id": 1}}',
	'by default there is only the key');

is(
	hears("SELECT fastnotify_watch('orders', 't.{tenant}', '{state}')"),
	't TRUNCATE reload paused; t.a TRUNCATE reload',
	'another template tells the old channels and the new');
is(
	payloads("UPDATE orders SET state = 'paid'", 'DELETE FROM orders') . "\n", <<~'JSON',
	{"op": "UPDATE", "table": "public.orders", "key": {"id": 1}, "row": {"state": "paid"}}
	{"op": "DELETE", "table": "public.orders", "key": {"id": 1}}
	JSON
	'a second call replaces the first');

for my $case (
	[ "BEGIN; INSERT INTO orders VALUES (1, 'a'); ROLLBACK" => '' ],
	[ "INSERT INTO orders VALUES (1, 'a', 'x')" => 't.a INSERT id=1 state=x' ],
	[
		join('', map { "UPDATE orders SET state = '$_';" } qw(y x y)) =>
		  't.a UPDATE id=1 state=y; t.a UPDATE id=1 state=x; t.a UPDATE id=1 state=y'
	],
	[ "UPDATE orders SET tenant = 'b', state = 'z'" => 't.a DELETE id=1; t.b INSERT id=1 state=z' ],
	[ 'UPDATE orders SET id = 2' => 't.b DELETE id=1; t.b INSERT id=2 state=z' ],
	[
		"INSERT INTO orders VALUES (2, 'b'), (3, 'a') ON CONFLICT (id) DO UPDATE SET state = 'u'"
		  => 't.b UPDATE id=2 state=u; t.a INSERT id=3 state=null'
	],
	[ "INSERT INTO orders VALUES (2, 'b') ON CONFLICT DO NOTHING" => '' ],
	[
		'MERGE INTO orders USING generate_series(3, 4) n ON id = n AND n < 4 WHEN MATCHED THEN DELETE '
		  . "WHEN NOT MATCHED THEN INSERT VALUES (n, 'c', 'm')" =>
		  't.a DELETE id=3; t.c INSERT id=4 state=m'
	],
	[ "COPY orders (id, tenant) FROM PROGRAM 'echo 5,c' CSV" => 't.c INSERT id=5 state=null' ],
	[
			"SET LOCAL search_path = ''; SET LOCAL session_replication_role = replica; "
		  . 'DELETE FROM public.orders WHERE id = 2' => 't.b DELETE id=2'
	],
	[
		"TRUNCATE orders; INSERT INTO orders VALUES (1, 'c'), (2, 'd'); TRUNCATE orders" =>
		  't.c TRUNCATE; t.c INSERT id=1 state=null; t.d INSERT id=2 state=null; '
		  . 't.c TRUNCATE; t.d TRUNCATE'
	])
{
	is(hears($case->[0]), $case->[1], $case->[0]);
}

is($writer->sqlstate("BEGIN; INSERT INTO orders VALUES (1, 'a'); PREPARE TRANSACTION 'x'"),
	'0A000', 'two-phase commit is refused');

subtest 'a TRUNCATE tells channels that its snapshot does not show' => sub {
	$writer->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	events_of($observer, connect_to($node), "INSERT INTO orders VALUES (1, 'late')");
	is(hears('TRUNCATE orders; COMMIT'), 't.late TRUNCATE');
};

subtest 'values stay data' => sub {
	my $nasty = qq({state}'"\\%s\n);
	$writer->execute('INSERT INTO orders VALUES (1, $1, $1)', $nasty);
	is(brief($observer->drain), "t.$nasty INSERT id=1 state=$nasty", 'in both places');

	$writer->query("TRUNCATE orders; SELECT fastnotify_watch('orders', 't{{{tenant}.{state}}}')");
	$observer->drain;
	is(
		hears("INSERT INTO orders VALUES (1, 'a.b', 'c'), (2, 'a', 'b.c'), (3, 'a%2Eb', 'c')"),
		't{a%2Eb.c} INSERT id=1; t{a.b.c} INSERT id=2; t{a%252Eb.c} INSERT id=3',
		'different values give different channels');
	hears("TRUNCATE orders; SELECT fastnotify_watch('orders', 't.{tenant}', '{state}')");
};

subtest 'a row without a channel' => sub {
	my $count = 'SELECT undeliverable FROM pg_stat_fastnotify';
	my $before = $writer->query($count);
	is(warnings(<<~'SQL'), 'WARNING 22023', 'is written, with one warning');
		INSERT INTO orders VALUES (1, NULL), (2, repeat('x', 254)), (3, repeat('x', 2000000)), (4, repeat('x', 253))
		SQL
	is(hears(), 't.' . 'x' x 253 . ' INSERT id=4 state=null', 'no name is truncated');
	is($writer->query($count) - $before, 3, 'each is counted');
	is(hears("UPDATE orders SET tenant = 'a' WHERE id = 1"), 't.a INSERT id=1 state=null', 'comes');
	is(hears('UPDATE orders SET tenant = NULL WHERE id = 1'), 't.a DELETE id=1', 'and goes');
	hears('TRUNCATE orders');
};

subtest 'the payload limit' => sub {
	my $room = 1048576 - length payloads("INSERT INTO orders VALUES (1, 'a', '')");
	my $update = 'UPDATE orders SET state = repeat';
	is(length payloads("$update('x', $room)"), 1048576, 'can be reached');
	is(hears("$update($_)"), 't.a UPDATE id=1 oversized', "is passed by repeat($_)")
	  for "'x', $room + 1", "chr(1), 200000", "'x', 20000000";
};

subtest 'values are those of to_json(), whatever the writer has set' => sub {
	$writer->query(<<~'SQL');
		CREATE TYPE mood AS ENUM ('a"b');
		CREATE DOMAIN positive AS int;
		CREATE TABLE "All types" AS SELECT '2020-01-02 03:04:05.6+00'::timestamptz AS "the ""key""",
			-1::int2 AS a, 2::positive AS b, -9223372036854775807 AS c, true AS d, 0.1::float4 AS e,
			1e100::float8 / 3 AS f, '-Infinity'::float8 AS g, -1.50 AS h, 'NaN'::numeric AS i,
			'x'::char(3) AS j, gen_random_uuid() AS k, 'a"b'::mood AS l, '2020-01-02'::date AS m,
			'infinity'::timestamp AS n, '{"a": [1]}'::jsonb AS o, '[1,2]'::json AS p, '\x01'::bytea AS q,
			'1 day'::interval AS r, ARRAY[now()] AS s, tstzrange(now(), NULL) AS t, 'orders'::regclass AS u,
			(SELECT o FROM orders o LIMIT 0) AS v, ARRAY[1 / 3::float8] AS w;
		ALTER TABLE "All types" ADD PRIMARY KEY ("the ""key""");
		SELECT fastnotify_watch('"All types"', 't {m} {j} {d} {the "key"}', array_agg(attname::text))
		FROM pg_attribute WHERE attrelid = '"All types"'::regclass AND attnum > 0;
		SQL
	$observer->drain;
	my ($event) = events_of($observer, connect_to($node), <<~'SQL');
		SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'; SET IntervalStyle = 'iso_8601';
		SET bytea_output = 'escape'; SET extra_float_digits = -5;
		UPDATE "All types" SET a = a;
		SQL
	is($event->{channel}, 't 2020-01-02 x true 2020-01-02 03:04:05.6+00', 'the channel');

	my $reader = connect_to($node, parameters => { TimeZone => 'UTC', search_path => '' });
	is(
		$reader->execute(q(SELECT $1::jsonb -> 'row', $1::jsonb ->> 'table'), $event->{payload}),
		$reader->query(q(SELECT to_jsonb(t.*), tableoid::regclass FROM public."All types" t)),
		'the row');
};

$writer->query('CREATE TABLE keyless (id int UNIQUE); CREATE VIEW v AS TABLE orders');
my %refusals = (
	"'keyless', 't'" => '55000',
	"'v', 't'" => '42809',
	"1, 't'" => '42P01',
	"'orders', 't', '{state,state}'" => '42701',
	(map { ("'orders', $_" => '42703') } "'t.{nope}'", "'t', '{nope}'", "'t', '{ctid}'", "'{ID}'"),
	(map { ($_ => '22023') } "NULL, 't'", "'orders', NULL", "'orders', 't', '{NULL}'"),
	(
		map { ("'orders', '$_'" => '22023') } '',
		't{', 't}', 't{}', 't{id', '{id}{tenant}', '{id}%{tenant}', 'x' x 256, 'x' x 255 . '{id}'));
is($writer->sqlstate("SELECT fastnotify_watch($_)"), $refusals{$_}, "refused: $_")
  for sort keys %refusals;
is($writer->sqlstate("SET TRANSACTION READ ONLY; SELECT fastnotify_watch('orders', 't')"),
	'25006', 'refused in a read-only transaction');
is(
	$writer->sqlstate(
			'CREATE TABLE g (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id) VIRTUAL); '
		  . "SELECT fastnotify_watch('g', 't', '{v}')"),
	'0A000',
	'a virtual column is refused') if $writer->query('SHOW server_version_num') >= 180000;
is($writer->sqlstate('SELECT fastnotify_watch_trigger()'), '39P01', 'the trigger is no function');

is($writer->query("SELECT fastnotify_unwatch('orders'), fastnotify_unwatch('orders')"),
	't|f', 'unwatching tells whether the table was watched');
is(
	hears('DELETE FROM orders; TRUNCATE orders'),
	't.a TRUNCATE reload paused',
	'and ends the events');
is($writer->query("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'orders'::regclass"),
	0, 'no trigger is left');

done_testing();
