# Files hold no more than twice what is pending, whichever part of the backlog goes.
# long

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = faulty_node('main', conf => "fastnotify.queue_memory = 1MB\n" . holding_conf());
my $sender = connect_to($node);

sub bound_ok ($count, $width, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return cmp_ok(spill_bytes($node), '<=', 2 * $count * ($width + 64) + 5 * $MB, $name);
}

sub numbers ($name, $after)
{
	return $sender->query(
		"SELECT string_agg(rtrim(payload, '.'), ' ') FROM (@{[ fetch_sql($name, $after, 1_000_000) ]}) f"
	);
}

for my $ending ('reads', 'leaves')
{
	my $rare = stuck_listener($node, map { 'c' . 20 * $_ } 0 .. 19);
	my $busy = stuck_listener($node, map { "c$_" } grep { $_ % 20 } 0 .. 399);
	send_series($sender, q{'c' || n % 400}, 40_000, batch => 500);
	if ($ending eq 'reads')
	{
		$busy->start('COMMIT')->finish_query;
	}
	else
	{
		$busy->disconnect;
		wait_for_exit($busy);
	}
	bound_ok(2000, 1000, "a listener that shared every file $ending");
	$rare->query('COMMIT');
	series_ok($rare, 2000, '... and the other keeps its own', from => 20, step => 20);
	baseline_ok($node, $ending, $rare, $busy);
}

{
	my $after = subscribe($sender, 'many', map { "c$_" } 0 .. 39);
	send_series($sender, q{'c' || n % 40}, 30_000, batch => 30_000);
	$after = $sender->query(
		"SELECT (array_agg(id))[29960] FROM fastnotify_fetch('many', '$after', 29960)");
	is(numbers('many', $after), "@{[ 29_961 .. 30_000 ]}", 'one is left on each of many channels');
	bound_ok(40, 1000, '... and what came before is gone');
	$sender->query("SELECT fastnotify_unsubscribe('many')");
}

{
	my $stuck = stuck_listener($node, 'a');
	my %after;
	for my $i (0 .. 29)
	{
		$after{$i} = subscribe($sender, "s$i", 'a');
		send_series($sender, 'a', 1, from => 1000 * $i);
		subscribe($sender, "s$i", 'other');
		send_series($sender, 'a', 999, from => 1000 * $i + 1, batch => 10);
	}
	$stuck->disconnect;
	wait_for_exit($stuck);
	bound_ok(30, 1000, 'a channel that was removed keeps its backlog, and not what followed');
	is(
		join(' ', map { numbers("s$_", $after{$_}) } 0 .. 29),
		join(' ', map { 1000 * $_ } 0 .. 29),
		'... for each subscription');
	$sender->query("SELECT fastnotify_unsubscribe('s$_')") for keys %after;
	baseline_ok($node, 'removed channels');
}

{
	my $count = 20_000;
	my @stuck = map { connect_to($node) } 1, 2;
	$_->query(
		"SELECT count(fastnotify_listen('c' || n)) FROM generate_series(0, $count - 1) n; COMMIT; BEGIN"
	) for @stuck;
	send_series($sender, "'c' || n % $count", 5 * $count, width => 10, batch => 100);
	bound_ok(5 * $count, 16, 'many channels with a little each');
	cmp_ok(statistic($sender, 'memory_bytes'), '<=', $MB, '... keep to the memory');
	$stuck[0]->start('COMMIT')->finish_query;
	series_ok($stuck[0], 5 * $count, '... and come back in order', width => 10);
	baseline_ok($node, 'many channels', @stuck);
}

for my $step ('spill-collected', 'spill-written')
{
	my $stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', 10);
	my $aborts = arm(connect_to($node), pause => 'send-appended')->start(notify('a', 'x' x 5000));
	wait_paused($node, $aborts);
	$stuck->query("SELECT fastnotify_listen('b')");
	send_series($sender, 'a', 290, from => 11);
	my $spiller = arm(connect_to($node), pause => $step)->start(series_sql('a', 300, from => 301));
	wait_paused($node, $spiller);
	$aborts->cancel;
	is($aborts->finish->{error}{sqlstate}, '57014', "a sender aborts while another is at $step");
	resume($node, $spiller)->finish_query;
	$stuck->query('COMMIT');
	series_ok($stuck, 600, '... and what was sent behind it is whole');
	baseline_ok($node, $step, $stuck);
}

