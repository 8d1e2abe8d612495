# fastnotify.max_queue_size, with on_queue_full = error.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(time);

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = faulty_node('main', conf => 'fastnotify.max_queue_size = 4MB');
my $sender = connect_to($node);
$sender->query('CREATE TABLE t (n int)');

{
	my $small = stuck_listener($node, 'small');
	my $stuck = stuck_listener($node, 'a');
	my $pid = $stuck->pid;
	send_series($sender, 'small', 100);
	send_series($sender, 'a', 1600);
	cmp_ok(statistic($sender, 'queue_usage'), '<', 0.5, 'the queue is nearly half full');
	unlike(slurp_file($node->logfile), qr/WARNING/, 'no warning so far');

	my $start = time;
	send_series($sender, 'a', 500);
	my $allowed = 1 + (time - $start) / 5;
	my $log = slurp_file($node->logfile);
	like(
		$log,
		qr/WARNING:  fastnotify queue is 50% full\n.*DETAIL:  The listener with PID $pid holds/,
		'from half on, the log names the listener that holds most');
	cmp_ok(scalar(() = $log =~ /WARNING/g), '<=', $allowed, '... at a limited rate');
	baseline_ok($node, 'warning', $small, $stuck);
}

for my $kind (laggard_kinds())
{
	my $laggard = make_laggard($node, $kind, 'a');
	my $healthy = listener_on($node, 'b');
	my ($accepted, $error) = fill_queue($sender, 'a');
	is($error->{sqlstate}, '54000', "$kind: the sender is refused");
	like($error->{detail}, qr/PID @{[ $laggard->pid ]} /, '... with the pid');
	like($error->{hint}, qr/fastnotify\.max_queue_size/, '... and a hint');
	cmp_ok($accepted, '>', 2500, '... once most of the queue is used');
	cmp_ok(statistic($sender, 'memory_bytes + disk_bytes'), '<=', 4 * $MB, '... and no more');

	is(
		$sender->sqlstate(
			'INSERT INTO t VALUES (1);' . notify('b') . ';' . notify('a', 'x' x 7999)),
		'54000',
		'a transaction that adds to that backlog fails');
	is($sender->query('SELECT count(*) FROM t'), 0, '... before its commit');
	is($sender->sqlstate(notify('unheard')), '00000', 'one that nobody hears does not');
	for my $round (0 .. 19)
	{
		my %series = (from => 1 + 250 * $round, batch => 50);
		send_series($sender, 'b', 250, %series);
		series_ok($healthy, 250, 'a listener that keeps up gets more than the queue holds',
			%series);
	}

	revive($laggard, $kind);
	series_ok($laggard, $accepted, 'all that was accepted is delivered');
	send_series($sender, 'a', 1);
	series_ok($laggard, 1, 'the channel works again');
	baseline_ok($node, $kind, $laggard, $healthy);
}

{
	my $listener = listener_on($node, 'a');
	my $error = $sender->error(series_sql('a', 5000, batch => 5000));
	is($error->{sqlstate}, '54000', 'a transaction larger than the queue is refused');
	like($error->{detail}, qr/This transaction/, '... and no listener is blamed');
	baseline_ok($node, 'too large', $listener);
}

{
	my @stuck = map { stuck_listener($node, "c$_") } 0 .. 4;
	my @more = map { stuck_listener($node, "d$_") } 0 .. 9;
	my $healthy = listener_on($node, 'b');
	fill_queue($sender, "c$_") for 0 .. 4;
	my $free = statistic($sender, '(1 - queue_usage) * queue_limit');
	is(
		$sender->sqlstate(
			series_sql(q{'d' || n % 10}, 10, batch => 10, width => int($free / 10 - 200))),
		'54000',
		'one transaction cannot take the headroom by spreading over many listeners');
	send_series($sender, 'b', 10, batch => 10);
	series_ok($healthy, 10, 'headroom is left after several listeners have got stuck');
	baseline_ok($node, 'several', @stuck, @more, $healthy);
}

{
	my $stuck = stuck_listener($node, 'a');
	my $brief = stuck_listener($node, 'b');
	fill_queue($sender, 'a');
	send_series($sender, 'b', 1);
	like(
		$sender->error(series_sql('b', 900, batch => 900))->{detail},
		qr/PID @{[ $stuck->pid ]} /,
		'a transaction too large for the headroom names the listener that fills the queue');

	reconfigure($node, max_queue_size => '8MB');
	is(connect_to($node)->sqlstate(series_sql('a', 1000)), '00000', 'a reload makes room');
	baseline_ok($node, 'reload', $stuck, $brief);
}

# The first spill comes when a listener holds 8MB; a copy of all that would just fit.
{
	reconfigure($node, max_queue_size => '16600kB');
	my $stuck = stuck_listener($node, 'a');
	my $healthy = listener_on($node, 'b');
	my $spiller = arm(connect_to($node), pause => 'spill-written')->start(series_sql('a', 9000));
	wait_paused($node, $spiller);
	is(connect_to($node)->sqlstate(series_sql('b', 1000, batch => 1000)),
		'00000', 'the copy that a spill makes leaves the headroom alone');
	is(connect_to($node)->sqlstate(notify('a')),
		'00000', '... and fills no queue that is half empty');
	resume($node, $spiller)->finish_query;
	baseline_ok($node, 'spill', $stuck, $healthy);
}

done_testing;
