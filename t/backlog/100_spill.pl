# Backlog goes to disk, comes back in order, and occupies no more than it must.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Observe;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = new_node('main', conf => "fastnotify.queue_memory = 1MB\n" . holding_conf());
my $sender = connect_to($node);

for my $shape (
	[ 'tiny transactions', 30_000, width => 10 ],
	[ 'small transactions', 5000, batch => 7 ],
	[ 'transactions too large for memory', 5000, batch => 100 ],
	[ 'transactions that are large files', 5000, batch => 900 ],
	[ 'the largest payloads', 6, width => $MB ])
{
	my ($name, $count, %options) = @$shape;
	my $stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', $count, %options);
	cmp_ok(statistic($sender, 'memory_bytes'), '<', $MB / 4, "$name: little is in memory");
	cmp_ok(spill_bytes($node), '>', $MB, '... and the rest in files');
	cmp_ok(scalar spill_files($node), '<', 30, '... which are few');
	cmp_ok(abs(statistic($sender, 'disk_bytes') / spill_bytes($node) - 1),
		'<', 0.01, '... and counted');

	$stuck->start('COMMIT')->finish_query;
	series_ok($stuck, $count, '... all comes back in order', %options);
	is(scalar spill_files($node), 0, '... and the files are gone');
	baseline_ok($node, $name, $stuck);
}

{
	my $stuck = stuck_listener($node, 'rare');
	my $busy = stuck_listener($node, 'busy');
	send_series($sender, q{CASE n % 100 WHEN 0 THEN 'rare' ELSE 'busy' END}, 10_000, batch => 200);
	$busy->query('COMMIT');
	is(scalar(() = $busy->drain), 9900, 'one of two listeners has caught up');
	cmp_ok(statistic($sender, 'queue_usage * queue_limit'),
		'<', 120_000, 'the other holds only its own part of each transaction');
	$stuck->query('COMMIT');
	series_ok($stuck, 100, '... and gets that', from => 100, step => 100);
	baseline_ok($node, 'two channels', $stuck, $busy);
}

{
	my $count = 60;
	my @stuck = map { stuck_listener($node, "c$_") } 0 .. $count - 1;
	my $healthy = listener_on($node, 'healthy');
	send_series($sender, "'c' || n % $count", 100 * $count, from => $count);
	send_series($sender, "'c' || n % $count", 100 * $count, from => 101 * $count, batch => $count);
	cmp_ok(statistic($sender, 'memory_bytes'), '<=', $MB,
		'many stuck listeners keep to the memory');
	cmp_ok(scalar spill_files($node), '<', 20 * $count, '... and have a few files each');
	send_series($sender, 'healthy', 100);
	series_ok($healthy, 100, 'another channel works');

	for my $i (0 .. $count - 1)
	{
		$stuck[$i]->query('COMMIT');
		series_ok($stuck[$i], 200, "listener $i gets its own", from => $count + $i, step => $count);
	}
	baseline_ok($node, 'many channels', @stuck, $healthy);
}

{
	my $listener = listener_on($node, 'a');
	my $held = hold_commit($node, q{SELECT fastnotify_notify('a', rpad('1', 1000, '.'))});
	send_series($sender, 'a', 3000, from => 2);
	cmp_ok(spill_bytes($node), '>', 2 * $MB, 'what is behind a commit in doubt spills too');
	release_commit($held);
	series_ok($listener, 3001, '... and follows it');
	baseline_ok($node, 'in doubt', $listener);
}

{
	my $stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', 3000);
	$stuck->query(q{SELECT fastnotify_unlisten('a'); COMMIT});
	is(scalar(() = $stuck->drain), 0, 'an unlisten discards backlog');
	baseline_ok($node, 'unlisten');

	$stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', 3000);
	baseline_ok($node, 'a listener leaves its backlog', $stuck);
}

done_testing;
