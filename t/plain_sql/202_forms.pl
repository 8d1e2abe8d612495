# With acceleration on, NOTIFY and pg_notify() skip core however they are written.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() . 'autovacuum = off');
my $admin = connect_to($node);
my $plain = core_listener_on($node, 'ch');
my $native = listener_on($node, 'ch');

$admin->query(<<~'SQL');
	CREATE TABLE one AS SELECT 'x'::text AS p;
	CREATE TABLE parts (p text) PARTITION BY LIST (p);
	CREATE TABLE part_x PARTITION OF parts FOR VALUES IN ('x');
	CREATE TABLE part_y PARTITION OF parts FOR VALUES IN ('y');
	CREATE INDEX ON parts (p);
	INSERT INTO parts VALUES ('x');
	CREATE VIEW sending AS SELECT pg_notify('ch', 'x')::text;
	CREATE VIEW ruled AS SELECT 1 AS n;
	CREATE RULE statement AS ON INSERT TO ruled DO INSTEAD NOTIFY ch, 'x';
	CREATE RULE function AS ON DELETE TO ruled DO INSTEAD SELECT pg_notify('ch', 'x');
	CREATE OPERATOR ==> (leftarg = text, rightarg = text, function = pg_notify);

	CREATE FUNCTION inlined(p text) RETURNS void LANGUAGE sql AS $$ SELECT pg_notify('ch', p) $$;
	CREATE FUNCTION sent(p text) RETURNS boolean LANGUAGE sql RETURN pg_notify('ch', p)::text = '';
	CREATE FUNCTION inlined_set() RETURNS SETOF text STABLE LANGUAGE sql
		AS $$ SELECT pg_notify('ch', 'x')::text $$;
	CREATE FUNCTION atomic() RETURNS int LANGUAGE sql
		BEGIN ATOMIC SELECT pg_notify('ch', 'x'); SELECT 1; END;
	CREATE FUNCTION utility() RETURNS void LANGUAGE sql AS $$ NOTIFY ch, 'x' $$;
	CREATE FUNCTION definer() RETURNS void LANGUAGE sql SECURITY DEFINER
		AS $$ SELECT pg_notify('ch', 'x') $$;
	CREATE FUNCTION defaulted(t text DEFAULT pg_notify('ch', 'x')::text) RETURNS text
		LANGUAGE plpgsql AS $$ BEGIN RETURN t; END $$;
	CREATE PROCEDURE committing() LANGUAGE plpgsql
		AS $$ BEGIN COMMIT; PERFORM pg_notify('ch', 'x'); COMMIT; END $$;

	CREATE FUNCTION send() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_notify('ch', 'x'); RETURN NEW; END $$;
	CREATE TABLE by_row (n int);
	CREATE TRIGGER t BEFORE INSERT ON by_row FOR EACH ROW EXECUTE FUNCTION send();
	CREATE TABLE by_statement (n int);
	CREATE TRIGGER t AFTER INSERT ON by_statement EXECUTE FUNCTION send();
	CREATE TABLE deferred (n int);
	CREATE CONSTRAINT TRIGGER t AFTER INSERT ON deferred INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION send();
	CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql
		AS $$ BEGIN NOTIFY ch, 'x'; END $$;
	CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('COMMENT') EXECUTE FUNCTION on_ddl();

	CREATE TABLE keyed (n int PRIMARY KEY, t text DEFAULT pg_notify('ch', 'x')::text);
	INSERT INTO keyed VALUES (1, '');
	CREATE VIEW checked AS SELECT * FROM one WHERE sent(p) WITH CHECK OPTION
	SQL

