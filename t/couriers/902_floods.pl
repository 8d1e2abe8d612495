# A flooded reader pauses, whoever it is, and its client is still served.

use v5.36;

use Test::More;
use Time::HiRes qw(sleep);

use Fastnotify::Backlog;
use Fastnotify::Client qw(:messages);
use Fastnotify::Couriers;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => 'autovacuum = off');
my $admin = connect_to($node);

my %READERS = (
	'a courier' => sub {
		my $listener = lent_listener($node, $admin, 'a');
		return ($listener, courier_of($admin, $listener));
	},
	'a listener' => sub {
		my $listener = connect_to($node, parameters => { client_encoding => 'LATIN1' });
		$listener->query('LISTEN a');
		return ($listener, $listener);
	});

for my $name (sort keys %READERS)
{
	subtest $name => sub {
		my ($listener, $reader) = $READERS{$name}->();
		my $pauses = statistic($admin, 'pauses');
		for (1 .. 5)
		{
			sleep 0.01;
			$admin->query(notify('a'));
			$listener->wait_notifications(1);
		}
		is(statistic($admin, 'pauses'), $pauses, 'does not pause for lone notifications');

		my ($sent, $intact) = (0, 1);
		wait_until(
			'it has paused',
			sub {
				send_series($admin, 'a', 200, from => $sent + 1, width => 8);
				$intact &&= $_->{payload} =~ /^(\d+)/ && $1 == ++$sent
				  for $listener->wait_notifications(200);
				return !$intact || statistic($admin, 'pauses') >= $pauses + 5;
			});
		ok($intact, 'pauses under a flood, and delivers it to its end');

		wait_for_query($admin, 'SELECT state FROM pg_stat_fastnotify_listeners', 'idle');
		ok(wait_at_rest(0.2, $reader), 'and then has no timer');
		baseline_ok($node, 'then', $listener);
	};
}

done_testing();
