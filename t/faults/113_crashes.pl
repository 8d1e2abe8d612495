# Restarts and crashes, with backlog on disk.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => <<~'CONF');
	fastnotify.queue_memory = 1MB
	restart_after_crash = on
	remove_temp_files_after_crash = off
	CONF

sub with_backlog ()
{
	my $stuck = stuck_listener($node, 'a');
	send_series(connect_to($node), 'a', 1000);
	cmp_ok(scalar spill_files($node), '>', 0, 'there are files');
	return $stuck;
}

sub recovered_ok ($name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	wait_until(
		'the server is up',
		sub {
			eval { connect_to($node) }
		});
	baseline_ok($node, $name);
	my $stuck = with_backlog();
	$stuck->query('COMMIT');
	series_ok($stuck, 1000, 'new backlog comes back, without the old');
	return baseline_ok($node, "after $name", $stuck);
}

for my $mode (qw(fast immediate))
{
	my $stuck = with_backlog();
	connect_to($node)->query("SELECT fastnotify_subscribe('s', '{b}')");
	send_series(connect_to($node), 'b', 1000);
	$node->stop($mode);
	$node->start;
	recovered_ok("$mode shutdown");
}

for my $step (
	qw(send-announced file-write spill-written send-appended send-committed deliver-written))
{
	my $stuck = with_backlog();
	my $victim = arm(listener_on($node, 'a'), pause => $step)->start(series_sql('a', 300));
	wait_paused($node, $victim);
	kill KILL => $victim->pid;
	is($stuck->finish->{status}, undef, "SIGKILL at $step: listeners are disconnected");
	recovered_ok("SIGKILL at $step");
}

{
	my $stuck = with_backlog();
	my $idle = listener_on($node, 'b');
	my $blocked = listener_on($node, 'a');
	send_series(connect_to($node), 'a', 2000);
	wait_for_event($node, $blocked, 'ClientWrite');
	my @children = split /\n/, $idle->query('SELECT pid FROM pg_stat_activity');

	$node->kill9;
	like(
		$_->finish->{error}{message},
		qr/postmaster exit/,
		"a listener notices the postmaster's death") for $idle, $stuck;
	wait_until('all processes have exited', sub { !kill 0, @children });
	pass('so does one that waits to write');
	wait_until('the server starts', sub { $node->start(fail_ok => 1) });
	recovered_ok('postmaster killed');
}

{
	my $stuck = with_backlog();
	$node->backup('copy');
	is_deeply([ glob $node->backup_dir . '/copy/base/pgsql_tmp/*/*' ],
		[], 'a base backup has no backlog');

	$node->stop('immediate');
	$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$node->start;
	is(scalar spill_files($node), 0, 'a restart without the library removes the files too');
}

done_testing;
