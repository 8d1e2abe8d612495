package Fastnotify::Observe;

# Ways to stop a commit halfway, and to watch a backend from outside, that need
# nothing but a stock server and Linux's /proc.

use v5.36;

use Exporter qw(import);
use PostgreSQL::Test::Utils qw(slurp_file);
use Time::HiRes qw(sleep);

use Fastnotify::Test;

our @EXPORT = qw(
  holding_conf hold_commit release_commit is_blocked
  notify wait_asleep wait_at_rest times_woken cpu_seconds
);

# Settings under which hold_commit() works.
sub holding_conf ()
{
	return "synchronous_standby_names = 'absent'\nsynchronous_commit = local\n";
}

# Runs SQL in a transaction on a new connection, and returns that connection
# while its commit waits for a standby that never comes.  The transaction is
# then past pre-commit, holds its locks, and is not yet visible.
sub hold_commit ($node, $sql)
{
	my $client = connect_to($node);
	$client->start("SET LOCAL synchronous_commit = on; $sql;"
		  . "SELECT pg_logical_emit_message(true, 'write some WAL', '')");
	wait_for_event($node, $client, 'SyncRep');
	return $client;
}

# Lets that commit complete.
sub release_commit ($client)
{
	$client->cancel;
	$client->finish_query;
	return;
}

# After start(), tells whether the backend comes to wait for another, rather than for its client.
sub is_blocked ($observer, $client)
{
	my $sql = 'SELECT wait_event_type FROM pg_stat_activity WHERE pid = ' . $client->pid;
	my $type = wait_until(
		'the backend waits',
		sub {
			wait_asleep($client);
			return $observer->query($sql) =~ /^(Client|Lock|Extension)$/ && $1;
		});
	return $type ne 'Client';
}

# The statement that sends one notification.
sub notify ($channel, $payload = '')
{
	return "SELECT fastnotify_notify('$channel', '$payload')";
}

# Waits until a backend has dealt with whatever woke it, replied or not.
sub wait_asleep ($client)
{
	return wait_until('the backend sleeps', sub { _proc($client, 'status') =~ /^State:\s+S/m });
}

# Waits until none of the processes has run at all for so many seconds.  A late signal from
# something earlier only starts the count again, but a process that spins, or that has a timer
# with a shorter period, never gets there.
sub wait_at_rest ($seconds, @processes)
{
	my $usage = sub {
		join ' ', map { (times_woken($_), cpu_seconds($_)) } @processes;
	};
	return wait_until(
		"nothing has run for $seconds s",
		sub {
			wait_asleep($_) for @processes;
			my $before = $usage->();
			sleep $seconds;
			return $usage->() eq $before;
		});
}

sub times_woken ($client)
{
	my ($count) = _proc($client, 'status') =~ /^voluntary_ctxt_switches:\s+(\d+)/m;
	return $count;
}

sub cpu_seconds ($client)
{
	my ($nanoseconds) = split ' ', _proc($client, 'schedstat');
	return $nanoseconds / 1e9;
}

sub _proc ($client, $file) { return slurp_file('/proc/' . $client->pid . "/$file"); }

1;
