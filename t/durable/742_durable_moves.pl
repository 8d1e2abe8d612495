# long
# Rows move from one log to the other in short steps, which can be interrupted anywhere.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Faults;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = faulty_node('main');
my $client = connect_to($node);
subscribe_as(durable => $client, $_, $_) for qw(busy kept);

# Leaves 6 MB to be moved once "busy" has been read.
sub fill ()
{
	send_range($client, 'kept', 1, 6000, 1000);
	return send_range($client, 'busy', 1, 60, 500_000);
}

sub copies ()
{
	return $client->query(
		"SELECT count(*) FROM $LOGS[0] a JOIN $LOGS[1] b USING (kind, upto) WHERE kind = 'm'");
}

subtest 'the settings of the database' => sub {
	fill();
	my @timeouts = split ' ',
	  $client->query(
		"SELECT name FROM pg_settings WHERE name ~ '^(transaction|statement|lock)_timeout'");
	$client->query("ALTER DATABASE postgres SET $_ = '200ms'") for @timeouts;
	$client->query('ALTER DATABASE postgres SET default_transaction_read_only = on');
	my $flag = pause_worker($node, $client, 'durable-copied',
		"SELECT count(*) FROM fastnotify_take('busy')");
	my ($pid) = $flag =~ /(\d+)$/;
	ok(
		wait_for_query($client,
				"SELECT coalesce(bool_and(clock_timestamp() - xact_start > '400ms'), true)"
			  . " FROM pg_stat_activity WHERE pid = $pid")
		  && kill(0, $pid),
		'do not end the worker');
	unlink $flag;
	is(drain_all($client, 'kept'), join(' ', 1 .. 6000), 'nothing is lost or doubled');
	ok(wait_for_small_log($client, 8), 'and the space comes back');
};

sub restart ()
{
	$node->restart;
	return $client = connect_to($node);
}

# Commits a transaction that has to do a step, and returns how much the logs have grown.  The WAL
# would be no measure: with checksums, a scan that sets hint bits writes whole pages to it.
sub step ()
{
	my $before = log_bytes($client);
	$client->query("SELECT fastnotify_notify('busy', 'x')");
	return log_bytes($client) - $before;
}

# Stops when some rows have been copied, and returns the most that a commit has copied.
sub begin_move ()
{
	my $most = 0;
	fill();
	discard($client, 'busy');
	wait_until(
		'rows are being moved',
		sub {
			my $copied = step();
			$most = $copied if $copied > $most;
			copies() > 0 || log_bytes($client) < 20 * $MB;
		});
	return $most;
}

sub finish_move ()
{
	return wait_until('the move has ended', sub { step(); log_bytes($client) < 10 * $MB });
}

sub stored ()
{
	return $client->query(
		"SELECT count(*) FROM (TABLE $LOGS[0] UNION ALL TABLE $LOGS[1]) l WHERE messages[1] = 'kept'"
	);
}

$node->append_conf('postgresql.conf', "max_worker_processes = 0\n");

my %interruptions = (
	'an error' => sub {
		my $victim = arm(connect_to($node), error => 'durable-copied');
		wait_until('a step fails', sub { $victim->error("NOTIFY busy, 'x'") });
	},
	'a restart' => \&restart,
	'a rewrite of the tables' => sub {
		$client->query("CLUSTER $LOGS[$_] USING fastnotify_durable_log_${_}_key") for 0, 1;
	});
for my $what (sort keys %interruptions)
{
	subtest "without a worker slot, and with $what" => sub {
		restart();
		cmp_ok(begin_move(), '<', 4 * $MB, 'a commit copies only a part');
		return unless ok(copies(), 'so some rows are in both logs');
		$interruptions{$what}->();
		is(view_of($client, 'kept', 'pending'), 6000, 'they count once');
		my $after = $client->query("SELECT fastnotify_subscribe('kept', resume => true)");
		is($client->query("SELECT count(*) FROM fastnotify_fetch('kept', '$after', 10000)"),
			6000, 'and are read once');
		finish_move();
		is(stored(), 6000, 'each is stored once in the end');
		is(drain_all($client, 'kept'), join(' ', 1 .. 6000), 'and in order');
		$client->query(
			"SELECT fastnotify_unsubscribe('$_'), fastnotify_subscribe_durable('$_', '{$_}')")
		  for qw(busy kept);
		send_range($client, 'busy', 1, 20, 500_000);
		wait_until('the log is empty', sub { step(); discard($client, 'busy'); !stored() });
	};
}

subtest 'a row that is written to the old log after all have been copied' => sub {
	my ($reader, $locker) = map { connect_to($node) } 1, 2;
	begin_move();
	$reader->query("BEGIN; LOCK $LOGS[0], $LOGS[1] IN ACCESS SHARE MODE");
	wait_until('all have been copied', sub { step(); copies() >= 6000 });
	step() for 1 .. 5;
	my $current =
	  $client->query("SELECT (pg_table_size('$LOGS[1]') < pg_table_size('$LOGS[0]'))::int");
	$locker->query("BEGIN; LOCK $LOGS[$current] IN SHARE MODE");
	send_each($client, 'kept', 'stray');
	$_->query('COMMIT') for $locker, $reader;
	finish_move();
	is(drain_all($client, 'kept'), join(' ', 1 .. 6000, 'stray'), 'is moved too');
};

done_testing();
