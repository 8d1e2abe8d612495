# A listen on a standby is refused, or ended, when it could not hear everything.
use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $UNLISTED = qr/^FATAL 55000 .*no longer replicates.*"fastnotify.replicate_channels"/;
my $LIST = 'a, b, Job_*, "odd, ""name*", "x y"*';

my $primary = new_primary('primary', $LIST, preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
$sender->query("CREATE DATABASE $_") for qw(bare other);
my $other = connect_to($primary, database => 'other');
$other->query('CREATE EXTENSION fastnotify');
my $standby = standby_of($primary, 'standby');

subtest 'what the list covers' => sub {
	my $client = connect_to($standby);
	is($client->sqlstate($_), '00000', $_)
	  for 'LISTEN a', 'LISTEN "Job_"', 'LISTEN "Job_1"', 'LISTEN "odd, ""name*"', 'LISTEN "x yz"',
	  map { "SELECT fastnotify_listen_prefix('$_')" } qw(Job_ Job_1);
	for my $sql (
		'LISTEN c',
		'LISTEN ab',
		'LISTEN job_1',
		'LISTEN "odd, ""name"',
		"SELECT fastnotify_listen('c')",
		"SELECT fastnotify_listen('c', 'group')",
		"SELECT fastnotify_subscribe('s', '{a,c}')",
		map { "SELECT fastnotify_listen_prefix('$_')" } qw(a Job))
	{
		like(join(' ', @{ $client->error($sql) }{qw(sqlstate message)}),
			qr/^55000 .* not in .*"fastnotify.replicate_channels"/, $sql);
	}
	like(
		connect_to($standby, database => 'bare')->error('LISTEN a')->{message},
		qr/"fastnotify" is not installed/,
		'nothing, without the extension');
	$client->disconnect;
};

subtest 'adding a channel' => sub {
	my $unaware = connect_to($primary);
	my $blocker = connect_to($primary);
	$blocker->query('SELECT pg_advisory_lock(1)');
	$unaware->start("SELECT pg_advisory_xact_lock(1); NOTIFY c, 'unaware'");
	wait_for_event($primary, $unaware, 'advisory');

	my $committing = connect_to($primary);
	$committing->query("SET fastnotify_faults.pause_at = 'send-routed'");
	wait_paused($primary, $committing->start(notify('c', 'committing')));
	reconfigure($primary, 'fastnotify.replicate_channels', "fence, c, $LIST");
	wait_for_query($primary,
		"SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'fastnotify worker'",
		'virtualxid');
	catch_up($primary, $standby);
	is(connect_to($standby)->sqlstate('LISTEN c'), '55000',
		'waits for senders that are committing');

	resume($primary, $committing)->finish_query;
	set_channels($primary, $standby, "fence, c, $LIST");
	my $listener = listener_on($standby, qw(c fence));
	$blocker->disconnect;
	$unaware->finish_query;
	is(until_fence($primary, $listener), 'c:unaware', 'and binds a backend that has not reloaded');
	$listener->disconnect;
};

subtest 'removing a channel' => sub {
	my $spared = listener_on($standby, qw(a fence));
	my @doomed = map { connect_to($standby) } 1 .. 3;
	$doomed[0]->query('LISTEN a; LISTEN c');
	$doomed[1]->query("SELECT fastnotify_listen_prefix('Job_')");
	$doomed[2]->query("SELECT fastnotify_listen('c', 'group')");
	my $id = $spared->query("SELECT fastnotify_subscribe('s', '{c}')");
	my $late = connect_to($standby);
	$late->query('BEGIN; LISTEN c');

	set_channels($primary, $standby, 'fence, a, Job_1');
	like(ending($_), $UNLISTED, 'ends its listener') for @doomed;
	like(ending($late), $UNLISTED, 'and one whose listen has not committed');
	catch_up($primary, $standby);
	is($spared->sqlstate("SELECT fastnotify_fetch('s', '$id')"), 'FN001', 'is a gap');
	$sender->query('NOTIFY a');
	is(until_fence($primary, $spared), 'a:', 'and spares the others');
};

subtest 'dropping the extension' => sub {
	my $spared = listener_on($standby, 'fence');
	my ($doomed, $late) = map { connect_to($standby, database => 'other') } 1, 2;
	$doomed->query('LISTEN a');
	$late->query('BEGIN; LISTEN a');
	$other->query('BEGIN; DROP EXTENSION fastnotify; ROLLBACK');
	$other->query('NOTIFY a');
	is(texts($doomed->wait_notifications(1)), 'a:', 'counts only if it commits');
	$other->query('DROP EXTENSION fastnotify');
	like(ending($doomed), qr/^FATAL 55000 .*was dropped/, 'ends listeners in that database');
	like(ending($late), qr/^FATAL 55000 .*was dropped/, 'also before their listen has committed');
	is(until_fence($primary, $spared), '', 'and spares the others');
};

subtest 'a restart of the primary' => sub {
	my $listener = listener_on($standby, qw(a fence));
	for my $mode (qw(fast immediate))
	{
		$primary->stop($mode);
		$primary->start;
		connect_to($primary)->query("NOTIFY a, '$mode'");
		is(until_fence($primary, $listener), "a:$mode", "is survived: $mode");
	}

	$primary->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	with_reader_stopped(
		$standby,
		sub {
			$primary->restart;
			connect_to($primary)->query("NOTIFY a, 'missed'");
			$primary->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
			$primary->restart;
			wait_for_replay($primary, $standby);
		});
	like(ending($listener), $UNLISTED, 'but not a spell without the library, however short');

	catch_up($primary, $standby);
	$listener = listener_on($standby, 'a');
	$primary->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$primary->stop('immediate');
	$primary->start;
	connect_to($primary)->query('NOTIFY a');
	like(ending($listener), $UNLISTED, 'nor a start without it after a crash');
	is(connect_to($standby)->sqlstate('LISTEN a'), '55000', 'and new listens are refused');
};

$_->stop for $standby, $primary;

done_testing();
