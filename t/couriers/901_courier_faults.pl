# A courier or its listener fails at each step of a loan.  Nothing is lost, doubled, torn
# or sent to the wrong connection.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Couriers;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => "autovacuum = off\nrestart_after_crash = on");
my $admin = connect_to($node);

my @CARRYING = qw(courier-claimed courier-peeked courier-written);

# Sets the faults, such as (pause => 'step'), of the couriers that start from now on.
sub set_faults (%steps)
{
	my @actions = qw(pause error terminate);
	$node->append_conf('postgresql.conf',
		join '', map { "fastnotify_faults.${_}_at = '" . ($steps{$_} // '') . "'\n" } @actions);
	$node->reload;
	my $sql = 'SELECT ' . join ',', map { "current_setting('fastnotify_faults.${_}_at')" } @actions;
	my $expected = join '|', map { $steps{$_} // '' } @actions;
	return wait_until('the faults are set', sub { connect_to($node)->query($sql) eq $expected });
}

sub end_couriers ()
{
	for my $courier (couriers($admin))
	{
		terminate($admin, $courier);
		wait_for_exit($courier);
	}
	return;
}

# Returns a courier that will pause at a step, and there fail in the given way, if any; and
# so many listeners that have lent to it.
sub prepare ($step, $count, $fault = undef)
{
	end_couriers();
	set_faults(pause => $step, $fault ? ($fault => $step) : ());
	my @listeners = map { lent_listener($node, $admin, 'a') } 1 .. $count;
	return (courier_of($admin, $listeners[0]), @listeners);
}

# Waits for the pause, and keeps later couriers free of faults.
sub paused ($courier)
{
	wait_paused($node, $courier);
	set_faults();
	return $courier;
}

# Sends more than a socket takes.  It may fill up between two writes instead of during one, so
# callers vary how many notifications go ahead.
sub fill_socket ($ahead)
{
	send_series($admin, 'a', $ahead, width => 7001, batch => $ahead);
	wait_for_query($admin, 'SELECT sum(pending) FROM pg_stat_fastnotify_listeners', 0);
	send_series($admin, 'a', 400 - $ahead, from => $ahead + 1, width => 7001, batch => 400);
	return;
}

# Returns a courier, and its listener paused before the rest of a message that the socket took in part.
sub stop_in_mid_message ()
{
	end_couriers();
	set_faults();

	for my $ahead (1 .. 9)
	{
		my $listener = connect_to($node);
		arm($listener, pause => 'loan-rest')->query('LISTEN a');
		my $courier = wait_lent($admin, $listener);
		fill_socket($ahead);

		my $stopped = wait_until(
			'the socket is full',
			sub {
				return 'in a message' if -e $node->data_dir . '/paused.' . $listener->pid;
				$admin->query('SELECT max(stall_reason) FROM pg_stat_fastnotify_listeners');
			});
		return ($courier, $listener) if $stopped eq 'in a message';
		close $listener->handle;
		wait_for_exit($listener);
	}
	die "no write ended in the middle of a message\n";
}

# Reads to the end of the connection, and returns what came, and how the messages were numbered.
sub last_words ($listener, @early)
{
	my $result = $listener->finish;
	my @numbers = map { $_->{payload} =~ /^(\d+)\.*$/ ? $1 : 'torn' } @early,
	  $listener->take_notifications;
	my $order = "@numbers" eq join(' ', 1 .. @numbers) ? 'in order' : "@numbers";
	my $last = $result->{notices}[0] // $result->{error};
	return ("$order, $last->{sqlstate}", scalar @numbers);
}

for my $step (@CARRYING)
{
	for my $fault (qw(error terminate))
	{
		my ($courier, @listeners) = prepare($step, 3, $fault);
		send_series($admin, 'a', 5, batch => 5);
		paused($courier);
		send_series($admin, 'a', 5, from => 6);
		wait_for_exit(resume($node, $courier));
		series_ok($_, 10, "a courier meets $fault at $step") for @listeners;
		baseline_ok($node, "$fault at $step", @listeners);
	}

	my ($courier, $listener) = prepare($step, 1);
	send_series($admin, 'a', 5, batch => 5);
	paused($courier);
	$listener->start('SELECT 1');
	wait_for_event($admin, $listener, 'Extension');
	send_series($admin, 'a', 5, from => 6);
	resume($node, $courier);
	like($listener->finish->{types}, qr/^A{5,}TDCA*Z$/, "a command at $step waits for the write");
	series_ok($listener, 10, 'and all arrives');
	baseline_ok($node, "a command at $step", $listener);

	($courier, $listener) = prepare($step, 1);
	send_series($admin, 'a', 5, batch => 5);
	paused($courier);
	terminate($admin, $listener);
	wait_for_event($admin, $listener, 'Extension');
	resume($node, $courier);
	is_deeply([ last_words($listener) ], [ 'in order, 57P01', 5 ], "so does a FATAL at $step");
	baseline_ok($node, "a FATAL at $step", $listener);

	($courier, $listener) = prepare($step, 1);
	send_series($admin, 'a', 5, batch => 5);
	paused($courier);
	close $listener->handle;
	resume($node, $courier);
	baseline_ok($node, "a hang-up at $step", $listener);
	ok(kill(0, $courier->pid), 'which the courier survives');
}

for my $step (qw(courier-started courier-received))
{
	for my $fault (qw(error terminate))
	{
		end_couriers();
		set_faults(pause => $step, $fault => $step);
		my $listener = listener_on($node, 'a');
		my $courier =
		  paused(wait_until('a courier runs', sub { $listener->cancel; (couriers($admin))[0] }));
		send_series($admin, 'a', 5);
		wait_for_exit(resume($node, $courier));
		series_ok($listener, 5, "a courier meets $fault at $step");
		ok(wait_lent($admin, $listener), 'and another takes its place');
		baseline_ok($node, "$fault at $step", $listener);
	}
}

for my $step (qw(loan-offered loan-prepared))
{
	my $bystander = lent_listener($node, $admin, 'other');
	my $listener = arm(connect_to($node), pause => $step);
	$listener->query('LISTEN a');
	wait_paused($node, $listener);
	end_couriers();
	wait_for_idle($admin, resume($node, $listener));
	send_series($admin, 'a', 1);
	series_ok($listener, 1, "the courier leaves while a listener is at $step");
	baseline_ok($node, $step, $listener, $bystander);
}

subtest 'a command after half a transaction' => sub {
	my ($courier, $listener) = prepare('courier-written', 1);
	send_series($admin, 'a', 100, batch => 100);
	wait_paused($node, $courier);
	$listener->start('BEGIN');
	wait_for_event($admin, $listener, 'Extension');
	resume($node, paused($courier));
	is($listener->finish->{types}, 'A' x 100 . 'CZ', 'waits for the other half');
	baseline_ok($node, 'then', $listener);
};

subtest 'a command overtakes the courier' => sub {
	for my $command ('UNLISTEN *', 'BEGIN')
	{
		my $listener = connect_to($node);
		$listener->query('LISTEN a');
		my $courier = wait_lent($admin, $listener);
		wait_asleep($courier);
		freeze($courier);
		$admin->query(notify('a'));
		like($listener->run($command)->{types},
			qr/^ACZ$/, "what was committed goes ahead of $command");
		thaw($courier);
		baseline_ok($node, 'then', $listener);
	}
};

subtest 'an eviction in the middle of a transaction' => sub {
	$admin->query('CREATE DATABASE doomed');
	my $owner = connect_to($node, database => 'doomed');
	$owner->query('CREATE EXTENSION fastnotify');
	end_couriers();
	set_faults(pause => 'courier-written');
	my $listener = connect_to($node, database => 'doomed');
	$listener->query("SELECT fastnotify_listen('a')");
	my $courier = wait_lent($admin, $listener);
	send_series($owner, 'a', 100, batch => 100);
	wait_paused($node, $courier);
	freeze($listener);
	$owner->query('DROP EXTENSION fastnotify');
	resume($node, paused($courier));
	wait_for_event($admin, $courier, 'Extension');
	thaw($listener);
	is((last_words($listener))[0], 'in order, 55000', 'ends the listener with its reason');
	baseline_ok($node, 'then', $listener, $owner);
};

subtest 'relayed wakeups' => sub {
	for my $fate (qw(continues leaves))
	{
		my ($courier, $bystander) = prepare('', 1);
		my ($late, @listeners) =
		  map { connect_to($node, parameters => { client_encoding => 'LATIN1' }) } 0 .. 5;
		$_->query('LISTEN b') for $late, @listeners;
		freeze($late);

		# The second send finds that one listener is behind.
		for my $payload (1, 2)
		{
			$admin->query(notify(b => $payload));
			$_->wait_notifications(1) && wait_for_idle($admin, $_) for @listeners;
		}
		wait_asleep($_) for $courier, @listeners;
		freeze($courier);
		$admin->query(notify(b => 3));
		ok(
			wait_for_query(
				$admin, 'SELECT count(*) FROM fastnotify_stat_listeners() WHERE pending = 1', 3),
			'a sender that is ahead wakes only two of five');

		terminate($admin, $courier) if $fate eq 'leaves';
		thaw($_) for $courier, $late;
		is(
			join(' ', map { texts($_->wait_notifications(1)) } @listeners),
			join(' ', ('b:3') x 5),
			"the rest are woken when the courier $fate");
		baseline_ok($node, 'then', $bystander, $late, @listeners);
	}
};

subtest 'a short write' => sub {
	my ($courier, $listener) = stop_in_mid_message();
	terminate($admin, $courier);
	wait_for_exit($courier);
	series_ok(resume($node, $listener), 400, 'is completed without the courier', width => 7001);
	baseline_ok($node, 'then', $listener);

	(undef, $listener) = stop_in_mid_message();
	$listener->start('SELECT 1');
	like(resume($node, $listener)->finish->{types}, qr/^A+TDCA*Z$/, 'and ahead of an answer');
	series_ok($listener, 400, 'with all the rest', width => 7001);
	baseline_ok($node, 'then', $listener);

	(undef, $listener) = stop_in_mid_message();
	$listener->poll_notifications;
	my $torn = length $listener->{input};
	terminate($admin, $listener);
	is($listener->finish->{types} . length $listener->{input},
		$torn, 'no FATAL goes into its middle');
	baseline_ok($node, 'then', $listener);
};

subtest 'a FATAL after a short write' => sub {
	my ($listener, @early);
	for my $ahead (1 .. 9)
	{
		$listener = lent_listener($node, $admin, 'a');
		wait_asleep($listener);
		freeze($listener);
		fill_socket($ahead);
		wait_until('the courier has handed it back', sub { !courier_of($admin, $listener) });
		@early = $listener->poll_notifications;
		terminate($admin, $listener);
		thaw($listener);
		last if length $listener->{input};
		wait_for_exit($listener);
	}
	ok(length $listener->{input}, 'the client has part of a message');
	is((last_words($listener, @early))[0], 'in order, 57P01', 'and gets the rest first');
	baseline_ok($node, 'then', $listener);
};

# With so few connections, each new one gets the backend number of one that has left.
subtest 'a backend number changes hands' => sub {
	$node->append_conf('postgresql.conf',
		"max_connections = 4\nsuperuser_reserved_connections = 0");
	$node->restart;
	$admin = connect_to($node);
	my $bystander = lent_listener($node, $admin, 'other');
	my $courier = courier_of($admin, $bystander);
	my $held = lent_listener($node, $admin, 'a');
	wait_asleep($courier);
	freeze($courier);
	my $queued = lent_listener($node, $admin, 'a');

	for my $listener ($held, $queued)
	{
		terminate($admin, $listener);
		is($listener->finish->{error}{sqlstate}, '57P01', 'a connection ends without the courier');
		wait_for_exit($listener);
	}

	my @successors = map { listener_on($node, 'a') } 1, 2;
	wait_until('it has lent', sub { courier_of($admin, $_) }) for @successors;
	send_series($admin, 'a', 3);
	thaw($courier);
	series_ok($_, 3, 'its successor gets its own notifications') for @successors;
	is(by_courier($admin), 6, 'by courier');
	$node->append_conf('postgresql.conf', 'max_connections = 20');
	$node->restart;
	$admin = connect_to($node);
};

subtest 'a crash' => sub {
	my $quiet = lent_listener($node, $admin, 'other');
	my ($courier, $torn) = stop_in_mid_message();
	my $lent = lent_listener($node, $admin, 'other');
	$torn->poll_notifications;
	my $partial = length $torn->{input};
	wait_asleep($courier);
	freeze($courier);
	my $queued = lent_listener($node, $admin, 'other');

	kill KILL => $courier->pid;
	is((last_words($_))[0], 'in order, 57P02', 'is announced, and ends the connection')
	  for $quiet, $lent, $queued;
	is($torn->finish->{types} . length $torn->{input},
		$partial, 'but not in the middle of a message');

	$admin = wait_until(
		'the server is back',
		sub {
			eval { connect_to($node) }
		});
	my $listener = lent_listener($node, $admin, 'a');
	send_series($admin, 'a', 1);
	series_ok($listener, 1, 'afterwards there is a courier again');
	baseline_ok($node, 'then', $listener);

	($courier, $listener) = prepare('courier-peeked', 1);
	send_series($admin, 'a', 1);
	wait_paused($node, $courier);
	freeze($courier);
	kill QUIT => $listener->pid;
	wait_for_exit($listener);
	kill KILL => $courier->pid;
	is((last_words($listener))[0], 'in order, 08006', 'nor while the courier may be writing');
};

done_testing();
