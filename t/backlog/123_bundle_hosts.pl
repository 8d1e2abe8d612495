# While listeners are behind, a single send may be stored in the stream of another channel, its host.
# Which channel that is depends on the allocator, so each case is tried with each of them.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf());
my ($admin, $sender) = map { connect_to($node) } 1, 2;
my @CHANNELS = qw(a b c);

my $laggard = stuck_listener($node, 'big');
send_series($admin, 'big', 10, width => 1_000_000, batch => 10);
my $stuck = stuck_listener($node, @CHANNELS);

# After this, each channel has backlog, and the sender has settled on a host.
sub send_singly ()
{
	$sender->query("NOTIFY $_") for (@CHANNELS) x 2;
	return;
}

# A listen on the host does not wait for the commit of a sender that only stores there.  So it can
# find that commit ahead of its own notifications.
for my $case (
	[
		'an unlisten', sub ($channel) { $admin->query("NOTIFY $channel, 'x'"); "UNLISTEN $channel" }
	],
	[ 'a sender that listens', sub ($channel) { "NOTIFY $channel, 'x'" } ])
{
	my ($name, $prepare) = @$case;
	my $waits = 0;

	for my $channel (@CHANNELS)
	{
		my ($other) = grep { $_ ne $channel } @CHANNELS;
		send_singly();
		$sender->start("SET LOCAL synchronous_commit = on; NOTIFY $other;"
			  . "SELECT pg_logical_emit_message(true, 'write some WAL', '')");
		wait_for_event($node, $sender, 'SyncRep');

		my $new = listener_on($node, $channel, 'later');
		$new->query('NOTIFY later');
		$new->take_notifications;
		$waits += is_blocked($admin, $new->start($prepare->($channel)));
		release_commit($sender);
		$new->finish_query;
		is(texts($new->take_notifications),
			"$channel:x", "$channel: $name has its notification by ReadyForQuery");
		$new->disconnect;
		wait_for_exit($new);
	}
	is($waits, 1, '... and has waited only on the host');
}

# If that commit fails, each kind of consumer that has begun behind it goes on.
for my $channel (@CHANNELS)
{
	my ($other) = grep { $_ ne $channel } @CHANNELS;
	send_singly();
	wait_paused($node, arm($sender, pause => 'send-appended')->start("NOTIFY $other"));

	my ($new, $member) = (listener_on($node, $channel), connect_to($node));
	$member->query("SELECT fastnotify_listen('$channel', worker_group => 'g')");
	$admin->query("SELECT fastnotify_subscribe('s', '{$channel}')");
	send_series($admin, $channel, 3);
	$admin->query('SELECT pg_terminate_backend(' . $sender->pid . ')');
	wait_for_exit($sender);
	series_ok($new, 3, "$channel: a listener goes on after an abort");
	series_ok($member, 3, '... and a worker group');
	is($admin->query("SELECT count(*) FROM fastnotify_take('s', 9)"), 3, '... and a subscription');

	$admin->query("SELECT fastnotify_unsubscribe('s')");
	$_->disconnect for $new, $member;
	wait_for_exit($_) for $new, $member;
	$sender = connect_to($node);
}

# The view leaves out the backlog of a channel that a prefix has too.
my $pending = "SELECT pending FROM pg_stat_fastnotify_subscriptions WHERE name = 's'";
for my $channel (@CHANNELS)
{
	$admin->query("SELECT fastnotify_subscribe('s', '{a,b,c}')");
	send_singly();
	$admin->query("SELECT count(*) FROM fastnotify_take('s', 100)");
	$admin->query("SELECT fastnotify_subscribe('s', '{a,b,c}', prefixes => '{$channel}')");
	$sender->query("NOTIFY $_") for +(grep { $_ ne $channel } @CHANNELS), $channel;
	is($admin->query($pending), 3, "$channel: a new prefix hides no other channel's backlog");
	$admin->query("SELECT fastnotify_unsubscribe('s')");
}
baseline_ok($node, 'it', $stuck, $laggard);

done_testing;
