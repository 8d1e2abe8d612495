# What goes wrong for only a moment does not end a standby's listeners.
use v5.36;

use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

# Without launchers, only the worker and sessions can declare the list.
my $primary = new_primary(
	'primary', 'a, b',
	preload => 'fastnotify_faults, fastnotify',
	conf => 'max_logical_replication_workers = 0');
my $standby = standby_of($primary, 'standby');

# The server removes a segment, and then renames the archive's copy into its place.
subtest 'a segment that is being replaced' => sub {
	my $listener = listener_on($standby, qw(a fence));
	my $observer = connect_to($standby);
	my $pid = reader_pid($standby);
	my $path;
	with_reader_stopped(
		$standby,
		sub {
			my $sender = connect_to($primary);
			$sender->query($_) for 'SELECT pg_switch_wal()', "NOTIFY a, 'kept'";
			$path =
				$standby->data_dir
			  . '/pg_wal/'
			  . $sender->query('SELECT pg_walfile_name(pg_current_wal_lsn())');
			wait_for_replay($primary, $standby);
			ok(rename($path, "$path.away"), 'is missing');
		});
	wait_for_query($observer, "SELECT wait_event_type FROM pg_stat_activity WHERE pid = $pid",
		'Timeout');
	ok(rename("$path.away", $path), 'and comes back');
	is(until_fence($primary, $listener), 'a:kept', 'is waited for');
};

# The checkpointer and the background writer can each write one at once.
subtest 'snapshot records ahead of the list, after a promotion' => sub {
	my $cascaded = standby_of($standby, 'cascaded');
	my $listener = listener_on($cascaded, qw(a fence));
	my ($local, $open) = (listener_on($standby, 'b'), connect_to($standby));
	my $pause = pause_reader($primary, $standby, 'NOTIFY b');
	$open->query('BEGIN');
	$standby->promote;
	$open->query('CHECKPOINT') for 1, 2;
	my $end = $open->query('SELECT pg_current_wal_flush_lsn()');
	wait_for_query($cascaded, "SELECT read_lsn >= '$end' FROM pg_stat_fastnotify_standby");
	unlink $pause;
	connect_to($standby)->query('NOTIFY a');
	is(until_fence($standby, $listener), 'a:', 'are no proof that there is none');
	$cascaded->stop;
};

$_->stop for $standby, $primary;

done_testing();
