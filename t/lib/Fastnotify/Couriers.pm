package Fastnotify::Couriers;

# Finds couriers, and waits for listeners to lend their sockets.  A courier is an
# object with a pid(), so that it can be paused, frozen and awaited like a client.

use v5.36;

use Exporter qw(import);
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);

use Fastnotify::Observe;
use Fastnotify::Test;

our @EXPORT = qw(
  couriers courier_of wait_lent lent_listener by_courier terminate
  limit_for restart_with_descriptors
);

sub pid ($self) { return $$self; }

sub _courier ($pid) { return bless \$pid, __PACKAGE__; }

# The couriers that are running.
sub couriers ($admin)
{
	my $sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'fastnotify courier'";
	return map { _courier($_->[0]) } @{ $admin->rows($sql) };
}

# The courier to which a listener has lent its socket, if any.
sub courier_of ($admin, $listener)
{
	my $pid = $admin->query(
		'SELECT courier_pid FROM pg_stat_fastnotify_listeners WHERE pid = ' . $listener->pid);
	return $pid ? _courier($pid) : undef;
}

# Waits until a listener has lent its socket, and returns the courier.  A listener
# tries only when it goes to sleep, so this wakes it with a cancel, which it ignores.
sub wait_lent ($admin, $listener)
{
	my $tries = 0;
	return wait_until(
		'backend ' . $listener->pid . ' has lent its socket',
		sub {
			$listener->cancel if ++$tries > 4;
			courier_of($admin, $listener);
		});
}

# Like listener_on(), once it has lent its socket.
sub lent_listener ($node, $admin, @channels)
{
	my $listener = listener_on($node, @channels);
	wait_lent($admin, $listener);
	return $listener;
}

# How many notifications couriers have delivered.
sub by_courier ($admin)
{
	return $admin->query('SELECT delivered_by_courier FROM pg_stat_fastnotify');
}

# Sends SIGTERM to a courier or to a client's backend, without waiting.
sub terminate ($admin, $process)
{
	return $admin->query('SELECT pg_terminate_backend(' . $process->pid . ')');
}

# The limit of descriptors at which a courier like this one can take so many more sockets, beside
# the 32 that it keeps free.
sub limit_for ($courier, $sockets)
{
	wait_asleep($courier);
	my $limit = 0;
	for (my $free = 0; $free < $sockets + 32; $limit++)
	{
		$free++ unless -l '/proc/' . $courier->pid . "/fd/$limit";
	}
	return $limit;
}

# Restarts the server, and limits the descriptors of the processes that it starts from now on.
sub restart_with_descriptors ($node, $soft, $hard)
{
	$node->restart;
	my ($postmaster) = slurp_file($node->data_dir . '/postmaster.pid') =~ /(\d+)/;
	system_or_bail('prlimit', "--pid=$postmaster", "--nofile=$soft:$hard");
	return;
}

1;
