# What a transaction sends to channels with the same listeners is stored together, in the stream of
# any one of them.  So most cases are tried with each channel.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf());
my $admin = connect_to($node);
my @CHANNELS = qw(a b c);

sub to_all ($payload)
{
	return join ';', map { "NOTIFY $_, '$payload'" } @CHANNELS;
}

sub from_all ($payload, $except = '')
{
	return join ' ', map { "$_:$payload" } grep { $_ ne $except } @CHANNELS;
}

sub pending ($client)
{
	return $admin->query(
		'SELECT pending FROM pg_stat_fastnotify_listeners WHERE pid = ' . $client->pid);
}

subtest 'a wide transaction' => sub {
	my ($all, $even) = map { connect_to($node) } 1, 2;
	$all->query("SELECT fastnotify_listen('c' || g) FROM generate_series(0, 999) g");
	$even->query("SELECT fastnotify_listen('c' || g) FROM generate_series(0, 999, 2) g");
	$_->query('BEGIN') for $all, $even;
	send_series($admin, "'c' || n % 1000", 1000, width => 8, batch => 1000);
	cmp_ok(statistic($admin, 'memory_bytes'), '<', 1000 * 64, 'takes no run for each channel');
	is(pending($all) . ' ' . pending($even), '1000 500', 'each listener holds its own');
	$_->query('COMMIT') for $all, $even;
	series_ok($all, 1000, 'one gets all, in order', width => 8);
	series_ok($even, 500, 'the other its half', width => 8, from => 2, step => 2);
	baseline_ok($node, 'it', $all, $even);
};

subtest 'a bundle on disk is given up' => sub {
	my ($client, $other) = (stuck_listener($node, qw(c0 c1)), listener_on($node, qw(c0 c1)));
	my $sender = arm(connect_to($node), pause => 'send-stored');
	$sender->start(series_sql("'c' || n % 2", 6000, batch => 6000));
	wait_paused($node, $sender);
	my @files = spill_files($node);
	ok(@files > 0, 'it has been written');
	$other->query("SELECT fastnotify_unlisten('c1')");
	resume($node, $sender)->finish_query;
	is(scalar(grep { -e } @files), 0, 'its files go when the listeners have changed');
	series_ok($other, 3000, 'one gets a channel', from => 2, step => 2);
	$client->query('COMMIT');
	series_ok($client, 6000, 'the other both');
	baseline_ok($node, 'it', $client, $other);
};

subtest 'channels that were found alike before' => sub {
	my ($client, $other) = map { listener_on($node, @CHANNELS) } 1, 2;
	my $sender = connect_to($node);
	for my $channel (@CHANNELS)
	{
		$sender->query(to_all(1));
		$_->drain for $client, $other;
		wait_paused($node, arm($sender, pause => 'send-stored')->start(to_all(2)));
		$client->query("SELECT fastnotify_unlisten('$channel')");
		resume($node, $sender)->finish_query;
		is(texts($client->drain), from_all(2, $channel), "are checked again when $channel changes");
		is(texts($other->drain), from_all(2), '... and the other listener gets all');
		$client->query("SELECT fastnotify_listen('$channel')");
	}
	baseline_ok($node, 'it', $client, $other);
};

subtest 'the views' => sub {
	my $client = listener_on($node, qw(a b px py));
	$client->query("SELECT fastnotify_listen_prefix('p')");
	$client->query('BEGIN');
	$admin->query("NOTIFY px, '1'; NOTIFY b, '2'; NOTIFY py, '3'; NOTIFY a, '4'; NOTIFY b, '5'");
	is(pending($client), 5, 'count what a prefix has too only once');
	is(
		$admin->query(
			"SELECT string_agg(channel || sent, ' ' ORDER BY channel) FROM pg_stat_fastnotify_channels"
		),
		'a1 b2 p2 px1 py1',
		'and the sends of each channel');
	$client->query('COMMIT');
	is(texts($client->drain), 'px:1 b:2 py:3 a:4 b:5', 'each arrives once');
	baseline_ok($node, 'it', $client);
};

for my $channel (@CHANNELS)
{
	my $unlisten = "SELECT fastnotify_unlisten('$channel')";
	my $client = stuck_listener($node, @CHANNELS);
	my $other = stuck_listener($node, @CHANNELS);
	my $check = sub ($expected, $name) {
		is(texts($client->drain), $expected, "$channel: $name");
		$client->query("SELECT fastnotify_listen('$channel')");
	};

	$admin->query(to_all(1));
	$client->query("$unlisten; COMMIT");
	$check->(from_all(1, $channel), 'an unlisten discards its own backlog and no other');

	my $sender = arm(connect_to($node), pause => 'send-stored')->start(to_all(2));
	wait_paused($node, $sender);
	$client->query($unlisten);
	resume($node, $sender)->finish_query;
	$check->(from_all(2, $channel), 'a listen ends while the bundle is being written');

	arm($sender, pause => 'send-stored')->start(to_all(3));
	wait_paused($node, $sender);
	my $new = connect_to($node)->start("SELECT fastnotify_listen('$channel')");
	wait_for_event($admin, $new, 'Lock');
	resume($node, $sender)->finish_query;
	$new->finish_query;
	is(texts($new->drain), "$channel:3", '... or begins, and gets nothing of the others');
	$check->(from_all(3), '... whose listeners get all once');
	$new->disconnect;
	wait_for_exit($new);

	my $held = hold_commit($node, "NOTIFY $channel, 'first'");
	$admin->query(to_all(4));
	ok(is_blocked($admin, $client->start($unlisten)), 'an unlisten waits behind a slow commit');
	release_commit($held);
	$client->finish_query;
	$check->("$channel:first " . from_all(4), '... and loses nothing');

	$other->query('COMMIT');
	is(
		texts($other->drain),
		join(' ', (map { from_all($_) } 1 .. 3), "$channel:first", from_all(4)),
		'another listener has had all');
	baseline_ok($node, $channel, $client, $other);
}

