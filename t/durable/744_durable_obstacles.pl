# long
# Loading and reclaiming beside full ledgers, locked databases, version 1.1 and a silent standby.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Faults;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = faulty_node('main', conf => "autovacuum = off\nmax_prepared_transactions = 2\n");
my $client = connect_to($node);

sub restart_with ($settings)
{
	$node->append_conf('postgresql.conf', $settings);
	$node->restart;
	return $client = connect_to($node);
}

sub new_database ($name, $options = '')
{
	$client->query("CREATE DATABASE $name");
	my $there = connect_to($node, database => $name);
	$there->query("CREATE EXTENSION fastnotify $options");
	$there->query("SELECT fastnotify_subscribe_durable('$_', '{$_}')") for qw(busy kept);
	return $there;
}

subtest 'a ledger with very many ranges' => sub {
	my $there = new_database('ranges');
	my $holder = connect_to($node, database => 'ranges');
	send_range($there, 'kept', 1, 33_000);
	$holder->query('BEGIN');
	for (1 .. 16_500) { discard($_, 'kept', 1) for $holder, $there }
	$holder->query('ROLLBACK');
	restart_with('');
	$there = connect_to($node, database => 'ranges');
	is(eval { view_of($there, 'kept', 'pending') }, 16_500, 'is loaded again');
	ok(
		eval {
			drain_all($there, 'kept') eq join(' ', map { 2 * $_ - 1 } 1 .. 16_500);
		},
		'and can be read');
	$client->query('DROP DATABASE ranges WITH (FORCE)');
};

subtest 'locked databases after a start' => sub {
	my $loaded = "SELECT string_agg(datname, ' ' ORDER BY datname)"
	  . ' FROM pg_stat_fastnotify_subscriptions WHERE pending = 1';
	send_each(new_database($_), 'kept', 1) for qw(a b c);
	$client->query("BEGIN; ALTER DATABASE a RENAME TO z; PREPARE TRANSACTION 'a'");
	connect_to($node, database => 'b')->query("BEGIN; LOCK $LOGS[0]; PREPARE TRANSACTION 'b'");
	restart_with('');
	ok(eval { wait_for_query($node, $loaded, 'c') }, 'do not hold up a later one');
	$client->query("ROLLBACK PREPARED 'a'");
	connect_to($node, database => 'b')->query("ROLLBACK PREPARED 'b'");
	ok(eval { wait_for_query($node, $loaded, 'a b c') }, 'and are loaded in the end');
};

subtest 'a worker that has work left' => sub {
	my $there = connect_to($node, database => 'c');
	my $waits =
		"SELECT count(*) FROM pg_stat_activity WHERE wait_event ~ 'DurableBlocked|Extension'"
	  . " AND datname = 'c' AND backend_type ~ 'durable log'";
	my $holder = connect_to($node, database => 'c');
	$holder->query("BEGIN; LOCK $LOGS[0], $LOGS[1] IN ACCESS SHARE MODE");
	send_range($there, 'busy', 1, 30, 500_000);
	discard($there, 'busy');
	wait_until('it waits', sub { discard($there, 'busy'); $client->query($waits) });

	# The command itself waits for the two sessions.
	my $dropper = connect_to($node)->start('DROP DATABASE c');
	ok(eval { wait_for_no_worker($client, "datname = 'c'") }, 'makes way');
	$_->disconnect for $there, $holder;
	is($dropper->finish->{error}, undef, 'and lets its database be dropped');
};

my @old_logs = map { "public.fastnotify_durable_log_$_" } 0, 1;
my $old_size =
  "SELECT pg_total_relation_size('$old_logs[0]') + pg_total_relation_size('$old_logs[1]')";
my $copies =
  "SELECT count(*) FROM $old_logs[0] a JOIN $old_logs[1] b USING (kind, upto) WHERE kind = 'm'";

subtest 'a worker before the update from 1.1' => sub {
	my $there = new_database('old', "VERSION '1.1'");
	my $holder = connect_to($node, database => 'old');
	send_range($there, 'kept', 1, 6000, 1000);
	send_range($there, 'busy', 1, 60, 500_000);
	wait_for_no_worker($client);
	$client->query("ALTER DATABASE old SET fastnotify_faults.pause_at = 'durable-copied'");
	discard($there, 'busy');
	my $flag = wait_until('it copies',
		sub { discard($there, 'busy'); (glob $node->data_dir . '/paused.*')[0] });
	$client->query('ALTER DATABASE old RESET ALL');
	$holder->query("BEGIN; LOCK $old_logs[0], $old_logs[1] IN ACCESS SHARE MODE");
	wait_until(
		'it cannot truncate',
		sub {
			unlink $flag;
			$client->query(
				"SELECT count(*) FROM pg_stat_activity WHERE datname = 'old' AND wait_event_type = 'Extension' AND xact_start IS NULL AND backend_type ~ 'durable log'"
			);
		});
	is($there->query($copies), 0, 'commits no copy while it cannot truncate');
	$holder->query('COMMIT');
	wait_until('the space is back', sub { unlink $flag; $there->query($old_size) < 25 * $MB });
	wait_until('it has left', sub { unlink $flag; !kill 0, $flag =~ /(\d+)$/ });
	ok(drain_all($there, 'kept') eq join(' ', 1 .. 6000), 'and moves each row once');
};

restart_with("max_worker_processes = 0\n");

subtest 'commits before the update from 1.1' => sub {
	for my $count (1000, 6000)
	{
		my $there = new_database("old_$count", "VERSION '1.1'");
		my $seen = 0;
		send_range($there, 'kept', 1, $count, 1000);
		send_range($there, 'busy', 1, 60, 500_000);
		discard($there, 'busy');
		for (1 .. 30)
		{
			send_each($there, 'busy', 'x');
			$seen += $there->query($copies);
		}
		is($seen, 0, "leave none of $count rows in both logs");
		cmp_ok($there->query($old_size), '<', 8 * $MB, 'and move a few') if $count == 1000;
		ok(drain_all($there, 'kept') eq join(' ', 1 .. $count), 'all are there');
	}
};

subtest 'a commit that waits for a standby' => sub {
	subscribe_as(durable => $client, 'busy', 'busy');
	my $sender = connect_to($node);
	$client->query('SET synchronous_commit = local');
	send_range($client, 'busy', 1, 30, 500_000);
	reconfigure($node, 'synchronous_standby_names', 'absent');
	discard($client, 'busy');
	my $locks = 0;
	for (1 .. 6)
	{
		$sender->start("NOTIFY busy, 'x'");
		wait_for_event($client, $sender, 'SyncRep');
		$locks += $client->query("SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock'"
			  . " AND relation IN ('$LOGS[0]'::regclass, '$LOGS[1]'::regclass)");
		$sender->cancel;
		$sender->finish;
	}
	is($locks, 0, 'keeps no reader out');
	ok(
		eval {
			wait_until('the log is small',
				sub { send_each($client, 'busy', 'x'); log_bytes($client) < 8 * $MB });
		},
		'and one that does not wait truncates');
};

done_testing();
