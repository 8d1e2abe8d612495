# Order for each channel among parallel takers.

use v5.36;
use Test::More;

use Fastnotify::Failures;
use Fastnotify::Faults;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my ($one, $two, $three, $admin) = map { connect_to($node) } 1 .. 4;

sub ordered ($name, @options)
{
	return outbox($admin, $name, 'ordered => true', "retry_delay => '1h'", @options);
}

sub holds ($client, @arguments)
{
	$client->query('BEGIN');
	return take($client, @arguments);
}

# Leaves a lane that is ready with these rows of channel "a", by failing one in front of them.
sub fill_lane ($name, @payloads)
{
	send_keyed($admin, $name, 'a0', @payloads);
	fail_next($one, $name, "'1h'");
	take($one, $name);
	return act_on($one, $name, discard => 'a0');
}

subtest 'one transaction at a time has a channel' => sub {
	my $name = ordered('held');
	send_keyed($admin, $name, qw(a1 b1 a2 c1 b2 a3 c2));
	is(holds($one, $name, 1), 'a1', 'a taker holds a channel');
	is(holds($two, $name, 2), 'b1 c1', 'another gets other channels');
	is(take($three, $name), '', 'and a third nothing');
	is(take($two, $name), 'b2 c2', 'a taker can go on with its own');
	$three->start("SELECT fastnotify_wait('$name', NULL, '1h')");
	wait_for_event($admin, $three, 'Extension');
	$one->query('COMMIT');
	is($three->finish_query, 't', 'a commit wakes a waiter');
	$two->query('ROLLBACK');
	is(drain_all($three, $name), 'b1#2 a2 c1#2 b2#2 a3 c2#2', 'a rollback keeps the order');
	is(view_of($admin, $name, 'pending, delivered'), '0|7', 'all is counted');
	is($one->sqlstate(fetch_sql($name, subscribe($admin, $name, 'x'))),
		'55000', 'a fetch is refused');
};

subtest 'a retry gives back the later rows of its channel' => sub {
	my $name = ordered('back', 'max_attempts => 2');
	send_keyed($admin, $name, qw(a1 a2 b1 a3 a4 b2 a5));
	$one->query('BEGIN');
	my $ids = take_ids($one, $name, 5);
	$one->query("SELECT fastnotify_retry('$name', '$ids->{$_}')") for qw(a4 a2 a3);
	is(take($one, $name), 'b2', 'the transaction gets no more of it');
	$one->query('COMMIT');
	is(failed($admin, $name), 'a2#1', 'only the first has failed');
	is(fail_next($one, $name), 'a2#2', 'it comes back');
	send_keyed($admin, $name, qw(a6 b3));
	is(drain_all($one, $name), 'b3', 'once dead, it blocks its channel and no other');
	is(view_of($admin, $name, 'pending, waiting, dead, delivered'), '5|0|1|4', 'says the view');
	act_on($admin, $name, discard => 'a2');

	$one->query('BEGIN');
	$ids = take_ids($one, $name, 3);
	is(join(' ', sort keys %$ids), 'a3 a4 a5', 'a discard unblocks it');
	$one->query("SELECT fastnotify_retry('$name', '$ids->{a4}'); COMMIT");
	is(drain_all($one, $name), 'a4#2 a5 a6', 'rows that were set aside are given back likewise');
	is(view_of($admin, $name, 'pending, delivered'), '0|8', 'and counted once');
};

subtest 'a batch from a lane that fails comes singly' => sub {
	my $name = ordered('batch', 'max_attempts => 1');
	fill_lane($name, qw(a1 a2 a3 a4 a5));
	is(rolled_back($one, $name, 3), 'a1 a2 a3', 'it is rolled back');
	is(join('/', map { take($one, $name) } 1 .. 4), 'a1#2/a2#2/a3#2/a4 a5', 'and none is dead');
};

subtest 'rows behind a slow taker' => sub {
	my $name = ordered('slow');
	send_keyed($admin, $name, qw(a1 a2));
	is(holds($one, $name), 'a1 a2', 'a taker holds a channel');
	send_range($admin, "$name.a", 1, 5000);
	send_keyed($admin, $name, 'b1');
	is(take($two, $name), 'b1', 'another gets past all behind it');
	wait_for_query($admin,
			"SELECT count(*) = 5000 FROM (TABLE fastnotify_data.fastnotify_durable_log_0 UNION ALL"
		  . " TABLE fastnotify_data.fastnotify_durable_log_1) l"
		  . " WHERE kind = 'w' AND messages[1] = '$name.a'");
	is(take($two, $name), '', 'which is set aside, and stays blocked');
	$one->query('ROLLBACK');
	is(fail_next($two, $name), 'a1#2', 'the rows that the first gives up come before it');
	act_on($two, $name, retry => 'a1');
	is(drain_all($two, $name), join(' ', 'a1#3', 'a2#2', 1 .. 5000), 'wherever each is');
};

subtest 'a rollback after a taker has gone by' => sub {
	my $name = ordered('race');
	send_keyed($admin, $name, qw(a1 a2));
	holds($one, $name, 1);
	arm($two, pause => 'order-claiming')->start(take_sql($name));
	wait_paused($node, $two);
	$one->query('ROLLBACK');
	resume($node, $two);
	is($two->finish_query, 'a1#2', 'does not let it have the next row first');
};