{
	subscribe($sender, $_, $_) for qw(keep gone);
	$sender->query(notify('keep') . ';' . notify('gone', 'x' x 900_000)) for 1 .. 12;
	chmod 0500, spill_directory($node);
	$sender->query("SELECT fastnotify_unsubscribe('gone')");
	is((fill_queue($sender, 'keep'))[1]{sqlstate},
		'42501', 'a spill fails while the files are sparse');
	is($sender->sqlstate('BEGIN; LISTEN other; NOTIFY keep; COMMIT'),
		'42501', '... also beside a listen');
	chmod 0700, spill_directory($node);
	$sender->query("SELECT fastnotify_unsubscribe('keep')");
	unlink spill_files($node);
	baseline_ok($node, 'failed spill');
}

{
	my $stuck = stuck_listener($node, 'a');
	my $aborts = arm(connect_to($node), error => 'send-appended');
	is($aborts->sqlstate(series_sql('a', 300, batch => 300, width => $MB)),
		'P0001', 'a large transaction aborts');
	is(spill_bytes($node), 0, '... and removes its files');
	$stuck->disconnect;

	reconfigure($node, max_subscription_backlog => '300MB');
	my $expirer = connect_to($node);
	subscribe($expirer, 'unread', 'a');
	send_series($expirer, 'a', 300, batch => 10, width => $MB);
	ok(wait_until('the files are gone', sub { !spill_files($node) }),
		'the files of a subscription that a sender has expired go with no further activity');
}

{
	my $stuck = stuck_listener($node, map { "c$_" } 0 .. 199);
	send_series($sender, q{'c' || n % 200}, 60_000, batch => 500);
	my $written = sub { (slurp_file('/proc/' . $stuck->pid . '/io') =~ /^wchar: (\d+)/m)[0] };
	my $before = $written->();
	$stuck->query('UNLISTEN *; COMMIT');
	cmp_ok($written->() - $before, '<', $MB, 'ending many listens copies none of their backlog');
	baseline_ok($node, 'unlisten');
}

{
	my %seconds;
	for my $distance (20_000, 400_000)
	{
		my ($poisoned, $taker) = map { connect_to($node) } 1, 2;
		my $take = "SELECT count(*) FROM fastnotify_take('jobs', %d)";
		subscribe($sender, 'jobs', 'jobs');
		send_range($sender, 'jobs', 1, $distance + 1000);
		$poisoned->query(sprintf "BEGIN; $take", 1);
		$taker->query(sprintf $take, $distance / 2) for 1, 2;
		my $start = cpu_seconds($taker);
		for (1 .. 100)
		{
			$poisoned->query(sprintf "ROLLBACK; BEGIN; $take", 1);
			$taker->query(sprintf $take, 1);
		}
		$seconds{$distance} = cpu_seconds($taker) - $start;
		$poisoned->query('ROLLBACK');
		is(
			$taker->query(
				"SELECT payload FROM fastnotify_take('jobs', 1) UNION ALL SELECT payload FROM fastnotify_take('jobs', 1)"
			),
			"1\n" . ($distance + 102),
			"a row is retried $distance behind the others");
		$sender->query("SELECT fastnotify_unsubscribe('jobs')");
	}
	cmp_ok(
		$seconds{400_000}, '<',
		5 * $seconds{20_000},
		'... at a cost that does not follow the distance');
}

{
	my $rare = stuck_listener($node, map { 'c' . 20 * $_ } 0 .. 19);
	my $busy = stuck_listener($node, map { "c$_" } grep { $_ % 20 } 0 .. 399);
	send_series($sender, q{'c' || n % 400}, 20_000, batch => 500);
	system_or_bail('prlimit', '--pid', $busy->pid, '--fsize=50000:');
	truncate $node->logfile, 0;
	is($busy->sqlstate('COMMIT'), '00000', 'a reader that cannot compact goes on');
	is(scalar(() = $busy->drain), 19_000, '... gets all');
	my $attempts = () = slurp_file($node->logfile) =~ /could not write to fastnotify/g;
	ok($attempts > 0 && $attempts < 30, "... and seldom tries again ($attempts times)");
}

done_testing;
