# After a pause that was of no use, a reader backs off.  What it does depends on microseconds,
# so the server's clock stands still here, and the test moves it.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Couriers;
use Fastnotify::Install;
use Fastnotify::Observe;
use Fastnotify::Test;

# In microseconds, as src/courier/README.md has them.
my ($QUICK, $PAUSE) = (100, 150);

local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (),
  must(qw(pg_config --pkglibdir)) . '/fastnotify_clock.so';
my ($node, $admin, $listener, $now);

sub advance ($microseconds)
{
	my $clock = $node->data_dir . '/clock';
	$now += $microseconds;
	symlink $now, "$clock.new" and rename "$clock.new", $clock or BAIL_OUT("no clock: $!");
	return;
}

# Runs code that causes a round of so many notifications.  Returns whether a pause follows it.
sub pauses_after ($count, $code)
{
	my $before = statistic($admin, 'pauses');
	$code->();
	$listener->wait_notifications($count);
	my $outcome = wait_until(
		'the round has ended',
		sub {
			statistic($admin,
					"CASE WHEN pauses > $before THEN 'pause'"
				  . " ELSE (SELECT state FROM pg_stat_fastnotify_listeners WHERE state = 'idle') END"
			);
		});
	return $outcome eq 'pause';
}

# Sends single notifications so far apart.  Returns how many rounds pass before one that is
# followed by a pause, or the limit.
sub rounds_before_pause ($gap = $QUICK - 1, $limit = 1100)
{
	for my $passed (0 .. $limit - 1)
	{
		advance($gap);
		return $passed if pauses_after(1, sub { $admin->query(notify('a')) });
	}
	return $limit;
}

# Sends at these microseconds of the current pause, and ends it.  Returns whether another follows.
sub pause_collects (@times)
{
	my $start = $now;
	for my $time (@times)
	{
		advance($start + $time - $now);
		$admin->query(notify('a'));
	}
	return pauses_after(scalar @times, sub { advance($start + $PAUSE - $now) });
}

sub back_off_after (@times)
{
	return pause_collects(@times) ? 'another pause' : rounds_before_pause();
}

for my $couriers (1, 0)
{
	subtest "with $couriers couriers" => sub {
		$node = new_node("with_$couriers", conf => "fastnotify.couriers = $couriers");
		$admin = connect_to($node);
		$listener = $couriers ? lent_listener($node, $admin, 'a') : listener_on($node, 'a');
		$now = (time + 1) * 1_000_000;

		is(rounds_before_pause($QUICK, 5), 5, 'slow rounds bring no pause');
		is(rounds_before_pause(), 0, 'the first quick one does');
		is(back_off_after(20, 100), 'another pause', 'a flood keeps the reader pausing');
		is(back_off_after(100), 1, 'it backs off after a pause with one transaction');
		is(back_off_after(10, 20, 30), 2, 'and after one with none towards its end');
		is(back_off_after(100), $_, "the back-off doubles to $_") for 4, 8, 16;

		ok(pause_collects(20, 100), 'a useful pause is followed by another') for 1, 2;
		is(back_off_after(100), 8, 'and each has halved the back-off');

		ok(!pause_collects(100), 'after a useless pause');
		is(rounds_before_pause($QUICK, 20), 20, 'slow rounds');
		is(rounds_before_pause(), 16, 'do not count');

		if ($couriers)
		{
			is(back_off_after(100), $_, "the back-off doubles to $_") for map { 2**$_ } 5 .. 10;
			is(back_off_after(100), 1024, 'and no further');
		}
		is(by_courier($admin), $couriers * statistic($admin, 'sent'),
			'this reader made all rounds');
		unlink $node->data_dir . '/clock';
		$node->stop;
	};
}

done_testing();
