# long
# One transaction of five million notifications.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $COUNT = 5_000_000;
my $node = faulty_node();
my $observer = connect_to($node);

# Unlike generate_series() in FROM, this stores nothing.
sub huge_sql ($function, $channel, $count)
{
	return
	  "SELECT count($function('$channel', n::text)) FROM (SELECT generate_series(1, $count) n) s";
}

sub peak_memory ($client)
{
	my ($kilobytes) = slurp_file('/proc/' . $client->pid . '/status') =~ /^VmHWM:\s+(\d+)/m;
	return $kilobytes;
}

# Client.pm is too slow for this many.  Returns "all", or about where they go wrong.
sub read_in_bulk ($client, $sender, $from, $to)
{
	my ($pid, $socket) = ($sender->pid, $client->handle);
	for (my $first = $from; $first <= $to; $first += 10_000)
	{
		my $expected = '';
		$expected .= pack 'a N N Z* Z*', 'A', 11 + length, $pid, 'a', $_
		  for $first .. $first + 9999;
		my $got = '';
		while (length $got < length $expected)
		{
			vec(my $readable = '', fileno $socket, 1) = 1;
			select($readable, undef, undef, Fastnotify::Client::default_timeout()) or return $first;
			sysread($socket, $got, length($expected) - length($got), length $got) or return $first;
		}
		return $first if $got ne $expected;
	}
	return 'all';
}

my $listener = listener_on($node, 'a');
my $other = listener_on($node, 'b');

sub others_flow_ok ($when)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	send_series($observer, 'b', 100);
	return series_ok($other, 100, "another channel flows $when");
}

my $sender = arm(connect_to($node), pause => 'file-write');
$sender->start(huge_sql('fastnotify_notify', 'a', $COUNT));
others_flow_ok('while it is staged');
wait_paused($node, $sender);
others_flow_ok('while it is written');
resume($node, $sender)->finish_query;

is(read_in_bulk($listener, $sender, 1, $COUNT / 2), 'all', 'the first half arrives in order');
others_flow_ok('while it is drained');
is(read_in_bulk($listener, $sender, $COUNT / 2 + 1, $COUNT), 'all', 'and so does the second');
is(scalar(() = $listener->drain), 0, 'and no more');

# In a database without the extension, only core sees them.
my $core = connect_to($node, database => 'template1');
$core->query('BEGIN;' . huge_sql('pg_notify', 'a', $COUNT));
cmp_ok(peak_memory($sender), '<=', peak_memory($core),
	"the sender needs no more memory than core's");
cmp_ok(peak_memory($listener), '<', peak_memory($other) + 16 * 1024, 'the listener needs little');
note 'peak kB: ', peak_memory($sender), ' against ', peak_memory($core);

# Quadratic work would take a hundred times as long for ten times as many.
my ($sender_seconds, $listener_seconds) = map { cpu_seconds($_) } $sender, $listener;
my $tenth = connect_to($node);
$tenth->query(huge_sql('fastnotify_notify', 'a', $COUNT / 10));
is(read_in_bulk($listener, $tenth, 1, $COUNT / 10), 'all', 'a tenth as many arrive');
cmp_ok($sender_seconds, '<', 40 * cpu_seconds($tenth), 'sending takes linear processor time');
cmp_ok(
	$listener_seconds, '<',
	40 * (cpu_seconds($listener) - $listener_seconds),
	'... as does delivery');
baseline_ok($node, 'drained', $listener, $other, $core);

done_testing;
