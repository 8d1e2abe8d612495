# The update from 1.1 beside transactions that use the extension's tables.

use v5.36;
use Test::More;

use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', extension => 0, conf => "deadlock_timeout = 100ms\n");
my ($admin, $reader, $taker, $other) = map { connect_to($node) } 1 .. 4;
$admin->query($_)
  for "CREATE EXTENSION fastnotify VERSION '1.1'", 'CREATE ROLE app',
  "SELECT fastnotify_grant('notify', 'a', 'app'), fastnotify_subscribe_durable('s', '{a}')";

# Each of these starts while the update has all tables but the last, and so does a taker's commit.
for my $sql (
	'TABLE pg_stat_fastnotify_subscriptions',
	'SET LOCAL ROLE app; NOTIFY a',
	'SET LOCAL ROLE app; LISTEN b; RESET ROLE; ' . take_sql('s'),
	"SELECT fastnotify_subscribe_durable('t', '{b}')",
	"SELECT fastnotify_protect('c')")
{
	subtest $sql => sub {
		$taker->query('NOTIFY a');
		$taker->query('BEGIN; ' . take_sql('s'));
		$reader->query('BEGIN; TABLE fastnotify_privileges');
		$admin->start('BEGIN; ALTER EXTENSION fastnotify UPDATE; ROLLBACK');
		wait_for_event($node, $admin, 'relation');
		$other->start($sql);
		wait_for_query($node,
			"SELECT wait_event = 'relation' OR state = 'idle' FROM pg_stat_activity WHERE pid = "
			  . $other->pid
			  . ' AND query = $$'
			  . $sql
			  . '$$');
		$taker->start('SET LOCAL ROLE app; NOTIFY a; COMMIT');
		wait_for_event($node, $taker, 'relation');
		$reader->query('COMMIT');
		is($_->finish->{error}, undef, 'no deadlock') for $taker, $admin, $other;
		$admin->run('ROLLBACK');
	};
}

done_testing();
