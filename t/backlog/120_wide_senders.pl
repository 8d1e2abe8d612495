# However many runs senders on many channels leave, the index refuses none of them.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Test;

# The index has about 45,000 cells, and a transaction takes one for each channel.
my $CHANNELS = 3000;
my $node = faulty_node('main', conf => <<~'CONF');
	max_connections = 30
	fastnotify.queue_memory = 1MB
	fastnotify.max_registry_memory = 1MB
	fastnotify.max_worker_groups = 1
	CONF
my $admin = connect_to($node);

# Its listens are not committed, which keeps the channels out of bundles.
sub listener ()
{
	my $client = connect_to($node);
	$client->query('BEGIN');
	$client->query(
		"SELECT count(fastnotify_listen('c' || g)) FROM generate_series(0, $CHANNELS - 1) g");
	return $client;
}

# The statement of the transaction with this number, which notifies each channel.
sub wide ($number, $width = 8)
{
	return series_sql(
		"'c' || n % $CHANNELS", $CHANNELS,
		from => 1 + $number * $CHANNELS,
		batch => $CHANNELS,
		width => $width);
}

sub gets_all ($client, $transactions, $width = 8)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$client->start('COMMIT')->next_message;
	return next_series_ok($client, $transactions * $CHANNELS, '... all arrive', width => $width);
}

# Runs of the second width are too long for the first round of merging.
for my $case ([ 40, 8 ], [ 16, 1000 ])
{
	my ($count, $width) = @$case;
	my $stuck = listener();
	is(scalar(grep { $admin->error(wide($_, $width)) } 0 .. $count - 1),
		0, "$count transactions pile up behind a listener");
	cmp_ok(
		spill_bytes($node), '<=',
		2 * $count * $CHANNELS * ($width + 64) + 16 * 1024 * 1024,
		'... within the bound on files');
	gets_all($stuck, $count, $width);
	baseline_ok($node, 'one sender', $stuck);
}

# Starts a sender, and tells whether it gets to its commit, and stops there.
sub gets_in ($client, $number)
{
	my $pid = $client->pid;
	arm($client, pause => 'send-appended')->start(wide($number));

	# Before PostgreSQL 17 our waits have no names.  One for a file does not sleep.
	wait_until(
		'the sender has paused or waits',
		sub {
			is_paused($node, $client)
			  || $admin->query("SELECT wait_event FROM pg_stat_activity WHERE pid = $pid") =~
			  /^(FastnotifyIndex|Extension)$/ && slurp_file("/proc/$pid/status") =~ /^State:\s+S/m;
		});
	return is_paused($node, $client);
}

{
	my $stuck = listener();
	my ($waiter, @committing);
	push @committing, $waiter while gets_in($waiter = connect_to($node), scalar @committing);
	cmp_ok(scalar @committing, '>', 10, 'committing senders fill the index');
	is($admin->sqlstate("NOTIFY unheard"), '00000', '... others go on');

	$waiter->cancel;
	is($waiter->finish->{error}{sqlstate}, '57014', '... the next waits, and can be cancelled');
	is($waiter->sqlstate("SET LOCAL lock_timeout = '50ms';" . wide(scalar @committing)),
		'55P03', '... or gives up after lock_timeout');
	ok(!gets_in($waiter = connect_to($node), scalar @committing), '... and so does another');

	resume($node, $_)->finish_query for @committing;
	wait_paused($node, $waiter);
	is(resume($node, $waiter)->finish->{error}, undef, '... until they have committed');
	gets_all($stuck, @committing + 1);
	baseline_ok($node, 'many senders', $stuck);
}

{
	my $stuck = listener();
	my $sent = 0;
	my $failing = arm(connect_to($node), error => 'spill-written');
	$sent++ until $failing->error(wide($sent));
	is($admin->sqlstate(wide($sent)), '00000', 'a sender merges after another has failed to');
	gets_all($stuck, $sent + 1);
	baseline_ok($node, 'a failed merge', $stuck);
}

# Sends with a short lock_timeout, so that a sender that waits fails with 55P03.
sub impatiently ($sql)
{
	return $admin->sqlstate("SET LOCAL lock_timeout = '50ms'; $sql");
}

{
	my $stuck = listener();
	my $narrow = "'c' || n % 200";
	send_series($admin, $narrow, 200 * 185, batch => 200, width => 400);
	my $mover = arm(connect_to($node), pause => 'spill-collected');
	$mover->start(series_sql($narrow, 200 * 18, batch => 200, width => 8));
	wait_paused($node, $mover);
	is(impatiently(wide(0)), '55P03', 'a sender waits for the streams that another is moving');
	resume($node, $mover)->finish_query;
	is($admin->sqlstate(wide(0)), '00000', '... and then gets in');
	$stuck->query('ROLLBACK; UNLISTEN *');
}

# Now there is memory for the narrow senders, which therefore take no cell of the index.
$node->append_conf('postgresql.conf', 'fastnotify.queue_memory = 16MB');
$node->restart;
$admin = connect_to($node);
{
	my $stuck = listener();
	my ($state, @committing) = ('00000');
	while ($state eq '00000' && @committing < 15)
	{
		push @committing, arm(connect_to($node), pause => 'send-appended')->start(wide(0));
		wait_paused($node, $committing[-1]);
		$state = impatiently(wide(0, 300));
	}
	is($state, '55P03', 'a sender waits for commits in memory that keep runs on disk apart');
	resume($node, $_)->finish_query for @committing;
	is($admin->sqlstate(wide(0, 300)), '00000', '... and then gets in');
}

done_testing;
