# fastnotify_take() and acknowledging exactly once, for both kinds of subscription.

use v5.36;
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf() . "max_prepared_transactions = 1\n");
my ($one, $two, $three, $sender) = map { connect_to($node) } 1 .. 4;
my $serial = 0;

# Runs a subtest for each kind, with a new subscription to a channel of the same name.
sub for_both_kinds ($title, $code)
{
	for my $kind (qw(plain durable))
	{
		my $name = 's' . ++$serial;
		my $after = subscribe_as($kind, $sender, $name, $name);

		# t/durable/760_retries.pl has the delays.
		$sender->query("SELECT fastnotify_configure('$name', retry_delay => '0')")
		  if $kind eq 'durable';
		subtest "$title ($kind)" => sub { $code->($name, $after) };
	}
	return;
}

sub start_waiting ($client, $name)
{
	$client->start("SELECT fastnotify_wait('$name', NULL, '1h')");
	return wait_for_event($sender, $client, 'Extension');
}

for_both_kinds 'a commit acknowledges, a rollback frees' => sub ($name, $after) {
	is(take($one, $name), '', 'nothing at first');
	send_range($sender, $name, 1, 8);
	is(take($one, $name, 0), '', 'a max_count of 0 takes nothing');
	is(take($one, $name, 2), '1 2', 'the oldest come first');

	$one->query('BEGIN');
	is(take($one, $name, 2), '3 4', 'one taker holds some');
	is(take($two, $name, 2), '5 6', 'and another goes past them');
	is(
		view_of($sender, $name, 'pending, pending_bytes, taken, delivered'),
		'4|' . 4 * (1 + length $name) . '|2|4',
		'the view counts them');
	is($one->sqlstate("PREPARE TRANSACTION 'x'"), '0A000', 'a taker cannot be prepared');

	is(take($two, $name), '3#2', 'what has failed comes singly');
	$one->query('BEGIN; SAVEPOINT s');
	is(take($one, $name), '4#2', 'and in order');
	$one->query('ROLLBACK TO s');
	is(take($two, $name), '4#3', 'a savepoint frees at once');
	is(take($one, $name), '7 8', 'new rows come together again');
	$one->query('COMMIT');
	is(take($two, $name), '', 'nothing is left');
	is(view_of($sender, $name, 'pending, pending_bytes, taken, delivered'), '0|0|0|8', 'nor shown');
};

for_both_kinds 'the columns are those of a fetch' => sub ($name, $after) {
	send_each($sender, $name, 'x');
	my $fetched = $one->query(fetch_sql($name, $after));
	is($one->query("SELECT * FROM fastnotify_take('$name')"), "$fetched|1", 'and attempts');
	is($one->sqlstate(fetch_sql($name, $after)), 'FN001', 'the older id is a gap');
	is($one->sqlstate("SELECT fastnotify_take('$name', $_)"), '22023', "max_count $_")
	  for -1, 'NULL';
};

for_both_kinds 'a taker that loses a race takes the next rows' => sub ($name, $after) {
	send_range($sender, $name, 1, 4);
	my $slow = arm(connect_to($node), pause => 'read-claiming')->start(take_sql($name, 3));
	wait_paused($node, $slow);
	is(take($two, $name, 2), '1 2', 'the faster one is not held up');
	is(resume($node, $slow)->finish_query, '3 4', 'and nothing is given out twice');
};

# Waiters also look for themselves every 250 ms, and would find a row that the test is slow to
# take.  So they are held until it is taken.  Being woken raises an error, to tell it from a look.
for_both_kinds 'a row wakes only one of those who wait to take' => sub ($name, $after) {
	my ($first, @others) = map { connect_to($node) } 1 .. 3;
	for my $waiter ($first, @others)
	{
		is($waiter->query("SELECT fastnotify_wait('$name', NULL, '10ms')"),
			'f', 'without a row, a wait times out');
		arm($waiter, error => 'wait-woken');
		arm($waiter, pause => 'wait-timed-out')
		  ->start("SELECT fastnotify_wait('$name', NULL, '1h')");
		wait_paused($node, $waiter);
	}
	send_each($sender, $name, 1);
	is($one->query('BEGIN;' . take_sql($name)), 1, 'a row is sent and taken');
	resume($node, $_) for $first, @others;
	is($first->finish->{error}{message}, 'fault at wait-woken', 'the first waiter was woken');
	for my $waiter (@others)
	{
		wait_for_event($sender, $waiter, 'Extension');
		$waiter->cancel;
		is($waiter->finish->{error}{sqlstate}, '57014', 'another looks, and goes on waiting');
	}
	$one->query('COMMIT');
};

for_both_kinds 'waiting to take' => sub ($name, $after) {
	start_waiting($one, $name);
	send_each($sender, $name, 1);
	is($one->finish_query, 't', 'a row wakes a waiter');

	my $holder = connect_to($node);
	is($holder->query('BEGIN;' . take_sql($name)), 1, 'another connection takes it');
	start_waiting($_, $name) for $two, $three;
	close $holder->handle;
	is($_->finish_query, 't', 'a lost connection wakes one, and the next if it does not take')
	  for $two, $three;
	is(take($one, $name), '1#2', 'the row is free');
};

