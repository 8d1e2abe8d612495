# Couriers come and go with the listeners, write for those that they can, and leave
# the rest to the listeners themselves.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Couriers;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', tcp => 1, conf => 'autovacuum = off');
my $admin = connect_to($node);

sub sockets_of ($courier)
{
	return
	  scalar grep { (readlink($_) // '') =~ /^socket:/ } glob '/proc/' . $courier->pid . '/fd/*';
}

# Sends one notification, and tests who delivers it.
sub delivered_by ($who, $listener, $name, $sql = notify(a => 'x'), $expected = 'a:x')
{
	my $before = by_courier($admin);
	$admin->query($sql);
	my $heard = texts($listener->wait_notifications(1)) eq $expected ? 'heard' : 'garbled';
	return is("$heard by " . (by_courier($admin) > $before ? 'courier' : 'listener'),
		"heard by $who", $name);
}

sub leave (@clients)
{
	$_->disconnect for @clients;
	wait_for_exit($_) for @clients;
	return;
}

$admin->query(notify('a'));
is(scalar couriers($admin), 0, 'there is no courier while nobody listens');

subtest 'a fan-out' => sub {
	my $first = listener_on($node, 'a');
	my $courier = wait_until('the socket is lent', sub { courier_of($admin, $first) });
	my @listeners = ($first, connect_to($node, tcp => 1), connect_to($node));
	$listeners[1]->query('LISTEN a');
	$listeners[2]->query("SELECT fastnotify_listen_prefix('a')");
	wait_lent($admin, $_) && wait_asleep($_) for @listeners;
	my @woken = map { times_woken($_) } @listeners;

	$admin->query("NOTIFY a, '$_'") for 1 .. 3;
	for my $listener (@listeners)
	{
		is_deeply([ $listener->wait_notifications(3) ],
			[ map { { pid => $admin->pid, channel => 'a', payload => $_ } } 1 .. 3 ], 'arrives');
	}
	is_deeply([ map { times_woken($_) } @listeners ], \@woken, 'and wakes no listener');
	is(by_courier($admin), 9, 'it is counted as carried');
	is(statistic($admin, 'delivered, (SELECT sum(deliveries) FROM pg_stat_fastnotify_latency)'),
		'9|9', 'and as delivered');
	is(
		$admin->query(
			'SELECT DISTINCT delivered, pending, last_delivery IS NOT NULL, courier_pid
			FROM pg_stat_fastnotify_listeners'),
		'3|0|t|' . $courier->pid,
		'also for each listener');

	$admin->query('CREATE ROLE outsider LOGIN');
	is(
		connect_to($node, user => 'outsider')
		  ->query('SELECT count(*), count(courier_pid) FROM pg_stat_fastnotify_listeners'),
		'3|0',
		'other roles do not see the loans');

	my $sockets = sockets_of($courier);
	leave(@listeners[ 1, 2 ]);
	ok(wait_until('they are closed', sub { sockets_of($courier) == $sockets - 2 }),
		'the courier closes the sockets of those that leave');

	$first->query('UNLISTEN *');
	wait_asleep($courier);
	my $before = times_woken($courier);
	$first->query($_) for ('LISTEN a', 'UNLISTEN a') x 200;
	cmp_ok(times_woken($courier) - $before, '<', 50, 'listening for each request seldom wakes it');
	ok(wait_for_exit($courier), 'and leaves when nobody listens');
	is(join('', glob $node->data_dir . '/pg_stat_tmp/fastnotify*'), '', 'with its socket file');

	$first->query('LISTEN a');
	wait_lent($admin, $first);
	delivered_by(courier => $first, 'the next listen brings another');
	leave($first);
};

subtest 'what a courier leaves to the listener' => sub {
	my $listener = lent_listener($node, $admin, 'a');
	my $send = sub ($size) { (notify(a => 'x' x $size), 'a:' . 'x' x $size) };
	delivered_by(courier => $listener, 'not the largest payload of NOTIFY', $send->(7999));
	delivered_by(listener => $listener, 'a larger one', $send->(9000));
	delivered_by(listener => $listener, 'and the next, which might have been as large');
	wait_lent($admin, $listener);
	delivered_by(
		listener => $listener,
		'one that also went through core',
		"SET LOCAL fastnotify.accelerate = off; NOTIFY a, 'x'");

	$admin->query(notify('a'));
	$listener->wait_notifications(1);
	wait_lent($admin, $listener);
	$admin->query(join ';', map { notify(a => $_) } 1, 2 x 9000, 3);
	is(join('', map { substr $_->{payload}, 0, 1 } $listener->wait_notifications(3)),
		'123', 'a mixed transaction stays in order');

	wait_lent($admin, $listener);
	$listener->query("SET client_encoding = 'LATIN1'");
	wait_for_idle($admin, $listener);
	delivered_by(listener => $listener, 'another encoding', notify(a => "\xc3\xa4"), "a:\xe4");
	$listener->query("RESET client_encoding; SELECT fastnotify_listen('jobs', 'workers')");
	wait_for_idle($admin, $listener);
	delivered_by(listener => $listener, 'a member of a worker group', notify('jobs'), 'jobs:');
	leave($listener);
};

subtest 'the views' => sub {
	my $listener = lent_listener($node, $admin, 'a');
	my $sender = connect_to($node);
	my $sql = 'SELECT delivered, pending FROM fastnotify_stat_listeners()';
	my @behind;
	for my $sent (1 .. 2000)
	{
		$sender->start(notify('a'));
		$listener->wait_notifications(1);
		push @behind, $sent if $admin->query($sql) ne "$sent|0";
		$sender->finish;
	}
	is("@behind", '', 'include what the client has just received');
	leave($listener, $sender);
};

subtest 'a transaction block' => sub {
	my $listener = lent_listener($node, $admin, 'a');
	$listener->query('BEGIN');
	$admin->query(notify('a'));
	is($listener->run('SELECT 1')->{types}, 'TDCZ', 'is not interrupted');
	is($listener->run('COMMIT')->{types}, 'CAZ', 'and the notification follows it');
	leave($listener);
};

subtest 'a channel that was given up' => sub {
	my $listener = lent_listener($node, $admin, 'a', 'b');

	# Beside a prefix, what was sent on it stays in the inbox.
	$listener->query("SELECT fastnotify_listen_prefix('other')");
	$node->append_conf('postgresql.conf', holding_conf());
	reconfigure($node, couriers => 1);
	my $held = hold_commit($node, notify(b => 'late') . ';' . notify(a => 'wanted'));
	$listener->query("SELECT fastnotify_unlisten('b')");
	wait_lent($admin, $listener);
	release_commit($held);
	is(texts($listener->wait_notifications(1), $listener->drain),
		'a:wanted', 'is not heard from a sender that was committing');
	leave($listener, $held);
};

subtest 'a client that does not read' => sub {
	for my $tcp (0, 1)
	{
		my $slow = connect_to($node, tcp => $tcp);
		$slow->query('LISTEN a');
		wait_lent($admin, $slow);
		my $quick = lent_listener($node, $admin, 'a');
		my $sent = 0;
		until (
			$admin->query('SELECT stall_reason FROM pg_stat_fastnotify_listeners') =~ /not reading/)
		{
			send_series($admin, 'a', 70, from => $sent + 1, width => 7001, batch => 7);
			$quick->wait_notifications(70);
			$sent += 70;
		}
		wait_lent($admin, $quick);
		delivered_by(courier => $quick, 'delays no other');
		next_series_ok($slow, $sent, 'and gets everything whole', width => 7001);
		is(texts($slow->wait_notifications(1), $slow->drain), 'a:x', 'once');
		leave($slow, $quick);
	}
};

subtest 'the setting' => sub {
	my @listeners = map { lent_listener($node, $admin, 'a') } 1 .. 4;
	my ($courier) = couriers($admin);
	reconfigure($node, couriers => 0);
	wait_for_exit($courier);
	delivered_by(listener => $listeners[0], '0 ends the courier');
	$_->wait_notifications(1) for @listeners[ 1 .. 3 ];
	is(scalar couriers($admin), 0, 'and idle listeners start no other');

	reconfigure($node, couriers => 2);
	my %pids;
	while (keys %pids < 2 && @listeners < 20)
	{
		push @listeners, listener_on($node, 'a');
		$pids{ wait_lent($admin, $_)->pid } = 1 for @listeners;
	}
	is(scalar keys %pids, 2, 'two share the listeners');
	my $before = by_courier($admin);
	$admin->query(notify('a'));
	$_->wait_notifications(1) for @listeners;
	is(by_courier($admin) - $before, scalar @listeners, 'and serve them all');
	leave(@listeners);
	reconfigure($node, couriers => 1);
};

subtest 'few descriptors' => sub {
	$node->restart;
	$admin = connect_to($node);
	my $first = lent_listener($node, $admin, 'a');
	my $limit = limit_for(courier_of($admin, $first), 2);
	restart_with_descriptors($node, $limit, 1000);
	$admin = connect_to($node);
	my @listeners = map { lent_listener($node, $admin, 'a') } 1 .. 5;
	$admin->query(notify('a'));
	$_->wait_notifications(1) for @listeners;
	is(by_courier($admin), 5, 'a courier raises its soft limit');

	restart_with_descriptors($node, $limit, $limit);
	$admin = connect_to($node);
	@listeners = map { lent_listener($node, $admin, 'a') } 1 .. 3;
	my $extra = listener_on($node, 'extra');
	wait_for_idle($admin, $extra);
	delivered_by(listener => $extra, 'at the hard one, the rest', notify('extra'), 'extra:');
	delivered_by(courier => $listeners[0], 'while it goes on');
	leave($listeners[0]);
	wait_lent($admin, $extra);
	delivered_by(courier => $extra, 'until one leaves', notify('extra'), 'extra:');
};

subtest 'no place for its socket' => sub {
	$node->restart;
	$admin = connect_to($node);
	my $path = $node->data_dir . '/pg_stat_tmp/fastnotify_courier.0';
	mkdir $path or die "$path: $!\n";
	my $listener = listener_on($node, 'a');
	ok($node->wait_for_log(qr/could not create socket .* for a fastnotify courier/), 'is logged');
	delivered_by(listener => $listener, 'and the listener serves itself');
	rmdir $path;
};

subtest 'no worker slot' => sub {
	$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
	$node->restart;
	$admin = connect_to($node);
	my $listener = connect_to($node);
	$listener->query('SET client_min_messages = log; LISTEN a');
	ok($node->wait_for_log(qr/could not start a fastnotify courier/), 'is logged');
	delivered_by(listener => $listener, 'and the listener serves itself');
};

done_testing();
