# Worker groups with a member that is busy, leaves, does not read or is frozen.

use v5.36;
use Test::More;
use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::Client qw(:messages);
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

my $node = new_node('main', tcp => 1, conf => 'fastnotify.max_queue_size = 8MB');
my $admin = connect_to($node);
$admin->query('CREATE TABLE locked ()');

# Each case has a channel of its own.
my $channel = 'a';
sub new_workers ($count) { return workers_on($node, ++$channel, $count); }

sub freeze ($worker)
{
	wait_for_idle($admin, $worker);
	wait_asleep($worker);
	return kill 'STOP', $worker->pid;
}

sub all_go_to ($worker, $name)
{
	send_each($admin, $channel, 1 .. 6);
	return is(all_jobs(collect_jobs(6, $worker)), '1 2 3 4 5 6', $name);
}

my $sleep = 'SELECT pg_sleep(600)';
my $close = message('C', "Sunknown\0");
my @busy = (
	[ 'in a transaction', 'ClientRead', query_message('BEGIN') ],
	[ 'in a failed transaction', 'ClientRead', query_message('BEGIN; SELECT 1 / 0') ],
	[ 'in a long statement', 'PgSleep', query_message($sleep) ],
	[ 'waiting for a lock', 'Lock', query_message('TABLE locked') ],
	[ 'in a statement after a Close', 'PgSleep', $close . statement_messages($sleep) ],
	[
		'in a DO after a Flush',
		'PgSleep', flush_message() . query_message("DO 'BEGIN PERFORM pg_sleep(600); END'")
	],
	[ 'waiting for a lock after a Close', 'Lock', $close . statement_messages('TABLE locked') ],
	[ 'between Parse and Sync', 'ClientRead', $close . parse_message('SELECT 1') ]);

my $locker = connect_to($node);
$locker->query('BEGIN; LOCK locked');
for my $case (@busy)
{
	my ($what, $event, $bytes) = @$case;
	my ($busy, $free) = new_workers(2);
	$busy->send_bytes($bytes);
	wait_for_query($admin,
			"SELECT state <> 'idle' AND '$event' IN (wait_event, wait_event_type)"
		  . 'FROM pg_stat_activity WHERE pid = '
		  . $busy->pid);
	all_go_to($free, "no job waits for a member $what");
	$admin->query('SELECT pg_terminate_backend(' . $busy->pid . ')');
}

subtest 'a member whose client dies during a statement' => sub {
	my ($stayer) = new_workers(1);
	my $dead = connect_to($node, tcp => 1);
	$dead->query("SELECT fastnotify_listen('$channel', 'crew')");
	$stayer->query('BEGIN');
	$dead->start('TABLE locked');
	wait_for_event($admin, $dead, 'Lock');
	send_range($admin, $channel, 1, 10);
	close $dead->handle;
	$locker->query('COMMIT');
	wait_for_exit($dead);
	$stayer->query('COMMIT');
	is(payloads($stayer->drain), "@{[1 .. 10]}", 'takes no job with it');
};

subtest 'all members are busy' => sub {
	my @workers = new_workers(2);
	$_->query('BEGIN') for @workers;
	send_each($admin, $channel, 1 .. 3);
	is(scalar(map { $_->drain } @workers), 0, 'nothing arrives in a transaction');
	$workers[1]->query('COMMIT');
	is(payloads($workers[1]->take_notifications), '1 2 3', 'the first to finish gets the jobs');
	$workers[0]->query('COMMIT');
	send_range($admin, $channel, 4, 5);
	is(join(' ', map { scalar @$_ } collect_jobs(2, @workers)), '1 1', 'and then both take part');
};

my %leave = (
	'unlistens' => sub ($worker) { $worker->start('UNLISTEN *') },
	'starts a transaction' => sub ($worker) { $worker->start('BEGIN') },
	'disconnects' => sub ($worker) { $worker->disconnect },
	'loses its client' => sub ($worker) { close $worker->handle },
	'is terminated' => sub ($worker) { kill 'TERM', $worker->pid });
for my $what (sort keys %leave)
{
	my ($leaver, $stayer) = new_workers(2);
	freeze($leaver);
	send_range($admin, $channel, 1, 10);
	my ($first) = collect_jobs(5, $stayer);
	$leave{$what}->($leaver);
	kill 'CONT', $leaver->pid;

	# Whether a backend notices its latch or its socket first is up to the kernel.
	my $left = $what =~ /unlistens|starts/ ? ($leaver->finish, $leaver)[1] : undef;
	is(all_jobs($first, collect_jobs(5, $stayer, $left // ())),
		"@{[1 .. 10]}", "no job is lost to a woken member that $what");
}

subtest 'a member that has sent only a Close' => sub {
	my ($worker) = new_workers(1);
	$worker->send_bytes($close, flush_message())->next_message;
	all_go_to($worker, 'still gets jobs');
};

subtest 'a frozen member' => sub {
	my ($frozen, $free) = new_workers(2);
	freeze($frozen);
	send_each($admin, $channel, 1 .. 20);
	is(all_jobs(collect_jobs(19, $free)), "@{[1 .. 19]}", 'holds back only its share, the newest');
	kill 'CONT', $frozen->pid;
	is(all_jobs(collect_jobs(1, $frozen, $free)), 20, 'which follows when it thaws');
};

subtest 'a client that does not read' => sub {
	my ($deaf, $free) = new_workers(2);
	send_range($admin, $channel, 1, 3000, 1000);
	my @got;
	wait_until(
		'the group has no backlog',
		sub {
			push @got, map { 0 + $_->{payload} } $free->poll_notifications;
			$admin->query(
				"SELECT pending FROM pg_stat_fastnotify_groups WHERE channel = '$channel'") == 0;
		});
	push @got, map { 0 + $_->{payload} } $free->drain;
	cmp_ok(scalar @got, '>', 2000, 'takes no more than fits in its socket');
	send_each($admin, $channel, 3001 .. 3010);
	my ($more) = collect_jobs(9, $free);
	is(
		all_jobs(\@got, $more, collect_jobs(3010 - @got - @$more, $deaf, $free)),
		"@{[1 .. 3010]}",
		'and has those when it reads again');
};

subtest 'a group that fills the queue' => sub {
	my @workers = new_workers(2);
	$_->query('BEGIN') for @workers;
	my $large = "SELECT fastnotify_notify('$channel', repeat('x', 500000))";
	my $error = wait_until('the queue is full', sub { $admin->error($large) });
	my $pids = join '|', map { $_->pid } @workers;
	like(
		"$error->{sqlstate} $error->{detail}",
		qr/^54000 .*group.* PID ($pids) /,
		'stops its senders');

	reconfigure($node, 'on_queue_full', 'disconnect');
	$admin->query($large);
	is($_->finish->{error}{sqlstate}, '54000', 'or has each member disconnected') for @workers;
	all_go_to(workers_on($node, $channel, 1), 'and can then be formed again');
};

done_testing();
