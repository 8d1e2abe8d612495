# An idle listener stays an ordinary idle connection, whether it has lent its socket or not.

use v5.36;

use List::Util qw(pairs);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Couriers;
use Fastnotify::Observe;
use Fastnotify::Test;

my ($node, $admin, $lends);

# A listener that has been pushed to, and sleeps again.
sub idle_listener (@statements)
{
	my $listener = listener_on($node, 'a');
	$listener->query($_) for @statements;
	wait_for_idle($admin, $listener);
	$admin->query(notify('a'));
	$listener->wait_notifications(1);
	wait_lent($admin, $listener) if $lends;
	wait_for_idle($admin, $listener);
	return $listener;
}

sub still_works ($listener, $name)
{
	wait_asleep($listener);
	$admin->query(notify(a => 'again'));
	return is(texts($listener->wait_notifications(1)) . ' ' . $listener->run('SELECT 1')->{types},
		'a:again TDCZ', $name);
}

sub ends_with ($listener, $sqlstate, $name)
{
	my $result = $listener->finish;
	my $error = $result->{error};
	return is("$error->{severity} $error->{sqlstate} " . ($result->{status} // 'closed'),
		"FATAL $sqlstate closed", $name);
}

# An orphan may stay a zombie for a while.
sub is_running ($pid)
{
	return (eval { slurp_file("/proc/$pid/status") } // '') =~ /^State:\s+[^Z]/m;
}

my @checks;

push @checks, 'pg_stat_activity' => sub {
	my $listener = idle_listener('SELECT 42');
	is(
		$admin->query(
				'SELECT state, wait_event_type, wait_event, query, xact_start, backend_xmin'
			  . ' FROM pg_stat_activity WHERE pid = '
			  . $listener->pid),
		'idle|Client|ClientRead|SELECT 42||',
		'shows it idle, with no transaction or snapshot');
};

push @checks, 'a cancel' => sub {
	my $listener = idle_listener();
	$listener->cancel;
	still_works($listener, 'from the client is ignored');

	$admin->query('SELECT pg_cancel_backend(' . $listener->pid . ')');
	wait_asleep($listener);
	is($listener->sqlstate('SELECT 1'), '00000', 'is not saved up for the next query');

	$listener->start('SELECT pg_sleep(1000)');
	wait_for_event($admin, $listener, 'PgSleep');
	$listener->cancel;
	is($listener->finish->{error}{sqlstate}, '57014', 'still stops a running query');
};

push @checks, 'pg_terminate_backend' => sub {
	my $listener = idle_listener();
	$admin->query('SELECT pg_terminate_backend(' . $listener->pid . ')');
	ends_with($listener, '57P01', 'ends it');
};

push @checks, 'idle_session_timeout' => sub {
	my $quiet = connect_to($node);
	$quiet->query("SELECT fastnotify_listen('quiet'); SET idle_session_timeout = 100");
	ends_with($quiet, '57P05', 'ends it');

	my $busy = connect_to($node);
	$busy->query("SELECT fastnotify_listen('busy'); SET idle_session_timeout = 500");
	wait_until('the timeout strikes', sub { $admin->query(notify('busy')); !kill 0, $busy->pid });
	ends_with($busy, '57P05', 'however many notifications it gets');
};

push @checks, 'a barrier' => sub {
	my $listener = idle_listener();
	$admin->query('CREATE DATABASE doomed');
	is($admin->sqlstate('DROP DATABASE doomed'), '00000', 'is answered');
	still_works($listener, 'and the listener goes on');
};

push @checks, 'a request to log memory contexts' => sub {
	my $listener = idle_listener();
	my $pid = $listener->pid;
	$admin->query("SELECT pg_log_backend_memory_contexts($pid)");
	ok($node->wait_for_log(qr/logging memory contexts of PID $pid\b/), 'is answered');
	still_works($listener, 'and the listener goes on');
};

push @checks, 'a reload' => sub {
	my $listener = idle_listener();
	$admin->query("ALTER SYSTEM SET work_mem = '7MB'");
	$node->reload;
	ok(wait_for_query($listener, 'SHOW work_mem', '7MB'), 'takes effect');
	still_works($listener, 'and the listener goes on');
};

push @checks, 'cache invalidation' => sub {
	my $listener = idle_listener('SET log_min_messages = debug4');
	my ($pid, $offset) = ($listener->pid, -s $node->logfile);

	# A backend is told to catch up when it is half a queue behind, and is reset at a whole one.
	for (1 .. 300)
	{
		$admin->query('CREATE TEMP TABLE churn (id int PRIMARY KEY, body text); DROP TABLE churn');
		wait_asleep($listener);
	}
	ok($node->log_contains(qr/\[$pid\].*sinval catchup complete/, $offset), 'it catches up');
	$listener->query('SELECT 1');
	ok(!$node->log_contains(qr/\[$pid\].*cache state reset/, $offset), 'and keeps its caches');
	still_works($listener, 'and goes on');
};

push @checks, 'no CPU' => sub {
	my $listener = idle_listener('SELECT pg_stat_force_next_flush()');
	ok(wait_at_rest(1.2, $listener, couriers($admin)), 'neither it nor its courier runs');
};

push @checks, 'shutdown' => sub {
	my $listener = idle_listener();
	$node->stop('fast');
	ends_with($listener, '57P01', 'ends it');
	ok($node->log_contains(qr/database system is shut down/), 'and completes');
};

push @checks, "the postmaster's death" => sub {
	$node->start;
	$admin = connect_to($node);
	my $listener = idle_listener();
	my @children = @{ $admin->rows('SELECT pid FROM pg_stat_activity') };
	$node->kill9;
	ends_with($listener, '57P01', 'ends it');
	ok(
		wait_until(
			'they have exited',
			sub {
				!grep { is_running(@$_) } @children;
			}),
		'and all others');
};

for my $couriers (1, 0)
{
	$lends = $couriers > 0;
	$node = new_node("with_$couriers", conf => "autovacuum = off\nfastnotify.couriers = $couriers");
	$admin = connect_to($node);
	subtest "$_->[0], with $couriers couriers" => $_->[1] for pairs @checks;
}

done_testing();
