package Fastnotify::Faults;

# Drives t/modules/fastnotify_faults:
#
#	my $node = faulty_node('main');
#	arm($sender, pause => 'send-appended')->start("SELECT fastnotify_notify('a')");
#	wait_paused($node, $sender);
#	...
#	resume($node, $sender)->finish_query;
#
# The steps are the arguments of test_step() in src/.

use v5.36;

use Carp qw(croak);
use Exporter qw(import);
use PostgreSQL::Test::Utils qw(slurp_file);

use Fastnotify::Test;

our @EXPORT = qw(faulty_node arm is_paused wait_paused resume freeze thaw);

# A backend left stopped by a test that dies would hold up the server's shutdown.
my %frozen;
END { kill CONT => keys %frozen; }

# Like new_node(), with the library loaded.
sub faulty_node ($name = 'main', %options)
{
	return new_node($name, preload => 'fastnotify_faults, fastnotify', %options);
}

# The backend will "pause", raise an "error" or "terminate" when it next reaches the step.
sub arm ($client, $action, $step)
{
	$client->query("SET fastnotify_faults.${action}_at = '$step'");
	return $client;
}

sub is_paused ($node, $client) { return -e _flag($node, $client); }

sub wait_paused ($node, $client)
{
	return wait_until('backend ' . $client->pid . ' has paused', sub { is_paused($node, $client) });
}

sub resume ($node, $client)
{
	unlink _flag($node, $client) or croak "the backend has not paused: $!";
	return $client;
}

# Stops a backend with SIGSTOP.  This needs no library.
sub freeze ($client)
{
	my $pid = $client->pid;
	$frozen{$pid} = kill STOP => $pid;
	return wait_until("backend $pid has stopped",
		sub { slurp_file("/proc/$pid/status") =~ /^State:\s+T/m });
}

sub thaw ($client)
{
	kill CONT => $client->pid;
	delete $frozen{ $client->pid };
	return;
}

sub _flag ($node, $client) { return $node->data_dir . '/paused.' . $client->pid; }

1;
