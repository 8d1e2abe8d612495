# A courier touches no file, and counts the descriptors that it has inherited.

use v5.36;

use Fcntl qw(F_SETFD);
use IO::File;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Couriers;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => <<~'CONF');
	autovacuum = off
	fastnotify.queue_memory = 1MB
	CONF
my $admin = connect_to($node);

sub reads_of ($process)
{
	return slurp_file('/proc/' . $process->pid . '/io') =~ /^rchar: (\d+)/m ? $1 : die "no count\n";
}

sub restart ($conf)
{
	$node->append_conf('postgresql.conf', $conf);
	$node->restart;
	$admin = connect_to($node);
	return;
}

subtest 'backlog on disk' => sub {
	my $listener = lent_listener($node, $admin, 'a');
	my $courier = courier_of($admin, $listener);
	wait_asleep($courier);
	freeze($courier);
	my $before = reads_of($courier);
	send_series($admin, 'a', 1000, batch => 1000);
	ok(scalar spill_files($node), 'there is some');
	thaw($courier);
	series_ok($listener, 1000, 'it arrives');

	# The latch is read from a descriptor too, 128 bytes at a time.
	cmp_ok(reads_of($courier) - $before, '<', 2000, 'and the courier has read none of it');
	baseline_ok($node, 'then', $listener);
};

subtest 'backlog that goes to disk during a round' => sub {
	restart("fastnotify_faults.pause_at = 'courier-peeked'");
	my $listener = lent_listener($node, $admin, 'a');
	my $courier = courier_of($admin, $listener);
	send_series($admin, 'a', 20, batch => 20);
	wait_paused($node, $courier);

	# Fill the memory until all of it has been moved, and then drop the rest.
	my @stuck = map { stuck_listener($node, "b$_") } 0 .. 19;
	send_series($admin, "'b' || n % 20", 3000, batch => 10);
	$_->disconnect for @stuck;
	wait_for_exit($_) for @stuck;
	is(statistic($admin, 'memory_bytes, disk_bytes > 0'), '0|t', 'is all that the files hold');

	reconfigure_faults('janitor-started');
	resume($node, $courier);
	next_series_ok($listener, 20, 'it arrives');
	my $flag = wait_until('a janitor starts', sub { (glob $node->data_dir . '/paused.*')[0] });
	ok(scalar spill_files($node), 'the courier leaves the files to a janitor');
	unlink $flag;
	ok(wait_until('they are gone', sub { !spill_files($node) }), 'which removes them');
	baseline_ok($node, 'then', $listener);
};

sub reconfigure_faults ($step)
{
	$node->append_conf('postgresql.conf', "fastnotify_faults.pause_at = '$step'");
	$node->reload;
	return wait_for_query($node, 'SHOW fastnotify_faults.pause_at', $step);
}

# Gives the courier a limit that leaves room for a few sockets, and offers it more than it could open.
sub survives_many_listeners ()
{
	my $first = lent_listener($node, $admin, 'a');
	my $limit = limit_for(courier_of($admin, $first), 4);
	cmp_ok($limit, '>', 140, 'the courier inherits many');
	restart_with_descriptors($node, $limit, $limit);
	$admin = connect_to($node);

	my @listeners = (lent_listener($node, $admin, 'a'));
	my $courier = courier_of($admin, $listeners[0]);
	push @listeners, listener_on($node, 'a') for 1 .. 40;
	wait_for_idle($admin, $_) for @listeners;
	wait_asleep($courier);

	# It needs a descriptor to read the settings.
	reconfigure($node, couriers => 1);
	$admin->query(notify('a'));
	$_->wait_notifications(1) for @listeners;
	is(by_courier($admin), 5, 'it takes as many sockets as leave it its spare descriptors');
	is(join(' ', map { $_->pid } couriers($admin)), $courier->pid, 'and stays');
	return;
}

subtest "the descriptors of the server's parent" => sub {
	my @inherited = map { IO::File->new('/dev/null') } 1 .. 100;
	fcntl $_, F_SETFD, 0 for @inherited;
	restart("fastnotify_faults.pause_at = ''");
	survives_many_listeners();
	close $_ for @inherited;
};

subtest 'the descriptors of io_uring' => sub {
	plan skip_all => 'the server is built without it'
	  unless $admin->query("SELECT 1 FROM pg_settings WHERE 'io_uring' = ANY (enumvals)");
	$node->stop;
	$node->append_conf('postgresql.conf', 'io_method = io_uring');
	plan skip_all => 'the system refuses it' unless $node->start(fail_ok => 1);
	$admin = connect_to($node);
	survives_many_listeners();
};

done_testing();
