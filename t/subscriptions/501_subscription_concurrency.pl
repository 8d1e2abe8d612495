# Subscriptions beside other transactions: doubt, snapshots, other readers, and waiting.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf());
my ($reader, $other, $sender) = map { connect_to($node) } 1 .. 3;
$sender->query('CREATE TABLE t (n int)');

sub start_waiting ($client, @arguments)
{
	$client->start(wait_sql(@arguments));
	return wait_for_event($sender, $client, 'Extension');
}

subtest 'a commit in doubt' => sub {
	my $after = subscribe($reader, 'doubt', 'doubt');
	send_each($sender, 'doubt', 1);
	my $held = hold_commit($node, notify(doubt => 2));
	send_each($sender, 'doubt', 3);
	my @rows = fetch($reader, 'doubt', $after);
	is(payloads(@rows), 1, 'stops a fetch');
	is($reader->query(wait_sql('doubt', $rows[0]{id}, 0)), 'f', 'and is nothing to wait for');

	start_waiting($reader, 'doubt', $rows[0]{id});
	release_commit($held);
	is($reader->finish_query, 't', 'until it ends');
	is(payloads(fetch($reader, 'doubt', $rows[0]{id})), '2 3', 'nothing was skipped');
};

for my $level ('REPEATABLE READ', 'SERIALIZABLE')
{
	subtest "a snapshot at $level" => sub {
		my $after = subscribe($reader, $level, 'snap');
		my $insert = sub ($n) { "INSERT INTO t VALUES ($n);" . notify(snap => $n) };
		$other->query('BEGIN; SAVEPOINT s;' . $insert->(3));
		$sender->query($insert->(1));
		$reader->query("BEGIN ISOLATION LEVEL $level; SELECT 1");
		send_each($sender, 'snap', 2);
		$other->query('COMMIT');
		send_each($sender, 'snap', 4);

		my @rows = fetch($reader, $level, $after);
		is(payloads(@rows), '1 2', 'stops before a writer that was running when it was taken');
		is(scalar fetch($reader, $level, $rows[1]{id}), 0, 'and stays there');
		$reader->query("COMMIT; BEGIN ISOLATION LEVEL $level; SELECT 1");
		$sender->query($insert->(5));
		@rows = fetch($reader, $level, $rows[1]{id});
		is(payloads(@rows), '3 4', 'or one that started later');
		$reader->query('COMMIT');
		is(payloads(fetch($reader, $level, $rows[1]{id})), 5, 'the next snapshot goes on');
	};
}

subtest 'the snapshot of one statement' => sub {
	my $after = subscribe($reader, 'join', 'join');
	my $join = "SELECT payload, n FROM fastnotify_fetch('join', '$after') LEFT JOIN t ON n = 77";
	$reader->start("$join WHERE (" . wait_sql('join', $after) . ')');
	wait_for_event($sender, $reader, 'Extension');
	$sender->query('INSERT INTO t VALUES (77);' . notify(join => 'new'));
	is($reader->finish_query, '', 'gives no notification without its row');
	is($reader->query($join), 'new|77', 'the next gives both');
};

subtest 'two readers' => sub {
	my $start = subscribe($reader, 'two', 'two');
	send_each($sender, 'two', 1 .. 7);
	my @id = ($start, map { $_->{id} } fetch($reader, 'two', $start));
	my $race = sub ($first, $first_ends, $second) {
		$_->query('BEGIN') for $reader, $other;
		fetch($reader, 'two', $id[$first]);
		is($other->query(wait_sql('two', $id[$second])), 't', 'one does not wait for the other');
		fetch($other, 'two', $id[$second]);
		$reader->query($first_ends);
		$other->query('COMMIT');
		return subscribe($sender, 'two', 'two');
	};
	is($race->(2, 'COMMIT', 1), $id[2], 'the highest acknowledgement stands if it commits first');
	is($race->(3, 'COMMIT', 4), $id[4], 'or last');
	is($race->(6, 'ROLLBACK', 5), $id[5], 'but not if it is rolled back');

	$reader->query('BEGIN;' . fetch_sql('two', $id[7]));
	$other->query("SELECT fastnotify_unsubscribe('two')");
	my $again = subscribe($other, 'two', 'two');
	send_each($sender, 'two', 1 .. 9);
	$reader->query('COMMIT');
	is(scalar fetch($reader, 'two', $again), 9, 'nor does it touch a successor of that name');
};

subtest 'two subscribers' => sub {
	for my $end (qw(COMMIT ROLLBACK))
	{
		$reader->query('BEGIN');
		my $first = subscribe($reader, $end, 'x');
		$other->start("SELECT fastnotify_subscribe('$end', '{x}')");
		wait_for_event($sender, $other, 'Lock');
		$reader->query($end);
		is($other->finish_query eq $first, $end eq 'COMMIT', "take turns: $end");
	}
};

subtest 'subscribing while a sender commits' => sub {
	my $held = hold_commit($node, 'INSERT INTO t VALUES (88);' . notify('late'));
	subscribe($reader, 'unrelated', 'unrelated');
	$reader->start("SELECT fastnotify_subscribe('late', '{late}')");
	wait_for_event($sender, $reader, 'virtualxid');
	release_commit($held);
	$reader->finish_query;
	is($reader->query('SELECT count(*) FROM t WHERE n = 88'), 1, 'waits, and then sees its rows');
};

subtest 'waiting' => sub {
	my $after = subscribe($reader, 'wait', 'wait');
	is($reader->query(wait_sql('wait', $after, $_)), 'f', "a timeout of $_") for qw(0 -1s);
	is(
		$reader->query(wait_sql('wait', $after, '50ms') . ", clock_timestamp() - now() >= '50ms'"),
		'f|t',
		'lasts until its timeout');

	start_waiting($reader, 'wait', $after, '100000 years');
	$reader->cancel;
	is($reader->finish->{error}{sqlstate}, '57014', 'can be cancelled');
	is($reader->sqlstate('SET LOCAL statement_timeout = 10;' . wait_sql('wait', $after)),
		'57014', 'obeys statement_timeout');

	my $doomed = connect_to($node);
	start_waiting($doomed, 'wait', $after);
	$sender->query('SELECT pg_terminate_backend(' . $doomed->pid . ')');
	is($doomed->finish->{error}{sqlstate}, '57P01', 'can be terminated');

	start_waiting($_, 'wait', $after) for $reader, $other;
	wait_asleep($reader);
	my $woken = times_woken($reader);
	send_each($sender, 'two', 1 .. 20);
	is(times_woken($reader), $woken, 'sleeps through other traffic');
	send_each($sender, 'wait', 'x');
	is($_->finish_query, 't', 'a notification wakes each waiter') for $reader, $other;
	is($reader->query(wait_sql('wait', $after)), 't', 'and spares the next the wait');

	start_waiting($reader, 'wait', (fetch($reader, 'wait', $after))[0]{id});
	$other->query("SELECT fastnotify_unsubscribe('wait')");
	is($reader->finish->{error}{sqlstate}, 'FN001', 'dropping the subscription ends a wait');
};

done_testing();
