# Listeners that are behind on one channel share their files.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = faulty_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $sender = connect_to($node);

sub held_ok ($sent, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return cmp_ok(statistic($sender, 'memory_bytes + disk_bytes'), '<', 1.5 * $sent, $name);
}

{
	my @stuck = map { stuck_listener($node, 'a') } 1 .. 8;
	send_series($sender, 'a', 4000);
	held_ok(4 * $MB, 'what eight listeners wait for is stored once');

	pop(@stuck)->disconnect;
	$_->query('COMMIT') for @stuck;
	series_ok($_, 4000, 'each gets all') for @stuck;
	baseline_ok($node, 'together', @stuck);
}

{
	my ($count, $gap) = (24, 137);
	my @stuck;
	for my $i (0 .. $count - 1)
	{
		push @stuck, stuck_listener($node, 'a');
		send_series($sender, 'a', $gap, from => 1 + $i * $gap);
	}
	held_ok($count * $gap * 1000, 'also if they fall behind one after another');

	for my $i (0 .. $count - 1)
	{
		$stuck[$i]->query('COMMIT');
		series_ok($stuck[$i], ($count - $i) * $gap, 'each gets its part', from => 1 + $i * $gap);
	}
	baseline_ok($node, 'staggered', @stuck);
}

{
	my @stuck = map { stuck_listener($node, 'a') } 1 .. 30;
	my @senders = map { connect_to($node)->start(series_sql('a', 1500)) } 1 .. 6;
	$_->finish_query for @senders;
	held_ok(9 * $MB, 'also if several senders spill at once');
	$stuck[0]->query('COMMIT');
	is(scalar(() = $stuck[0]->drain), 9000, 'all is delivered');
	baseline_ok($node, 'concurrent', @stuck);
}

{
	my $count = 300;
	for my $i (1 .. $count)
	{
		$sender->query("SELECT fastnotify_subscribe('s$i', '{a}')");
		send_series($sender, 'a', 4, from => 4 * $i - 3, width => 100);
	}
	cmp_ok(spill_bytes($node), '<', $MB, 'many subscriptions that nobody reads share their files');
	cmp_ok(scalar spill_files($node), '<', 30, '... which are few');
	is($sender->query(<<~"SQL"), $count, 'each has its part');
		SELECT count(*) FROM generate_series(1, $count) i
		WHERE ARRAY(SELECT generate_series(4 * i - 3, 4 * $count)) = ARRAY(
			SELECT rtrim(payload, '.')::int
			FROM fastnotify_fetch('s' || i, fastnotify_subscribe('s' || i, '{a}', true), 10000))
		SQL
	$sender->query("SELECT fastnotify_unsubscribe('s' || generate_series(1, $count))");
	baseline_ok($node, 'subscriptions');
}

{
	my $all = stuck_listener($node, map { "c$_" } 0 .. 9);
	my @one = map { stuck_listener($node, "c$_") } 0 .. 9;
	send_series($sender, q{'c' || n % 10}, 5000);

	# The one with all channels leaves last, so that its exit frees the others' backlog.
	for my $leaver (@one[ 1 .. 9 ], $all)
	{
		$leaver->disconnect;
		wait_for_exit($leaver);
	}
	held_ok(500_000, 'a listener does not keep the files of one that also had other channels');
	baseline_ok($node, 'overlapping', $one[0]);
}

for my $step ('spill-collected', 'spill-written')
{
	my ($drains, $leaves, $stays) = map { stuck_listener($node, 'a') } 1 .. 3;
	my $spiller = arm(connect_to($node), pause => $step)->start(series_sql('a', 300));
	wait_paused($node, $spiller);
	$drains->query('COMMIT');
	$leaves->disconnect;
	wait_for_exit($leaves);
	my $heir = stuck_listener($node, 'b');
	send_series($sender, 'b', 300);
	resume($node, $spiller)->finish_query;

	$_->query('COMMIT') for $stays, $heir;
	series_ok($drains, 300, "a listener drains while a sender is at $step");
	series_ok($stays, 300, 'another gets the file');
	series_ok($heir, 300, 'a new listener gets nothing of one that left');
	baseline_ok($node, $step, $drains, $stays, $heir);
}

for my $step ('deliver-peeked', 'deliver-written')
{
	my $listener = arm(listener_on($node, 'a'), pause => $step);
	$listener->query('BEGIN');
	send_series($sender, 'a', 100, batch => 50);
	$listener->start('COMMIT');
	wait_paused($node, $listener);
	send_series($sender, 'a', 2000, from => 101);
	resume($node, $listener)->finish_query;
	series_ok($listener, 2100, "what a listener has at $step is spilled under it");
	baseline_ok($node, $step, $listener);
}

done_testing;
