# A durable subscription gets all or nothing of what one transaction sends on a channel.

use v5.36;
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my ($sender, $other, $late) = map { connect_to($node) } 1 .. 3;

# With an uncommitted subscription on it, a channel's recipients are not cached.
subscribe_as(durable => $other, 'other', 'b');
$other->query("BEGIN; SELECT fastnotify_add_channel('other', 'a')");

arm($sender, pause => 'durable-looked-up')
  ->start("NOTIFY a, '1'; NOTIFY b, 'between'; NOTIFY a, '2'");
wait_paused($node, $sender);
$late->start("SELECT fastnotify_subscribe('late', '{a}', durable => true)");
wait_for_event(connect_to($node), $late, 'virtualxid');
resume($node, $sender)->finish_query;
$late->finish_query;
$other->query('COMMIT');

send_each($sender, 'a', 3);
is(take($late, 'late'), '3', 'one that is made while the sender looks up its channels');
is(take($other, 'other'), '1 between 2 3', 'one that was there before');

done_testing();