my @reading = (
	"NOTIFY ch, 'x'",
	"SELECT pg_notify('ch', 'x')",
	"SELECT pg_catalog.pg_notify('ch', p) FROM one",
	"PREPARE p(text) AS SELECT pg_notify('ch', \$1); EXECUTE p('x')",
	"SELECT 'ch' ==> 'x'",
	'SELECT * FROM sending',
	'INSERT INTO ruled VALUES (1)',
	'DELETE FROM ruled',
	"WITH w AS (SELECT pg_notify('ch', 'x')) SELECT count(*) FROM w",
	"WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 2 FROM r WHERE n = 1 AND sent('x')) TABLE r",
	"SELECT * FROM pg_notify('ch', 'x')",
	"SELECT 1 FROM one, LATERAL pg_notify('ch', p)",
	"SELECT 1 FROM ROWS FROM (generate_series(1, 2), pg_notify('ch', 'x'))",
	"SELECT pg_notify('ch', p) FROM unnest(ARRAY['x', 'x']) p",
	"SELECT pg_notify('ch', p) FROM json_array_elements_text('[\"x\"]') p",
	"SELECT pg_notify('ch', unnest(ARRAY['x']))",
	"VALUES (true), (sent('x'))",
	"SELECT (SELECT pg_notify('ch', 'x'))",
	'SELECT (SELECT sent(p)) FROM one',
	"SELECT 1 WHERE sent('x')",
	'SELECT 1 FROM one WHERE sent(p)',
	'SELECT 1 FROM one a LEFT JOIN one b ON sent(a.p) = (b.p = a.p)',
	'SELECT 1 FROM (SELECT p, sent(p) AS s FROM one OFFSET 0) q WHERE s',
	'SELECT 1 FROM parts WHERE sent(p)',
	'SET LOCAL enable_sort = off; SELECT p FROM parts WHERE sent(p) ORDER BY p COLLATE "default"',
	"SELECT sent('x') UNION SELECT false",
	"SELECT count(pg_notify('ch', p)) FROM one",
	'SELECT count(*) FILTER (WHERE sent(p)) FROM one',
	'SELECT p FROM one GROUP BY p HAVING sent(max(p))',
	'SELECT p FROM one ORDER BY sent(p)',
	"SELECT count(*) OVER (ROWS sent('x')::int PRECEDING) FROM one",
	"SELECT 1 FROM one LIMIT sent('x')::int",
	"SELECT 1 FROM one OFFSET sent('x')::int",
	"SELECT 1 FROM one TABLESAMPLE SYSTEM (sent('x')::int)",
	"SELECT CASE WHEN p = 'x' THEN pg_notify('ch', p) END FROM one",
	"SELECT inlined('x')",
	'SELECT * FROM inlined_set()',
	'SELECT atomic()',
	'SELECT utility()',
	'SELECT definer()',
	'SELECT defaulted()',
	"DO \$\$ BEGIN PERFORM pg_notify('ch', 'x'); END \$\$",
	"DO \$\$ BEGIN NOTIFY ch, 'x'; END \$\$",
	"DO \$\$ BEGIN EXECUTE 'NOTIFY ch, ''x'''; END \$\$",
	"DO \$\$ BEGIN EXECUTE 'SELECT pg_notify(\$1, \$2)' USING 'ch', 'x'; END \$\$",
	"DO \$\$ DECLARE t text := pg_notify('ch', 'x'); BEGIN END \$\$",
	'CALL committing()',
	"DECLARE c CURSOR FOR SELECT pg_notify('ch', 'x'); FETCH c",
	"DECLARE held CURSOR WITH HOLD FOR SELECT pg_notify('ch', 'x')",
	"EXPLAIN ANALYZE SELECT pg_notify('ch', 'x')",
	"COPY (SELECT pg_notify('ch', 'x')) TO STDOUT",
	"SET TRANSACTION READ ONLY; SELECT pg_notify('ch', 'x')",
	'SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0;'
	  . "SET LOCAL min_parallel_table_scan_size = 0; SELECT pg_notify('ch', max(p)) FROM one",);
