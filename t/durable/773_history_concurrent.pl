# long
# Clients that resume miss nothing, beside senders, takers, seeks, expiry and truncation.

use v5.36;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node();
my $client = connect_to($node);

# Each channel's payloads count up without a hole.  A browser has an id, and the last number it knows.
$client->query(<<~'SQL');
	SELECT fastnotify_subscribe(name, prefixes => '{n.}', durable => true),
	       fastnotify_configure(name, name = 'jobs', '0', retain => '300ms', history_only => name = 'web')
	FROM unnest('{web,jobs}'::text[]) name;
	CREATE TABLE counters AS SELECT c, 0 AS n FROM generate_series(0, 7) c;
	CREATE TABLE browsers AS
	SELECT b, CASE WHEN b < 8 THEN 'web' ELSE 'jobs' END AS name, NULL::text AS id, 0 AS n, 0 AS got
	FROM generate_series(0, 15) b;
	UPDATE browsers SET id = fastnotify_position(name);

	CREATE FUNCTION resume(which int) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
	    me browsers;
	    position text;
	    item record;
	BEGIN
	    SELECT * INTO me FROM browsers WHERE b = which FOR UPDATE;
	    BEGIN
	        position := fastnotify_position(me.name);
	        FOR item IN SELECT * FROM fastnotify_read(me.name, me.id, ARRAY['n.' || which % 8], 100000) LOOP
	            ASSERT item.payload::int <= me.n + 1, format('%s follows %s', item.payload::int, me.n);
	            me.n := greatest(me.n, item.payload::int);
	            me.got := me.got + 1;
	            position := item.id;
	        END LOOP;
	        me.id := position;
	    EXCEPTION WHEN SQLSTATE 'FN001' THEN
	        SELECT fastnotify_position(me.name), n INTO me.id, me.n FROM counters WHERE c = which % 8;
	    END;
	    UPDATE browsers SET (id, n, got) = (me.id, me.n, me.got) WHERE b = which;
	END $$;

	-- A seek is refused if it goes too far back, or would drop a row that has failed.
	CREATE TABLE seeks ();
	CREATE FUNCTION seek_back() RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
	    PERFORM fastnotify_seek('jobs', since => clock_timestamp() - random() * interval '200ms');
	    INSERT INTO seeks DEFAULT VALUES;
	EXCEPTION WHEN SQLSTATE 'FN001' OR SQLSTATE '55000' THEN
	END $$;
	SQL

my %scripts = (
	'send@40' => <<~'SQL',
		\set c random(0, 7)
		WITH new AS (UPDATE counters SET n = n + 1 WHERE c = :c RETURNING n)
		SELECT fastnotify_notify('n.' || :c, n::text),
		       fastnotify_notify('n.filler', repeat(' ', (random() ^ 8 * 100000)::int)) FROM new;
		SQL
	'resume@20' => 'SELECT resume((random() * 15)::int)',
	'take@10' => <<~'SQL',
		SELECT count(*) FILTER (WHERE random() < 0.05 AND fastnotify_retry('jobs', id))
		FROM fastnotify_take('jobs', 20);
		SQL
	'give_up@3' => "BEGIN;\nSELECT count(*) FROM fastnotify_take('jobs', 5);\nROLLBACK;",
	'seek@1' => 'SELECT seek_back()');
append_to_file($node->basedir . '/' . s/@.*//r, $scripts{$_}) for keys %scripts;
$node->command_ok(
	[
		qw(pgbench -n -c 6 -t 1000 --random-seed 26),
		(map { ('-f', $node->basedir . "/$_") } sort keys %scripts),
		'postgres'
	],
	'no read has skipped');
my $seeks = $client->query('SELECT count(*) FROM seeks');
cmp_ok($seeks, '>', 0, "beside $seeks seeks");

$client->query('SELECT resume(b) FROM generate_series(0, 15) b');
is(
	$client->query(
		'SELECT count(*) FROM browsers b JOIN counters c ON c = b % 8 AND b.n = c.n AND got > 0'),
	16,
	'all browsers have caught up');

my $pending = view_of($client, 'jobs', 'pending');
my $taken = 0;
while (my $some = $client->query("SELECT count(*) FROM fastnotify_take('jobs', 1000)"))
{
	$taken += $some;
}
is($taken, $pending, 'the backlog was counted right');
wait_until(
	'all has expired',
	sub {
		retained($client, 'jobs') . retained($client, 'web') eq '0|00|0'
		  && log_bytes($client) < 10e6;
	});

done_testing();
