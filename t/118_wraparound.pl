# Epochs, positions and file numbers that start just below their wraparound.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => <<~'CONF');
	fastnotify.debug_wraparound = on
	fastnotify.queue_memory = 1MB
	CONF
my $sender = connect_to($node);
my $old = listener_on($node, 'a');
my $stuck = stuck_listener($node, 'a');
my $id = $sender->query("SELECT fastnotify_subscribe('s', '{a}')");

# Each round takes an epoch and a position, so one of them straddles the end.
my $ROUNDS = 30;
for my $round (1 .. $ROUNDS)
{
	my $early = arm(connect_to($node), pause => 'send-announced');
	$early->start(series_sql('a', 1, from => $round));
	wait_paused($node, $early);
	my $new = connect_to($node)->start("SELECT fastnotify_listen('a')");
	wait_for_event($sender, $new, 'Lock');
	resume($node, $early)->finish_query;
	$new->finish_query;

	series_ok($old, 1, "round $round: an old listener gets it", from => $round);
	is(texts($new->drain), '', 'one that had to wait for the sender does not');
	$new->query("SELECT fastnotify_listen('b')") if $round % 7 == 0;
	$sender->query(notify('b', $round));
	is(texts($new->drain), $round % 7 ? '' : "b:$round", '... but gets what follows a listen');

	($id, my $payload) = split /\|/,
	  $sender->query("SELECT id, rtrim(payload, '.') FROM fastnotify_fetch('s', '$id')");
	is($payload, $round, 'a subscription gets it once');
	$new->disconnect;
}
$sender->query("SELECT fastnotify_unsubscribe('s')");
$old->disconnect;

send_series($sender, 'a', 9000, from => $ROUNDS + 1, batch => 300);
my @numbers = map { m{(\d+)$} } spill_files($node);
ok((grep { $_ < 100 } @numbers) && (grep { $_ > 2**63 } @numbers), 'file numbers have wrapped');
$stuck->query('COMMIT');
series_ok($stuck, $ROUNDS + 9000, 'backlog comes back across all of that');
baseline_ok($node, 'wrapped', $stuck);

done_testing;
