# Listening works from the moment that a standby accepts connections.
use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
$sender->query('CREATE DATABASE other');
connect_to($primary, database => 'other')->query('CREATE EXTENSION fastnotify');

sub hears ($standby, $when)
{
	my $listener = listener_on($standby, qw(a fence));
	$sender->query("NOTIFY a, '$when'");
	return is(until_fence($primary, $listener), "a:$when", $when);
}

# Makes the standby start from a new checkpoint the next time.
sub restartpoint ($standby)
{
	$sender->query('CHECKPOINT');
	catch_up($primary, $standby);
	return connect_to($standby)->query('CHECKPOINT');
}

my $standby = standby_of($primary, 'standby', conf => "fastnotify.replicate_channels = 'mine'");
hears($standby, 'after a base backup');
is(connect_to($standby)->sqlstate('LISTEN mine'), '55000', "the standby's own list does not count");

for my $mode (qw(fast immediate))
{
	restartpoint($standby);
	$standby->stop($mode);
	$standby->start;
	hears($standby, "after a restart, $mode");
}

subtest 'a reader that is not ready' => sub {
	my ($patient, $impatient) = map { connect_to($standby) } 1, 2;
	with_reader_stopped(
		$standby,
		sub {
			wait_for_replay($primary, $standby);
			wait_for_event($standby, $_->start('LISTEN fence'), 'Extension')
			  for $patient, $impatient;
			$impatient->cancel;
			is($impatient->finish->{error}{sqlstate}, '57014', 'is waited for, cancellably');
		});
	$patient->finish_query;
	is(until_fence($primary, $patient), '', 'and then serves the listener');
};

subtest 'a transaction that wrote its record before the restartpoint' => sub {
	my $slow = arm(connect_to($primary), pause => 'replicate-written');
	wait_paused($primary, $slow->start(notify('a', 'straddles')));
	restartpoint($standby);
	$standby->restart;
	my $doomed = listener_on($standby, 'a');
	my $spared = connect_to($standby, database => 'other');
	$spared->query('LISTEN a');

	# What a reader knows of that transaction outlasts it.
	kill 'TERM', reader_pid($standby);
	resume($primary, $slow)->finish_query;
	like(ending($doomed), qr/^FATAL 55000 .*WAL/, 'ends the listeners that it may be for');
	connect_to($primary, database => 'other')->query('NOTIFY a');
	is(texts($spared->wait_notifications(1)), 'a:', 'in its own database only');
};

subtest 'while the primary is down' => sub {
	my $alone = standby_of($primary, 'alone', conf => "primary_conninfo = ''");
	is(connect_to($alone)->sqlstate('LISTEN a'), '00000', 'a base backup has the list');
	$alone->stop;

	$primary->stop;
	wait_for_query(
		$standby,
		'SELECT state FROM pg_stat_fastnotify_standby',
		'waiting for the primary');
	$standby->restart;
	my $listener = listener_on($standby, qw(a fence));
	is($listener->sqlstate('LISTEN b'), '55000', 'a restarted standby remembers it');
	$primary->start;
	connect_to($primary)->query('NOTIFY a');
	is(until_fence($primary, $listener), 'a:', 'and delivers when the primary is back');
};

$_->stop for $standby, $primary;

done_testing();