subtest 'a rollback to a savepoint, by a taker that keeps the channel' => sub {
	my $name = ordered('savepoint');
	send_keyed($admin, $name, qw(a1 a2 a3));
	holds($one, $name, 1);
	is($one->query('SAVEPOINT s;' . take_sql($name, 1)), 'a2', 'frees its later row');
	arm($two, pause => 'order-claiming')->start(take_sql($name));
	wait_paused($node, $two);
	$one->query('ROLLBACK TO s; COMMIT');
	resume($node, $two);
	is($two->finish_query, 'a2#2', 'which one that has gone by does not overtake');
};

subtest 'a discard of a row that the transaction has taken' => sub {
	my $name = ordered('dropped');
	send_keyed($admin, $name, qw(a1 a2 a3 a4));
	rolled_back($one, $name, 1);
	$one->query('BEGIN');
	my $id = take_ids($one, $name)->{a1};
	is(take($one, $name, 1), 'a2', 'with a later one');
	$one->query("SELECT fastnotify_discard('$name', '$id'); COMMIT; BEGIN");
	my $ids = take_ids($one, $name);
	is(join(' ', sort keys %$ids), 'a3 a4', 'does not give that back');
	$one->query("SELECT fastnotify_$_('$name', '$ids->{a3}')") for qw(retry discard);
	$one->query('COMMIT');
	is(drain_all($one, $name), 'a4', 'unless a retry has');
};

subtest 'a retry after a taker has looked for lanes' => sub {
	my $name = ordered('lookup');
	send_keyed($admin, $name, qw(a1 a2));
	arm($two, pause => 'order-claiming')->start(take_sql($name));
	wait_paused($node, $two);
	fail_next($one, $name, "'1h'");
	resume($node, $two);
	is($two->finish_query, '', 'does not either');
};

subtest 'a lane that is emptied after a taker has read it' => sub {
	my $name = ordered('twice');
	fill_lane($name, qw(a1 a2));
	arm($two, pause => 'lane-holding')->start(take_sql($name));
	wait_paused($node, $two);
	is(take($one, $name), 'a1 a2', 'goes to one taker');
	resume($node, $two);
	is($two->finish_query, '', 'and not to the other');
};

subtest 'a lane that is emptied while rows are put behind it' => sub {
	my $name = ordered('behind');
	send_keyed($admin, $name, qw(a1 a2));
	fail_next($one, $name);
	is(holds($one, $name), 'a1#2', 'one taker has its only row');
	arm($two, pause => 'lanes-set-aside')->start(take_sql($name));
	wait_paused($node, $two);
	$one->start('COMMIT');
	wait_for_query($admin,
		"SELECT state = 'idle' OR wait_event_type = 'Lock' FROM pg_stat_activity WHERE pid = "
		  . $one->pid);
	resume($node, $two);
	$_->finish_query for $one, $two;
	is(take($one, $name), 'a2', 'and the next is not lost');
};

subtest 'a lane that is passed over just after its taker has committed' => sub {
	my $name = ordered('after');
	fill_lane($name, qw(a1 a2));
	arm($one, pause => 'claims-settled')->start(take_sql($name, 1));
	wait_paused($node, $one);
	is(take($two, $name), '', 'is still held');
	resume($node, $one);
	is($one->finish_query . ' ' . take($two, $name), 'a1 a2', 'and is found again');
};

subtest 'a lane that falls due during a sweep' => sub {
	my $name = ordered('sweep');
	send_keyed($admin, $name, qw(a1 b1));
	fail_next($one, $name);
	act_on($one, $name, discard => 'a1');
	arm($two, pause => 'lanes-swept')->start(take_sql($name, 1));
	wait_paused($node, $two);
	is(fail_next($one, $name), 'b1', 'a row fails');
	resume($node, $two);
	is(join('', $two->finish_query, take($one, $name)), 'b1#2', 'and is found');
};

subtest 'switching order on' => sub {
	my $name = outbox($admin, 'switch');
	send_keyed($admin, $name, qw(a1 a2 a3));
	holds($one, $name, 1);
	$two->start("BEGIN; SELECT fastnotify_configure('$name', ordered => true)");
	ok(wait_for_event($admin, $two, 'virtualxid'), 'waits for open takers');
	$three->start('BEGIN;' . take_sql($name, 1));
	ok(wait_for_event($admin, $three, 'advisory'), 'and new ones wait for it');
	$one->query('COMMIT');
	$two->finish_query;
	$two->query('COMMIT');
	is($three->finish_query, 'a2', 'they then take');
	is(take($one, $name), '', 'in order');
	is($three->sqlstate("SELECT fastnotify_configure('$name', false)"), '55000', 'a taker cannot');
	$three->query('ROLLBACK');
};

subtest 'a transaction that holds too many channels' => sub {
	my $name = ordered('wide');
	$admin->query("SELECT count(pg_notify('$name.' || n, '')) FROM generate_series(1, 60000) n");
	my $count = "SELECT count(*) FROM fastnotify_take('$name', 100000)";
	my $first = $one->query("BEGIN; $count");
	cmp_ok($first, '>=', 24_000, 'gets a part');
	is($two->query("SELECT count(*) FROM fastnotify_take('$name', 5000)"), 5000, 'leaves room');
	is($one->sqlstate($count), '54000', 'and is refused more');
	$one->query('ROLLBACK');
};

done_testing();
