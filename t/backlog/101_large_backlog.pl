# long
# With default settings, a listener stays in a transaction while 400 MB is sent to it.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my %shape = (width => 7000, batch => 10);
my $count = 60_000;

my $node = new_node();
my $sender = connect_to($node);
my $stuck = stuck_listener($node, 'a');
my $healthy = listener_on($node, 'b');

send_series($sender, 'a', $count, %shape);
cmp_ok($sender->query('SELECT max(pending_bytes) FROM pg_stat_fastnotify_listeners'),
	'>', 400 * $MB, '400 MB is pending');
cmp_ok(statistic($sender, 'memory_bytes'), '<', 16 * $MB, 'most of the memory is free');
cmp_ok(spill_bytes($node), '<', 410 * $MB, 'the files have little overhead');
send_series($sender, 'b', 100);
series_ok($healthy, 100, 'another channel works');

$stuck->start('COMMIT');
is(($stuck->next_message)[0], 'C', 'the listener commits');
for (my $from = 1; $from <= $count; $from += 10_000)
{
	next_series_ok($stuck, 10_000, "it gets those from $from on", %shape, from => $from);
	cmp_ok(
		spill_bytes($node), '<',
		($count - $from) * 7100 - 50 * $MB,
		'... and files go meanwhile');
}
is($stuck->finish->{types}, 'Z', 'and no more');
baseline_ok($node, 'drained', $stuck, $healthy);

done_testing;
