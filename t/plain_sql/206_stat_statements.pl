# pg_stat_statements counts what it counts without fastnotify, in either preload order.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my @workload = (
	'LISTEN ch',
	("NOTIFY ch, 'a'") x 3,
	("SELECT pg_notify('ch', 'b')") x 2,
	"BEGIN; NOTIFY ch, 'c'; SAVEPOINT s; NOTIFY ch, 'undone'; ROLLBACK TO s; NOTIFY ch, 'd'; COMMIT",
	"DO \$\$ BEGIN NOTIFY ch, 'e'; PERFORM pg_notify('ch', 'f'); END \$\$",
	'INSERT INTO ruled VALUES (1)',
	'BEGIN; INSERT INTO deferred VALUES (1); COMMIT',
	'UNLISTEN ch',);
my $HEARD = join ' ', map { "ch:$_" } qw(a a a b b c d e f g h);

# Returns the statistics of the workload.
sub run_workload ($client, $name)
{
	$client->query('SELECT pg_stat_statements_reset()');
	$client->query($_) for @workload;
	is(texts($client->drain), $HEARD, "$name: each arrives once");
	return $client->query(
		'SELECT query, toplevel, calls, plans, rows FROM pg_stat_statements ORDER BY 1, 2');
}

sub start_node ($name, $preload)
{
	my $node = new_node(
		$name,
		preload => $preload,
		extension => scalar($preload =~ /fastnotify/),
		conf =>
		  "autovacuum = off\npg_stat_statements.track = all\npg_stat_statements.track_planning = on"
	);
	connect_to($node)->query(<<~'SQL');
		CREATE EXTENSION pg_stat_statements;
		CREATE VIEW ruled AS SELECT 1 AS n;
		CREATE RULE r AS ON INSERT TO ruled DO INSTEAD NOTIFY ch, 'g';
		CREATE TABLE deferred (n int);
		CREATE FUNCTION send() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN NOTIFY ch, 'h'; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER t AFTER INSERT ON deferred INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION send()
		SQL
	return $node;
}

my $expected = run_workload(connect_to(start_node('stock', 'pg_stat_statements')), 'stock');
like($expected, qr/^NOTIFY ch, 'a'\|t\|3\|/m, 'NOTIFY is counted');

for my $preload ('pg_stat_statements,fastnotify', 'fastnotify,pg_stat_statements')
{
	my $node = start_node($preload =~ s/,/_then_/r, $preload);
	is(run_workload(unaccelerated($node), "$preload, off"), $expected, 'the same statistics');

	my $client = accelerated($node);
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $before = $client->query($next_xid);
	my $route = sent_counts($client,
		sub { is(run_workload($client, "$preload, on"), $expected, 'the same statistics') });
	is($route, '11 fast, 0 core', 'by the fast path');
	is($client->query($next_xid), $before + 1, 'and only the INSERT takes a transaction id');
}

done_testing();