for my $channel (@CHANNELS)
{
	my $client = listener_on($node, @CHANNELS);
	my ($gate) = grep { $_ ne $channel } @CHANNELS;
	my $held = hold_commit($node, "NOTIFY $gate, 'first'");
	$admin->query(to_all(1));
	ok(
		is_blocked($admin, $client->start("SELECT fastnotify_unlisten('$channel')")),
		"$channel: an unlisten waits behind a slow commit on another channel");
	release_commit($held);
	$client->finish_query;
	is(texts($client->drain), "$gate:first " . from_all(1), '... and loses nothing');

	$client->query("BEGIN; SAVEPOINT s; LISTEN $channel");
	$admin->query(to_all(2));
	$client->query('ROLLBACK TO s; COMMIT');
	is(texts($client->drain), from_all(2, $channel), 'a listen that is rolled back takes no other');

	$client->query("SELECT fastnotify_listen('$channel')");
	$client->query("BEGIN; LISTEN $channel; SELECT fastnotify_unlisten('$channel')");
	$admin->query('SET LOCAL fastnotify.accelerate = off;' . to_all(3));
	$client->query('COMMIT');
	is(join(' ', sort split / /, texts($client->drain)),
		from_all(3), 'a LISTEN that takes over hears what went through core meanwhile');
	baseline_ok($node, $channel, $client);
}

# With backlog, single sends go to the stream of another channel too.
for my $channel (@CHANNELS)
{
	my $laggard = stuck_listener($node, 'big');
	send_series($admin, 'big', 10, width => 1_000_000, batch => 10);
	my $client = stuck_listener($node, @CHANNELS);
	my $send = sub (@payloads) {
		$admin->query($_) for map { split /;/, to_all($_) } @payloads;
	};

	$send->(1 .. 3);
	my $new = listener_on($node, $channel);
	$send->(4 .. 6);
	is(
		texts($new->drain),
		"$channel:4 $channel:5 $channel:6",
		"$channel: a new listener gets none of the single sends to other channels");
	is($admin->query('SELECT sum(sent), min(sent) FROM pg_stat_fastnotify_channels'),
		'28|6', '... each counts for its own channel');
	$client->query("SELECT fastnotify_unlisten('$channel'); COMMIT");
	is(
		texts($client->drain),
		join(' ', map { from_all($_, $channel) } 1 .. 6),
		'... and an unlisten discards no other');
	baseline_ok($node, $channel, $client, $new, $laggard);
}

for my $channel (@CHANNELS)
{
	my $rest = join ',', grep { $_ ne $channel } @CHANNELS;
	$admin->query("SELECT fastnotify_subscribe('s', '{a,b,c}')");
	$admin->query(to_all(1));
	$admin->query("SELECT fastnotify_subscribe('s', '{$rest}')");
	$admin->query(to_all(2));
	is(
		$admin->query(
			"SELECT string_agg(channel || ':' || payload, ' ' ORDER BY id) FROM fastnotify_take('s', 9)"
		),
		from_all(1) . ' ' . from_all(2, $channel),
		"a subscription that gives up $channel keeps its backlog");
	$admin->query("SELECT fastnotify_unsubscribe('s')");
}
baseline_ok($node, 'subscriptions');

$admin->query('CREATE ROLE reader LOGIN');
for my $channel (@CHANNELS)
{
	$admin->query("SELECT fastnotify_protect('$_'), fastnotify_grant('listen', '$_', 'reader')")
	  for @CHANNELS;
	my ($client, $taker) = map { connect_to($node, user => 'reader') } 1, 2;
	$client->query("LISTEN $_") for @CHANNELS;
	$client->query('BEGIN');
	$taker->query("SELECT fastnotify_subscribe('s', '{a,b,c}')");
	$admin->query(to_all(1));
	$taker->query("SELECT fastnotify_remove_channel('s', '$channel')");
	$client->query("UNLISTEN $channel; COMMIT AND CHAIN");
	$admin->query("SELECT fastnotify_revoke('listen', '$channel', 'reader')");
	$client->query('COMMIT');
	is(texts($client->drain), from_all(1, $channel), "a revoke on $channel holds for a listener");
	is(
		$taker->query(
			"SELECT string_agg(channel || ':' || payload, ' ' ORDER BY id) FROM fastnotify_take('s', 9)"
		),
		from_all(1, $channel),
		'... and for a subscription');
	$taker->query("SELECT fastnotify_unsubscribe('s')");
	baseline_ok($node, $channel, $client, $taker);
}

done_testing;
