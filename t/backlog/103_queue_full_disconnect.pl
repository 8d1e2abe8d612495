# fastnotify.max_queue_size, with on_queue_full = disconnect.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => <<~'CONF');
	fastnotify.max_queue_size = 4MB
	fastnotify.queue_memory = 1MB
	fastnotify.on_queue_full = disconnect
	CONF
my $sender = connect_to($node);
my $REASON = qr/terminating connection because the fastnotify queue is full/;

# Returns how many listeners were ended since the last call.
sub disconnects ()
{
	my $count = statistic($sender, 'queue_full_disconnects');
	$sender->query('SELECT fastnotify_stats_reset()');
	return $count;
}

for my $kind (laggard_kinds())
{
	my $laggard = make_laggard($node, $kind, 'a');
	my $modest = stuck_listener($node, 'b');
	my $pid = $laggard->pid;
	send_series($sender, 'b', 500);
	is($sender->sqlstate(series_sql('a', 10_000)), '00000', "$kind: the sender goes on");
	is(disconnects(), 1, 'one listener is ended');
	cmp_ok(statistic($sender, 'queue_usage'), '<', 0.2, 'its backlog is freed without its help');

	thaw($laggard) if $kind =~ /^frozen/;
	wait_for_exit($laggard);
	like(slurp_file($node->logfile), qr/\[$pid\] .*FATAL:  $REASON/, 'the log says why');
	my $result = $laggard->finish;
	if ($kind !~ /not reading/)
	{
		is($result->{error}{sqlstate}, '54000', 'the client is told');
		like($result->{error}{message}, $REASON, '... why');
	}
	my @numbers = map { $_->{payload} =~ /(\d+)/ } $laggard->take_notifications;
	is("@numbers", "@{[ 1 .. @numbers ]}", 'what it got has no gap');

	$modest->query('COMMIT');
	series_ok($modest, 500, 'a listener that was less far behind loses nothing');
	baseline_ok($node, $kind, $modest);
}

{
	my @stuck = map { stuck_listener($node, 'a') } 1 .. 3;
	send_series($sender, 'a', 5000);
	is($_->finish->{error}{sqlstate}, '54000', 'all who share the backlog are ended') for @stuck;
	is(disconnects(), 3, '... and counted');
	baseline_ok($node, 'shared');
}

{
	my $listener = stuck_listener($node, 'a');
	send_series($sender, 'a', 1);
	is($sender->sqlstate(series_sql('a', 5000, batch => 5000)),
		'54000', 'a transaction larger than the queue is refused');
	is(disconnects(), 0, '... and ends nobody');
	baseline_ok($node, 'too large', $listener);
}

for my $step ('send-stored', 'send-appended')
{
	my @listeners = map { stuck_listener($node, $_) } qw(a b), ('bystander') x 8;

	# Their backlog is small, though it would be large if it counted for each of them.
	send_series($sender, 'bystander', 100);
	my $large = arm(connect_to($node), pause => $step)->start(series_sql('a', 2800, batch => 2800));
	wait_paused($node, $large);
	is($sender->sqlstate(series_sql('b', 1000, batch => 1000)),
		'54000', "a queue that is full of a transaction at $step refuses another");
	is(disconnects(), 0, '... and ends nobody, which would free nothing');
	resume($node, $large)->finish_query;
	baseline_ok($node, $step, @listeners);
}

{
	my ($leaving, $bystander, $recipient) = map { stuck_listener($node, $_) } qw(a bystander b);
	send_series($sender, 'bystander', 600);
	send_series($sender, 'a', 2000);
	$leaving->disconnect;
	is($sender->sqlstate(series_sql('b', 1000, batch => 1000)),
		'00000', 'a sender goes on while the worst laggard leaves');
	$bystander->query('COMMIT');
	series_ok($bystander, 600, '... and does not end the next in line');
	disconnects();
	baseline_ok($node, 'leaving', $bystander, $recipient);
}

{
	my $quiet = connect_to($node, parameters => { log_min_messages => 'panic' });
	$quiet->query("SELECT fastnotify_listen('a'); COMMIT; BEGIN");
	send_series($sender, 'a', 5000);
	like(
		join(' ', @{ $quiet->finish->{error} }{qw(severity sqlstate message hint)}),
		qr/^FATAL 54000 $REASON.* Notifications were discarded/,
		'the client is told why, whatever is logged');
	baseline_ok($node, 'not logged');
}

{
	my $self = stuck_listener($node, 'a');
	send_series($sender, 'a', 2800);
	is($self->sqlstate(notify('a', 'x' x 500_000) . '; COMMIT'),
		'54000', 'a sender can be its own laggard');
	wait_for_exit($self);
	baseline_ok($node, 'self');
}

{
	my $self = stuck_listener($node, 'a');
	$sender->query(notify('a', 'x' x 400_000)) for 1 .. 7;
	my ($file) = spill_files($node);
	unlink $file and mkdir $file or BAIL_OUT("could not replace $file: $!");
	is($self->sqlstate(notify('a', 'x' x 500_000) . '; COMMIT'),
		'54000', '... also with a file that cannot be removed');
	wait_for_exit($self);
	is(statistic($sender, 'disk_bytes'), 0, 'its termination waits until its backlog is freed');
	rmdir $file;
}

done_testing;
