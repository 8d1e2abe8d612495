# Listeners survive the promotion of their standby, and of one upstream.
use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);

# Archiving makes the promotion rename the old timeline's last segment.
my $standby =
  standby_of($primary, 'standby', conf => "archive_mode = on\narchive_command = 'false'");
my $cascaded = standby_of($standby, 'cascaded', conf => 'archive_mode = off');
my $native = listener_on($standby, qw(a fence));
my $downstream = listener_on($cascaded, qw(a fence));
my ($plain, $local) = map { connect_to($standby) } 1, 2;
$plain->query('LISTEN a; LISTEN fence');
my $id = $local->query("SELECT fastnotify_subscribe('s', '{a}')");

my $pause = pause_reader($primary, $standby, notify('a', 1));
$sender->query($_) for 'SELECT pg_switch_wal()', notify('a', 2);
wait_for_replay($primary, $standby);
$primary->stop('immediate');
$standby->promote;
$local->start(notify('a', 3));
ok(wait_for_event($standby, $local, 'Extension'), 'a local sender waits for the reader');

# Even a successor finishes the job first.
kill 'TERM', reader_pid($standby);
unlink $pause;
$local->finish_query;
$local->query($_) for "NOTIFY a, '4'", "SELECT pg_notify('a', '5')";

my $all = 'a:1 a:2 a:3 a:4 a:5';
is(until_fence($standby, $plain), $all, 'LISTEN gets what was replayed, then all local senders');
is(texts($native->wait_notifications(6)), "$all fence:", 'so does a native listener');
is(texts($downstream->wait_notifications(6)), "$all fence:", 'and one on a cascading standby');
is($local->query("SELECT string_agg(payload, '') FROM fastnotify_fetch('s', '$id')"),
	'12345', 'and a subscription');
is($local->query('SELECT count(*) FROM pg_stat_fastnotify_standby'), 0, 'the reader is done');

subtest 'a LISTEN from before the promotion' => sub {
	my $channels = "SELECT string_agg(c, ' ' ORDER BY c) FROM pg_listening_channels() c";
	is($plain->query($channels), 'a fence', 'is shown');
	$plain->query('LISTEN a; LISTEN later');
	is($plain->query($channels), 'a fence later', 'once, beside later ones');
	$local->query("NOTIFY a, 'once'");
	is(until_fence($standby, $plain) . texts($plain->drain), 'a:once', 'is not doubled by another');
	$plain->query('UNLISTEN a');
	$local->query('NOTIFY a');
	is(until_fence($standby, $plain), '', 'and ends with UNLISTEN');
};

subtest 'a new primary with another list' => sub {
	catch_up($standby, $cascaded);
	my $leaf = standby_of($cascaded, 'leaf');
	my ($doomed, $spared) = map { listener_on($leaf, $_) } qw(a fence);
	$downstream->drain;
	reconfigure($cascaded, 'fastnotify.replicate_channels', 'fence');
	$cascaded->promote;
	like(ending($doomed), qr/^FATAL 55000 .*no longer replicates/, 'ends listeners downstream');
	connect_to($cascaded)->query('NOTIFY a');
	is(until_fence($cascaded, $downstream), 'a:', 'but not its own');
	is(until_fence($cascaded, $spared), '', 'nor those that it covers');
	$leaf->stop;
};

$_->stop('immediate') for $cascaded, $standby;

subtest 'a timeline switch, from the archive' => sub {
	my $origin = new_primary('origin', 'a', start => 0);
	$origin->enable_archiving;
	$origin->start;
	connect_to($origin)->query('CREATE EXTENSION fastnotify');
	my $heir = standby_of($origin, 'heir');
	my $restorer = standby_of($origin, 'restorer', has_streaming => 0, has_restoring => 1);
	my $listener = listener_on($restorer, 'a');

	# Only the new timeline's copy of this segment reaches the archive.
	connect_to($origin)->query(notify('a', 'old'));
	wait_for_replay($origin, $heir);
	$origin->stop('immediate');
	$heir->promote;
	connect_to($heir)->query($_) for notify('a', 'new'), 'SELECT pg_switch_wal()';
	is(texts($listener->wait_notifications(2)), 'a:old a:new', 'is followed');
	$_->stop for $restorer, $heir;
};

done_testing();
