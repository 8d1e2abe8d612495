# A listener that is frozen, or whose client does not read, holds up nobody.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Test;

my $node = new_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $sender = connect_to($node);

for my $kind ('frozen', 'not reading')
{
	my $stalled = make_laggard($node, $kind, 'a');
	my $healthy = listener_on($node, 'a');
	for my $from (1, 2001, 4001)
	{
		send_series($sender, 'a', 2000, from => $from);
		series_ok($healthy, 2000, "$kind: its channel goes on", from => $from);
	}
	my $newcomer = listener_on($node, 'a');
	send_series($sender, 'a', 1, from => 6001);
	series_ok($newcomer, 1, 'others can join it', from => 6001);

	revive($stalled, $kind);
	series_ok($stalled, 6001, 'it catches up');
	baseline_ok($node, $kind, $stalled, $healthy, $newcomer);
}

# It waits to write while idle, ahead of a ReadyForQuery, or in the server's own read.
for my $case (
	[ 'idle', sub { }, sub { } ],
	[ 'after a commit', sub ($c) { $c->query('BEGIN') }, sub ($c) { $c->start('COMMIT') } ],
	[
		'woken by signal', sub ($c) { $c->send_bytes(Fastnotify::Client::flush_message()) }, sub { }
	])
{
	my ($name, $before, $after) = @$case;
	for my $ending ('terminated', 'abandoned')
	{
		my $listener = listener_on($node, 'a');
		$before->($listener);
		send_series($sender, 'a', 3000, batch => 10);
		$after->($listener);
		wait_for_event($sender, $listener, 'ClientWrite');

		if ($ending eq 'terminated')
		{
			$sender->query('SELECT pg_terminate_backend(' . $listener->pid . ')');
		}
		else
		{
			close $listener->handle;
		}
		wait_for_exit($listener);
		baseline_ok($node, "$ending while it waits to write, $name");
	}
}

my $listener = listener_on($node, 'a');
send_series($sender, 'a', 3000, batch => 10);
wait_for_event($sender, $listener, 'ClientWrite');
$listener->cancel;
series_ok($listener, 3000, 'a cancel costs a listener that waits to write nothing');

send_series($sender, 'a', 3000, batch => 10);
wait_for_event($sender, $listener, 'ClientWrite');
ok($node->stop('fast', fail_ok => 1), 'it does not hold up a shutdown');
is(scalar spill_files($node), 0, '... and leaves no file');

done_testing;