my @writing = (
	'INSERT INTO by_row VALUES (1)',
	'INSERT INTO by_statement VALUES (1)',
	'INSERT INTO deferred VALUES (1)',
	"COMMENT ON TABLE one IS 'fires the event trigger'",
	'INSERT INTO keyed VALUES (2)',
	"UPDATE keyed SET t = sent('x') WHERE n = 1",
	"WITH u AS (UPDATE one SET p = p RETURNING p) SELECT pg_notify('ch', p) FROM u",
	"DELETE FROM keyed WHERE n = 2 RETURNING pg_notify('ch', 'x')",
	"INSERT INTO keyed VALUES (1, '') ON CONFLICT (n) DO UPDATE SET t = sent('x')",
	"INSERT INTO keyed VALUES (1, '') ON CONFLICT (n) DO UPDATE SET t = '' WHERE sent('x')",
	"MERGE INTO keyed USING one ON true WHEN MATCHED THEN UPDATE SET t = sent(p)",
	'MERGE INTO keyed USING one ON true WHEN MATCHED AND sent(p) THEN DO NOTHING',
	'CREATE TABLE made AS SELECT sent(p) FROM one',
	"INSERT INTO checked VALUES ('x')",);

sub next_xid () { return $admin->query('SELECT pg_snapshot_xmax(pg_current_snapshot())'); }

# Runs the code, which must send ch:x by the fast path, and returns how many xids it used.
sub check_form ($name, $code)
{
	my $before = next_xid();
	my $route = sent_counts($admin, $code);
	is_deeply([ $route, map { texts($_->drain) } $plain, $native ],
		[ '1 fast, 0 core', 'ch:x', 'ch:x' ], $name);
	return next_xid() - $before;
}

my $sender = connect_to($node);
my @with_xid = grep {
	my $sql = $_;
	check_form($sql, sub { $sender->query($sql) })
} @reading;
for my $statement ([ "SELECT pg_notify(\$1, \$2)", 'ch', 'x' ], ["NOTIFY ch, 'x'"])
{
	push @with_xid, $statement->[0]
	  if check_form("extended: $statement->[0]", sub { $sender->execute(@$statement) });
}
is_deeply(\@with_xid, [], 'none of them takes a transaction id');
is(
	next_xid() + 1,
	do { unaccelerated($node)->query('NOTIFY unheard'); next_xid() },
	"whereas core's NOTIFY does");

for my $sql (@writing)
{
	check_form($sql, sub { $sender->query($sql) });
}

$sender->query(<<~'SQL');
	BEGIN;
	INSERT INTO deferred VALUES (1);
	NOTIFY ch, '1';
	SELECT pg_notify('ch', '2');
	SELECT fastnotify_notify('ch', '3');
	SAVEPOINT s;
	NOTIFY ch, 'undone';
	SELECT pg_notify('ch', '5');
	ROLLBACK TO s;
	SELECT inlined('4');
	DO $$ BEGIN NOTIFY ch, '5'; PERFORM pg_notify('ch', '1'); EXECUTE 'NOTIFY ch, ''6'''; END $$;
	DO $$ BEGIN PERFORM pg_notify('ch', 'caught'); PERFORM 1 / 0;
		EXCEPTION WHEN division_by_zero THEN NOTIFY ch, '7'; END $$;
	COMMIT
	SQL
is(
	texts($_->wait_notifications(8), $_->drain),
	join(' ', map { "ch:$_" } 1 .. 7, 'x'),
	'mixed forms keep their order') for $plain, $native;

subtest "core's commit lock is not taken" => sub {
	my $holder = hold_commit($node, 'SET fastnotify.accelerate = off; NOTIFY other');
	my $listener = core_listener_on($node, 'ch');
	my $timeout = "SET lock_timeout = '10ms'";

	my $slow = unaccelerated($node);
	$slow->query($timeout);
	is($slow->sqlstate('NOTIFY ch'), '55P03', "core's NOTIFY waits for it");
	accelerated($node)->query("$timeout; NOTIFY ch, '1'; SELECT pg_notify('ch', '2')");
	is(texts($listener->wait_notifications(2)), 'ch:1 ch:2', 'an accelerated one does not');
	release_commit($holder);
};

done_testing();
