# The columns of pg_stat_fastnotify and pg_stat_fastnotify_latency, and the reset.

use v5.36;
use Test::More;
use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Client qw(flush_message);
use Fastnotify::Views;

my $node = new_node('main', conf => <<~'CONF');
	fastnotify.queue_memory = 1MB
	fastnotify.max_queue_size = 8MB
	fastnotify.max_registry_memory = 2MB
	CONF
my $admin = connect_to($node);
my $sender = connect_to($node);

my %ZEROES = map { $_ => 0 } qw(
  sent sent_through_core delivered unheard wakeups wakeups_saved wakeups_by_signal
  queue_full_refusals queue_full_disconnects subscriptions_expired);

sub server_is ($name, %expected) { return row_is($admin, 'server', 'true', \%expected, $name); }

sub reset_stats () { return $admin->query('SELECT fastnotify_stats_reset()'); }

sub wait_until_idle (@listeners)
{
	wait_for_idle($admin, $_) for @listeners;
	return wait_for_query($admin,
		"SELECT bool_and(state = 'idle') FROM pg_stat_fastnotify_listeners");
}

server_is(
	'a new server', %ZEROES,
	(map { $_ => 0 } qw(memory_bytes disk_bytes registry_bytes queue_usage core_queue_usage)),
	memory_limit => 1 << 20,
	queue_limit => 8 << 20,
	registry_limit => 2 << 20);

subtest 'counts' => sub {
	my @listeners = map { listener_on($node, 'a') } 1 .. 2;
	wait_until_idle(@listeners);
	reset_stats();

	$sender->query(join ';', map { notify(@$_) } [ a => 1 ], [ a => 2 ], [ a => 1 ], ['nobody']);
	$_->wait_notifications(2) for @listeners;
	my %counts = (%ZEROES, sent => 3, delivered => 4, unheard => 1, wakeups => 2);
	server_is('one transaction, with a repeat, wakes each listener once', %counts);

	$sender->query('BEGIN;' . notify('a') . '; NOTIFY a; ROLLBACK');
	$sender->query('BEGIN; SAVEPOINT s;' . notify('a') . '; ROLLBACK TO s; COMMIT');
	server_is('what is rolled back does not count', %counts);

	wait_until_idle(@listeners);
	reset_stats();
	$sender->query("SET LOCAL fastnotify.accelerate = off; NOTIFY a; SELECT pg_notify('a', 'x');"
		  . "SET LOCAL fastnotify.accelerate = on; NOTIFY a, 'y'");
	server_is('what core also carries', sent => 3, sent_through_core => 2, delivered => 6);

	wait_until_idle(@listeners);
	$listeners[0]->send_bytes(flush_message());
	wait_until(
		'a wakeup needs a signal',
		sub {
			wait_until_idle(@listeners);
			reset_stats();
			send_each($sender, 'a', 'x');
			return view_row($admin, 'server')->{wakeups_by_signal};
		});
	server_is(
		'a listener in the server\'s own read is signalled',
		wakeups => 2,
		wakeups_by_signal => 1);

	$_->disconnect for @listeners;
	server_is('the counts outlive the listeners', delivered => 2, registry_bytes => 0);
};

subtest 'a commit that fails after it has queued' => sub {
	my $listener = listener_on($node, 'a');
	my @sides = map { connect_to($node) } 1 .. 2;
	$admin->query('CREATE TABLE t (n int)');
	$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE t') for @sides;
	$_->query('INSERT INTO t VALUES (1)') for @sides;
	$sides[1]->query(notify('a'));
	$sides[0]->query('COMMIT');
	reset_stats();
	is($sides[1]->sqlstate('COMMIT'), '40001', 'fails');
	server_is('and leaves no count', %ZEROES, memory_bytes => 0);
};

