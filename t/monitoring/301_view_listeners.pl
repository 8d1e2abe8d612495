# The columns of pg_stat_fastnotify_listeners, and the names of wait events.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Views;

my $node = new_node('main', conf => holding_conf() . 'fastnotify.queue_memory = 1MB');
my $admin = connect_to($node);
my $sender = connect_to($node);

my %HEALTHY = (
	state => 'idle',
	pending => 0,
	pending_bytes => 0,
	map { $_ => undef } qw(lag stall_reason blocked_by));

sub row_of ($client) { return view_row($admin, 'listeners', 'pid = ' . $client->pid); }

sub listener_is ($client, $name, %expected)
{
	return row_is($admin, 'listeners', 'pid = ' . $client->pid, \%expected, $name);
}

sub has_no_row ($client)
{
	return !view_rows($admin, 'listeners', 'pid = ' . $client->pid);
}

subtest 'fifty notifications for a listener in a transaction' => sub {
	my $listener = listener_on($node, 'a', 'b');
	listener_is(
		$listener, 'a new listener', %HEALTHY,
		channels => 2,
		also_core => 0,
		delivered => 0,
		last_delivery => undef);
	is($admin->query(<<~'SQL'), 1, 'it joins pg_stat_activity, with the same database and role');
		SELECT count(*) FROM pg_stat_fastnotify_listeners
		JOIN pg_stat_activity USING (pid, datid, datname, usesysid, usename)
		SQL

	$listener->query('BEGIN');
	my $start = now_on($admin);
	send_each($sender, 'a', 10);
	my $after_first = now_on($admin);
	send_each($sender, 'a', 11 .. 59);
	listener_is(
		$listener, 'they are pending',
		state => 'signalled',
		pending => 50,
		pending_bytes => 150,
		stall_reason => 'in a transaction',
		blocked_by => undef,
		delivered => 0);
	cmp_ok(row_of($listener)->{lag}, '<', row_of($listener)->{lag}, 'the lag grows');
	is($admin->query(<<~"SQL"), 't', 'and is the age of the first');
		SELECT lag BETWEEN statement_timestamp() - '$after_first' AND clock_timestamp() - '$start'
		FROM pg_stat_fastnotify_listeners
		SQL
	row_is($admin, 'server', 'true', { wakeups => 1, wakeups_saved => 49 }, 'one wakeup');

	my $before_commit = now_on($admin);
	$listener->query('COMMIT');
	listener_is($listener, 'its commit delivers them', %HEALTHY, delivered => 50);
	cmp_ok(row_of($listener)->{last_delivery}, 'gt', $before_commit, 'at that time');

	$listener->disconnect;
	wait_for_exit($listener);
	ok(has_no_row($listener), 'a closed connection leaves no row');
};

subtest 'what counts as a channel' => sub {
	my $listener = connect_to($node);
	$listener->query("BEGIN; SELECT fastnotify_listen('a')");
	ok(has_no_row($listener), 'not a listen that is uncommitted');
	$listener->query('COMMIT; LISTEN a');
	listener_is($listener, 'two kinds of listen count once', channels => 1, also_core => 1);
	$listener->query("SELECT fastnotify_listen_prefix('p'), fastnotify_listen('j', 'group')");
	listener_is($listener, 'prefixes and groups count', channels => 3);
	$listener->query('UNLISTEN a');
	listener_is($listener, 'an unlisten', channels => 2, also_core => 0);
	$listener->query('UNLISTEN *');
	ok(has_no_row($listener), 'the last unlisten removes the row');
};

subtest 'a LISTEN client' => sub {
	$admin->query('CREATE DATABASE plain');
	my $elsewhere = connect_to($node, database => 'plain');
	$elsewhere->query('LISTEN a');
	listener_is($elsewhere, 'in a database without the extension', datname => 'plain');

	my $listener = connect_to($node);
	$listener->query('LISTEN a');
	listener_is($listener, 'appears', %HEALTHY, channels => 1, also_core => 1);
	$listener->query('BEGIN');
	$sender->query('SET LOCAL fastnotify.accelerate = off; NOTIFY a');
	listener_is(
		$listener, 'does not look healthy when it holds up core',
		pending => 0,
		stall_reason => 'in a transaction');
	$sender->query("SET LOCAL fastnotify.accelerate = on; NOTIFY a, 'fast'");
	listener_is($listener, 'has what is accelerated pending', pending => 1, pending_bytes => 5);
	$listener->query('COMMIT');
	listener_is($listener, 'and then delivered', %HEALTHY, delivered => 1);
};

subtest 'other kinds of transaction' => sub {
	my $listener = listener_on($node, 'a');
	$listener->run('BEGIN; SELECT 1 / 0');
	listener_is($listener, 'a failed one', stall_reason => 'in a transaction');
	$listener->query('ROLLBACK');
	listener_is($listener, 'is over', %HEALTHY);

	$listener->start('SELECT pg_sleep(600)');
	wait_for_event($admin, $listener, 'PgSleep');
	listener_is($listener, 'a long statement', stall_reason => 'in a transaction');
	$listener->cancel;
	$listener->finish;
	listener_is($listener, 'is over', %HEALTHY);
};

subtest 'behind a commit in doubt' => sub {
	my $listener = listener_on($node, 'a');
	my $held = hold_commit($node, notify('a', 'first'));
	my %blocked = (stall_reason => 'behind a commit in doubt', blocked_by => $held->pid);
	listener_is($listener, 'what is in doubt is not pending', %HEALTHY, %blocked);
	send_each($sender, 'a', 'second');
	listener_is($listener, 'what is behind it is', %blocked, pending => 1, pending_bytes => 7);
	cmp_ok(row_of($listener)->{lag}, '>', 0, 'and has a lag');
	release_commit($held);
	listener_is($listener, 'until the commit ends', %HEALTHY, delivered => 2);
};

subtest 'a client that does not read' => sub {
	my $listener = listener_on($node, 'a');
	send_range($sender, 'a', 1, 3000, 999);
	listener_is(
		$listener, 'stalls its backend',
		state => 'processing',
		stall_reason => 'client not reading');
	my $row = row_of($listener);
	is($row->{pending} + $row->{delivered}, 3000, 'each notification is pending or delivered');
	is($row->{pending_bytes}, 1000 * $row->{pending}, 'and so are the bytes');
	$listener->wait_notifications(3000);
	listener_is($listener, 'until it reads', %HEALTHY, delivered => 3000);
};

subtest 'wait events' => sub {
	my $has_names = $admin->query('SHOW server_version_num') >= 170_000;
	my $reader = connect_to($node);
	$reader->start(wait_sql('s', subscribe($reader, 's', 'quiet')));
	wait_for_event($admin, $reader, 'Extension');
	is(
		$admin->query('SELECT wait_event FROM pg_stat_activity WHERE pid = ' . $reader->pid),
		$has_names ? 'FastnotifyWait' : 'Extension',
		'fastnotify_wait()');
	return unless $has_names;

	is(
		$admin->query("SELECT name FROM pg_wait_events WHERE name ~ '^FastnotifyFile' ORDER BY 1"),
		"FastnotifyFileRead\nFastnotifyFileWrite",
		'the backlog that went to disk has named its waits');
};

done_testing();
