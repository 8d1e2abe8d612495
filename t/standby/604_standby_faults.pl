# A standby's reader that is killed, falls behind or cannot store what it reads.
use v5.36;

use PostgreSQL::Test::Utils qw(append_to_file);
use File::Path qw(remove_tree);
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a, b', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
my $standby = standby_of($primary, 'standby', conf => <<~'CONF');
	fastnotify.queue_memory = 1MB
	fastnotify.max_queue_size = 4MB
	wal_keep_size = 0
	CONF
my $observer = connect_to($standby);

sub send_kilobytes ($channel, $size)
{
	return $sender->query("SELECT fastnotify_notify('$channel', repeat('x', 1024), false) "
		  . "FROM generate_series(1, $size)");
}

subtest 'a killed reader' => sub {
	my $listener = listener_on($standby, qw(a fence));
	my $slow = arm(connect_to($primary), pause => 'replicate-written');
	wait_paused($primary, $slow->start(notify('a', 'open')));
	$sender->query(notify('a', 'before'));
	catch_up($primary, $standby);

	my $pid = reader_pid($standby);
	$observer->query("SELECT pg_terminate_backend($pid, 60000)");
	$sender->query(notify('a', 'meanwhile'));
	resume($primary, $slow)->finish_query;
	is(until_fence($primary, $listener), 'a:before a:meanwhile a:open',
		'loses and doubles nothing');
	isnt(reader_pid($standby), $pid, 'and has a successor');
};

subtest 'a reader that is interrupted while it publishes' => sub {
	my $listener = listener_on($standby, qw(a fence));
	for my $signal (qw(INT TERM))
	{
		my $flag = pause_reader($primary, $standby, notify('a', $signal));
		kill $signal, reader_pid($standby);
		is(until_fence($primary, $listener), "a:$signal", "by SIG$signal, delivers once");
		unlink $flag;
	}
};

subtest 'a write that fails' => sub {
	my ($doomed, $spared) = (listener_on($standby, 'a'), listener_on($standby, qw(b fence)));
	my $directory = $standby->data_dir . '/base/pgsql_tmp';
	remove_tree($directory);
	append_to_file($directory, 'not a directory');
	send_kilobytes('a', 200);
	like(ending($doomed), qr/^FATAL 54000 .*could not be stored/, 'ends its listeners');
	is(until_fence($primary, $spared), '', 'and no others');
	unlink $directory;
};

subtest 'a full queue' => sub {
	my ($stuck, $healthy) = map { listener_on($standby, 'a') } 1, 2;
	$stuck->query('BEGIN');
	my $got = 0;
	for (1 .. 20)
	{
		send_kilobytes('a', 250);
		$got += () = $healthy->wait_notifications(250);
	}
	like(ending($stuck), qr/^FATAL 54000 .*queue is full/, 'ends the listener that is behind');
	is($got, 5000, 'and not one that keeps up');

	send_kilobytes('a', 5000);
	like(ending($healthy), qr/^FATAL 54000 /, 'unless a transaction cannot fit at all');
};

subtest 'a reader that is behind' => sub {
	my $listener = listener_on($standby, 'a');
	my $id = $observer->query("SELECT fastnotify_subscribe('s', '{a}')");
	with_reader_stopped(
		$standby,
		sub {
			for my $round (1 .. 3)
			{
				$sender->query($_) for 'SELECT pg_switch_wal()', notify('a', $round), 'CHECKPOINT';
				ok(wait_for_replay($primary, $standby), 'does not hold up replay');
				$observer->query('CHECKPOINT');
			}
			is(
				$observer->query(
						"SELECT lag_bytes = replay_lsn - read_lsn, lag_bytes > 2^24, lag > '0' "
					  . 'FROM pg_stat_fastnotify_standby'),
				't|t|t',
				'shows in the view');
		});
	like(ending($listener), qr/^FATAL 55000 .*WAL.*wal_keep_size/, 'ends listeners if WAL is gone');

	$listener = listener_on($standby, qw(a fence));
	is($observer->sqlstate("SELECT fastnotify_fetch('s', '$id')"), 'FN001', 'and subscriptions');
	$sender->query(notify('a', 'again'));
	is(until_fence($primary, $listener), 'a:again', 'and then serves new ones');
	ok(
		wait_for_query(
			$observer, 'SELECT state, lag_bytes, lag FROM pg_stat_fastnotify_standby',
			'reading|0|00:00:00'),
		'with no lag');
	is(
		$observer->query(
			'SET ROLE pg_checkpoint; SELECT replicate_channels IS NULL FROM pg_stat_fastnotify_standby'
		),
		't',
		'a plain role does not see the list');
	is($observer->sqlstate('SHOW fastnotify.replicate_channels'), '42501', 'nor the setting');
	$observer->query('RESET ROLE');
	is($sender->query('SELECT count(*) FROM pg_stat_fastnotify_standby'), 0,
		'a primary has no row');
};

$_->stop for $standby, $primary;

done_testing();