subtest 'space' => sub {
	my $listener = listener_on($node, 'a');
	wait_for_query($admin, 'SELECT count(*) FROM pg_stat_fastnotify_listeners', 1);
	my $one_listen = view_row($admin, 'server')->{registry_bytes};
	cmp_ok($one_listen, '>', 0, 'a listen takes registry space');
	$listener->query("SELECT fastnotify_listen('c' || n) FROM generate_series(1, 99) n");
	server_is('and 100 take 100 times that', registry_bytes => 100 * $one_listen);

	$listener->query('BEGIN');
	send_each($sender, 'a', 'x' x 10_000);
	my $row = view_row($admin, 'server');
	is($row->{memory_bytes}, 43 * 256, 'a small backlog is in memory, in whole cells');
	is($row->{disk_bytes}, 0, 'and not on disk');

	send_each($sender, 'a', ('x' x 10_000) x 199);
	$row = view_row($admin, 'server');
	my $total = $row->{memory_bytes} + $row->{disk_bytes};
	cmp_ok($row->{disk_bytes}, '>', 1_000_000, 'a large one is on disk');
	is(int($total / 100_000), 20, 'the two add up to the backlog');
	cmp_ok(abs($row->{queue_usage} - $total / $row->{queue_limit}), '<', 1e-9, 'as does the usage');

	reset_stats();
	my $large = "SELECT fastnotify_notify('a', repeat('x', 500000))";
	wait_until('the queue is full', sub { $sender->sqlstate($large) eq '54000' });
	server_is('a refusal', queue_full_refusals => 1, queue_full_disconnects => 0);

	reconfigure($node, 'on_queue_full', 'disconnect');
	$sender->query($large);
	server_is(
		'a disconnection',
		queue_full_refusals => 1,
		queue_full_disconnects => 1,
		map { $_ => 0 } qw(memory_bytes disk_bytes queue_usage registry_bytes));
};

subtest 'the usage of the queue of core' => sub {
	my $listener = connect_to($node);
	$listener->query($_) for 'LISTEN core', 'BEGIN';
	$sender->query("SET LOCAL fastnotify.accelerate = off;"
		  . "SELECT pg_notify('core', n || repeat('x', 7000)) FROM generate_series(1, 9) n");
	my $row = view_row($admin, 'server');
	cmp_ok($row->{core_queue_usage}, '>', 0, 'shows a stuck LISTEN client');
	is($row->{queue_usage}, 0, 'which holds nothing in ours');
};

subtest 'latency' => sub {
	is(
		$admin->query(
				'SELECT count(*), count(upper_bound), min(upper_bound), max(upper_bound)'
			  . 'FROM pg_stat_fastnotify_latency'),
		'32|31|00:00:00.000001|00:17:53.741824',
		'the bounds double, and the last bucket has none');

	my $listener = listener_on($node, 'a');
	$listener->query('BEGIN');
	reset_stats();
	my $start = now_on($admin);
	send_range($sender, 'a', 1, 7);
	wait_for_query($admin, "SELECT bool_or(lag > '70ms') FROM pg_stat_fastnotify_listeners");
	is(scalar view_rows($admin, 'latency', 'deliveries > 0'), 0, 'nothing counts while it waits');
	$listener->query('COMMIT');
	is($admin->query(<<~"SQL"), '7|t|t', 'the bucket is that of the time since the commit');
		SELECT deliveries, upper_bound > '70ms', upper_bound / 2 < clock_timestamp() - '$start'
		FROM pg_stat_fastnotify_latency WHERE deliveries > 0
		SQL
};

subtest 'expiry' => sub {
	subscribe($admin, 'left', 's');
	reconfigure($node, 'subscription_idle_timeout', '1s');
	server_is('counts with no other activity', subscriptions_expired => 1);
	reconfigure($node, 'subscription_idle_timeout', '1h');
};

subtest 'reset' => sub {
	my $listener = listener_on($node, 'r');
	my $after = subscribe($admin, 'kept', 'r');
	send_each($sender, 'r', 'delivered');
	$listener->wait_notifications(1);
	fetch($admin, 'kept', (fetch($admin, 'kept', $after))[0]{id});
	$listener->query('BEGIN');
	send_each($sender, 'r', 'pending');

	my $before = now_on($admin);
	reset_stats();
	server_is('clears the counters', %ZEROES);
	cmp_ok(view_row($admin, 'server')->{stats_reset}, 'gt', $before, 'and says when');
	is(scalar view_rows($admin, 'latency', 'deliveries <> 0'), 0, 'clears the histogram');
	my $cleared = { delivered => 0, last_delivery => undef, pending => 1 };
	row_is($admin, 'listeners', 'pid = ' . $listener->pid, $cleared, 'and a listener\'s counts');
	row_is($admin, 'subscriptions', 'true', $cleared, 'and a subscription\'s');
	row_is(
		$admin, 'channels',
		"channel = 'r'",
		{ sent => 0, sent_bytes => 0, last_send => undef, listeners => 1 },
		'and a channel\'s');

	$listener->query('COMMIT');
	is(payloads($listener->take_notifications), 'pending', 'the backlog is untouched');
	server_is('and counting goes on', sent => 0, delivered => 1);
};

done_testing();
