# A sender errors, is cancelled or is terminated at each step of its commit.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $observer = connect_to($node);
$observer->query('CREATE TABLE t (n int)');

my %SQLSTATES = (error => 'P0001', cancel => '57014', terminate => '57P01');

# Starts a transaction that spills, makes a file and a parcel in memory, and stops at the step.
sub start_at ($step, %faults)
{
	my $sender = connect_to($node);
	my $settings = join '', map { "SET LOCAL fastnotify_faults.${_}_at = '$step';" } 'pause',
	  keys %faults;
	$sender->start("$settings INSERT INTO t VALUES (1); SELECT fastnotify_notify('a', 'faulty'),"
		  . "fastnotify_notify('large', repeat('x', 200000))");
	wait_paused($node, $sender);
	return $sender;
}

# Listeners of those channels.  The last has just enough backlog for the next sender to spill it.
sub listeners ()
{
	my @listeners = (listener_on($node, 'a'), stuck_listener($node, 'large'));
	send_series($observer, 'large', 3, width => 50_000);
	return @listeners;
}

for my $step (qw(send-announced send-routed spill-collected file-write spill-written),
	qw(send-stored send-appended pre-commit))
{
	for my $fault (sort keys %SQLSTATES)
	{
		my ($idle, $stuck) = listeners();
		my $sender = start_at($step, $fault eq 'cancel' ? () : ($fault => 1));
		$observer->query(notify('a', 'behind'));
		$sender->cancel if $fault eq 'cancel';
		resume($node, $sender) if $fault ne 'cancel';
		is($sender->finish->{error}{sqlstate}, $SQLSTATES{$fault}, "$fault at $step");
		is(texts($idle->wait_notifications), 'a:behind', 'what came after it is pushed');
		is($observer->query('SELECT count(*) FROM t'), 0, 'the transaction has aborted');

		my $next = $fault eq 'terminate' ? $observer : $sender;
		send_series($next, 'large', 7, from => 4, width => 50_000);
		cmp_ok(statistic($next, 'memory_bytes'), '<', 250_000, 'later senders can spill');
		$stuck->query('COMMIT');
		series_ok($stuck, 10, 'earlier backlog is intact', width => 50_000);
		is(texts($idle->drain), '', 'nothing of it is delivered');
		baseline_ok($node, "$fault at $step", $idle, $stuck);
	}
}

for my $step (qw(send-committed send-marked))
{
	for my $fault (qw(cancel terminate))
	{
		my ($idle, $stuck) = listeners();
		my $sender = start_at($step, $fault eq 'cancel' ? () : ($fault => 1));
		$sender->cancel if $fault eq 'cancel';
		resume($node, $sender);
		is(texts($idle->wait_notifications),
			'a:faulty', "$fault at $step: it is pushed all the same");
		is($observer->query('DELETE FROM t RETURNING n'), 1, 'the transaction has committed');
		$stuck->query('COMMIT');
		is(scalar(() = $stuck->drain), 4, 'the other listener gets it too');
		baseline_ok($node, "$fault at $step", $idle, $stuck, $sender);
	}
}

done_testing;