for_both_kinds 'a fetch beside a taker' => sub ($name, $after) {
	send_range($sender, $name, 1, 4);
	my @rows = fetch($two, $name, $after);
	is($one->query('BEGIN;' . take_sql($name, 2)), '1 2', 'a taker holds two');
	is(payloads(fetch($two, $name, $rows[2]{id})), 4, 'a fetch acknowledges past them');
	$one->query('ROLLBACK');
	is(drain_all($one, $name), '1#2 2#2 4', 'but not them');
};

for_both_kinds 'of two that fetch and acknowledge the same rows' => sub ($name, $after) {
	my $read = sub ($client) {
		$client->query('BEGIN');
		return (fetch($client, $name, $after))[-1]{id};
	};
	send_each($sender, $name, 1);
	my ($last) = map { $read->($_) } $one, $two, $three;
	fetch($one, $name, $last, 0);
	is($two->sqlstate(fetch_sql($name, $last, 0)), '40001', 'one fails while the other is open');
	is($sender->sqlstate('BEGIN;' . fetch_sql($name, $last)), '00000',
		'passing the id is harmless');
	$sender->query('ROLLBACK');
	$one->query('COMMIT');
	is($three->sqlstate(fetch_sql($name, $last, 0)), '40001', 'and once it has committed');
	$_->query('ROLLBACK') for $two, $three;
	is($two->sqlstate(fetch_sql($name, $last)), '00000', 'the last id stays harmless');

	send_each($sender, $name, 2);
	$after = $last;
	($last) = map { $_->{id} } fetch($one, $name, $after);
	my $committing = hold_commit($node,
		fetch_sql($name, $after) . ';' . fetch_sql($name, $last, 0) . '; SELECT txid_current()');
	is($one->query("SELECT fastnotify_subscribe('$name', resume => true)"),
		$after, 'a reader that reconnects during its commit resumes before it');
	is($one->sqlstate(fetch_sql($name, $read->($one), 0)), '40001', 'and cannot repeat the work');
	$one->query('ROLLBACK');
	release_commit($committing);
	is(view_of($sender, $name, 'pending, delivered'), '0|2', 'each was acknowledged once');
};

for_both_kinds 'a wait holds no snapshot' => sub ($name, $after) {
	my $xmin = 'SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = ' . $one->pid;
	my $call = "fastnotify_wait('$name', NULL, '1h')";
	my %holds_none = (
		"SELECT $call" => 't',
		"SELECT * FROM $call" => 't',
		"BEGIN; SELECT $call" => 't',
		"BEGIN; SELECT pg_export_snapshot(); SELECT $call" => 'f',
		"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT $call" => 'f',
		"BEGIN; DECLARE c CURSOR FOR TABLE pg_class; SELECT $call" => 'f',
		"SELECT $call, (SELECT count(*) FROM pg_class)" => 'f',
		"DO \$\$ BEGIN PERFORM $call; END \$\$" => 'f');
	for my $sql (sort keys %holds_none)
	{
		$one->start($sql);
		wait_for_event($sender, $one, 'Extension');
		is($sender->query($xmin), $holds_none{$sql}, $sql);
		send_each($sender, $name, 1);
		$one->finish_query;
		is($one->query(take_sql($name) . '; COMMIT') . take($one, $name), 1,
			'and reads afterwards');
	}
};

for_both_kinds 'many takes in one transaction' => sub ($name, $after) {
	send_range($sender, $name, 1, 3000);
	$one->query(<<~"SQL");
		DO \$\$ BEGIN FOR i IN 1 .. 3000 LOOP BEGIN
			PERFORM fastnotify_take('$name', 1);
			IF i % 1000 = 0 THEN RAISE 'undone'; END IF;
		EXCEPTION WHEN raise_exception THEN END; END LOOP; END \$\$
		SQL
	is(drain_all($one, $name), '2998#2 2999 3000', 'follow their savepoints');
};

subtest 'with no room for more runs' => sub {
	subscribe($sender, "full$_", 'full') for 0 .. 16;
	send_range($sender, 'full', 1, 66_000);

	# Each block is a subtransaction, and so a run.
	$three->query(<<~'SQL');
		BEGIN;
		DO $$ BEGIN FOR n IN 1 .. 16 LOOP LOOP BEGIN
			PERFORM fastnotify_take('full' || n, 1);
		EXCEPTION WHEN program_limit_exceeded THEN EXIT; END; END LOOP; END LOOP; END $$
		SQL
	my @failed;
	$one->query('BEGIN');
	while (my $row = $one->run(take_sql('full0', 2))->{rows}[0])
	{
		push @failed, map { "$_#2" } split ' ', $row->[0];
		last if $two->error(take_sql('full0', 1));
	}
	$one->query('ROLLBACK');
	cmp_ok(scalar @failed, '<', 100, 'a take is refused');
	is(join(' ', map { take($two, 'full0') } @failed), "@failed", 'but never of the oldest row');
	$three->query('ROLLBACK');
};

is($one->sqlstate("SELECT fastnotify_take('nothing')"), 'FN001', 'no subscription is a gap');

done_testing();
