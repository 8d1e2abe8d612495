# Behind PgBouncer, no listen outlives its client, and senders need no session.
# long

use v5.36;

use Test::More;

use Fastnotify::Pooler;
use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', conf => 'fastnotify.accelerate = on');
my $admin = connect_to($node);

subtest 'session pooling' => sub {
	my $pooler = Fastnotify::Pooler->new($node, 1);
	connect_to($pooler, user => 'pgbouncer', database => 'pgbouncer')
	  ->query("SET pool_mode = 'session'");

	for my $listen (
		'LISTEN ch',
		"SELECT fastnotify_listen('ch')",
		"SELECT fastnotify_listen_prefix('c')",
		"SELECT fastnotify_listen('ch', 'workers')")
	{
		my $first = connect_to($pooler);
		$first->query($listen);
		my $backend = $first->query('SELECT pg_backend_pid()');
		$admin->query("NOTIFY ch, 'first'");
		is(texts($first->wait_notifications(1)), 'ch:first', "$listen: pushed through the pool");
		$admin->query("SELECT fastnotify_notify('ch', repeat('p', 1024 * 1024))");
		is(length(($first->wait_notifications(1))[0]{payload}), 1024 * 1024, 'and so is 1 MB');
		$first->disconnect;

		my $next = connect_to($pooler);
		is($next->query('SELECT pg_backend_pid()'), $backend, 'the next client has that backend');
		$admin->query("NOTIFY ch, 'second'");
		is($next->query('SELECT pg_listening_channels(), fastnotify_listening_channels()'),
			'', 'but no listen');
		is(texts($next->take_notifications), '', 'and hears nothing');
		is($admin->query('SELECT count(*) FROM pg_stat_fastnotify_channels'),
			0, 'nor is one registered');
		$next->disconnect;
	}
};

subtest 'transaction pooling' => sub {
	my $pooler = Fastnotify::Pooler->new($node, 2);
	my @listeners = (core_listener_on($node, 'ch'), listener_on($node, 'ch'));
	my @senders = map { connect_to($pooler) } 1 .. 6;
	my @forms =
	  ("NOTIFY ch, '%s'", "SELECT pg_notify('ch', '%s')", "SELECT fastnotify_notify('ch', '%s')");

	my @expected;
	my $route = sent_counts(
		$admin,
		sub {
			for my $round (1 .. 10)
			{
				for my $i (keys @senders)
				{
					push @expected, "$round.$i";
					$senders[$i]
					  ->start(sprintf "BEGIN; $forms[$i % 3]; SELECT pg_sleep(0.002); COMMIT",
						$expected[-1]);
				}
				$_->finish_query for @senders;
			}
		});
	is($route, '60 fast, 0 core', 'senders take the fast path');
	for my $listener (@listeners)
	{
		my @heard = ($listener->wait_notifications(60), $listener->drain);
		is_deeply([ sort map { $_->{payload} } @heard ], [ sort @expected ], 'each is heard once');
		my %backends = map { $_->{pid} => 1 } @heard;
		cmp_ok(scalar keys %backends, '<=', 2, 'from the pool of backends');
	}
};

done_testing();
