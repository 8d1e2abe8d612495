# Listeners on a standby whose replay is paused, delayed or in conflict with them.
use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a', preload => 'pg_stat_statements, fastnotify');
my $sender = connect_to($primary);
$sender->query('CREATE EXTENSION pg_stat_statements; CREATE TABLE t AS SELECT 1 AS n');
$sender->query('CREATE DATABASE other');
connect_to($primary, database => 'other')->query('CREATE EXTENSION fastnotify');
my $standby = standby_of($primary, 'standby', conf => 'max_standby_streaming_delay = 0');
my $observer = connect_to($standby);
my $listener = listener_on($standby, qw(a fence));

# Sends a notification that the standby receives but does not replay, until "release" is run.
sub held_back ($payload, $release)
{
	$sender->query(notify('a', $payload));
	my $end = flush_wal($primary);
	wait_for_query($observer, "SELECT pg_last_wal_receive_lsn() >= '$end'");
	my $newcomer = listener_on($standby, 'a');
	is(texts($listener->drain), '', 'nothing arrives before it is replayed');
	$release->();
	is(texts($_->wait_notifications(1)), "a:$payload", 'then it does') for $listener, $newcomer;
	return $newcomer->disconnect;
}

subtest 'paused replay' => sub {
	$observer->query('SELECT pg_wal_replay_pause()');
	wait_for_query($observer, 'SELECT pg_get_wal_replay_pause_state()', 'paused');
	held_back('paused', sub { $observer->query('SELECT pg_wal_replay_resume()') });
};

subtest 'delayed replay' => sub {
	reconfigure($standby, 'recovery_min_apply_delay', '1h');
	flush_wal($primary);
	wait_until(
		'replay is delayed',
		sub {
			flush_wal($primary);
			$observer->query(
				"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryApplyDelay'");
		});
	held_back('delayed', sub { reconfigure($standby, 'recovery_min_apply_delay', '0') });
};

subtest 'conflicts with recovery' => sub {
	for my $change ('BEGIN; LOCK t; COMMIT', 'UPDATE t SET n = n + 1')
	{
		$listener->query('TABLE t');
		my $busy = listener_on($standby, 'a');
		$busy->query('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t');
		$sender->query($_) for $change, 'VACUUM (TRUNCATE off) t', 'NOTIFY a';
		like(ending($busy), qr/^FATAL 40001 /, 'end a listener in a transaction');
		is(until_fence($primary, $listener), 'a:', 'but not an idle one');
	}

	my $doomed = connect_to($standby, database => 'other');
	$doomed->query("LISTEN a; SELECT fastnotify_subscribe('s', '{a}')");
	wait_for_idle($observer, $doomed);
	$sender->query('DROP DATABASE other');
	like(ending($doomed), qr/^FATAL 57P04 /, 'unless its database is dropped');
	catch_up($primary, $standby);
	is($observer->query('SELECT count(*) FROM pg_stat_fastnotify_subscriptions'),
		0, 'which also ends subscriptions');
};

$observer->query($_) for 'SELECT pg_stat_statements_reset()', 'LISTEN a', 'LISTEN a';
is($observer->query("SELECT calls FROM pg_stat_statements WHERE query = 'LISTEN a'"),
	2, 'pg_stat_statements counts LISTEN during recovery');

$_->stop for $standby, $primary;

done_testing();
