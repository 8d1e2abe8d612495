# long
# A reader that loses its place, and what races with the declaration of the list.
use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $WORKER = "FROM pg_stat_activity WHERE backend_type = 'fastnotify worker'";
my $primary = new_primary('primary', 'a', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
$sender->query('CREATE DATABASE other');
my $standby = standby_of($primary, 'standby');

# Runs the code, and waits until the node's worker has paused.  Returns the file that holds it.
sub paused_worker ($node, $code = sub { })
{
	my $client = connect_to($node);
	my $pid = wait_until('the worker runs', sub { $client->query("SELECT pid $WORKER") });
	my $flag = $node->data_dir . "/paused.$pid";
	$code->();
	wait_until('the worker has paused', sub { -e $flag });
	return $flag;
}

# Makes the reader fail at a record after which the code runs, and then tries a new listener.
sub fail_reader ($name, $code)
{
	my $listener = listener_on($standby, 'a');
	$standby->append_conf('postgresql.conf', "fastnotify_faults.error_at = 'reader-read'");
	reconfigure($standby, 'fastnotify_faults.pause_at', 'reader-read');
	my $flag = paused_worker($standby, sub { $sender->query('NOTIFY a') });
	reconfigure($standby, "fastnotify_faults.${_}_at", '') for qw(error pause);
	$code->();
	wait_for_replay($primary, $standby);
	unlink $flag;
	like(ending($listener), qr/^FATAL 55000 .*WAL/, 'ends its listeners');
	return is(until_fence($primary, listener_on($standby, 'fence')), '', $name);
}

subtest 'a reader that fails' => sub {
	fail_reader('and goes on without a checkpoint', sub { });
	with_reader_stopped(
		$primary,
		sub {
			fail_reader('or from a list that it had not reached',
				sub { $sender->query('CHECKPOINT') });
		},
		$sender->query("SELECT pid $WORKER"));
};

subtest 'a declaration that has collected the senders' => sub {
	$sender->query('NOTIFY a');
	reconfigure($primary, 'fastnotify_faults.pause_at', 'list-collected');
	my $flag = paused_worker($primary, sub { $sender->query('SELECT pg_current_xact_id()') });
	ok(wait_for_event($primary, $sender->start('NOTIFY a'), 'FastnotifyReplicate'),
		'is written before the records of any other');
	reconfigure($primary, 'fastnotify_faults.pause_at', '');
	unlink $flag;
	$sender->finish_query;
};

subtest 'a promotion as the first reader starts' => sub {
	my $heir = standby_of(
		$primary, 'heir',
		start => 0,
		conf => "fastnotify_faults.pause_at = 'reader-begun'\nfastnotify.replicate_channels = 'own'"
	);
	unlink $heir->data_dir . '/fastnotify_channels';
	$heir->start;
	my $flag = paused_worker($heir);
	$heir->promote;
	my $listener = listener_on($heir, qw(b fence));
	unlink $flag;
	wait_until('the worker has gone on', sub { -e $heir->data_dir . '/fastnotify_channels' });
	is(until_fence($heir, $listener), '', 'does not subject a listener to the old list');
	$heir->stop;
};

subtest 'a DROP EXTENSION that saw no list' => sub {
	my $dropper = connect_to($primary, database => 'other');
	$dropper->query('CREATE EXTENSION fastnotify');
	set_channels($primary, $standby, '');
	wait_for_query($sender, "SELECT count(*) $WORKER", '0');
	$dropper->query('BEGIN; DROP EXTENSION fastnotify');
	wait_paused($primary, arm($dropper, pause => 'pre-commit')->start('COMMIT'));
	reconfigure($primary, 'fastnotify.replicate_channels', 'a');
	ok(wait_for_query($sender, "SELECT wait_event $WORKER", 'virtualxid'), 'holds up a new list');
	resume($primary, $dropper)->finish_query;
	ok(set_channels($primary, $standby, 'a'), 'until it has committed');
};

$_->stop for $standby, $primary;

done_testing();
