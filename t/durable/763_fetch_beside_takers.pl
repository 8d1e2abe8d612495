# A fetch treats rows that takers have failed as unacknowledged, wherever they are stored.

use v5.36;
use Test::More;

use Fastnotify::Failures;
use Fastnotify::Faults;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my ($taker, $fetcher, $admin) = map { connect_to($node) } 1 .. 3;

subscribe_as(durable => $admin, 'other', 'other');

# Sends these rows among those of another subscription, and returns the id before them.
sub prepare ($name, @payloads)
{
	outbox($admin, $name, "retry_delay => '1h'");
	my $after = resume_id($admin, $name);
	for (@payloads)
	{
		send_each($admin, 'other', $_);
		take($admin, $name) if $_ eq $payloads[0];
		send_keyed($admin, $name, $_);
	}
	return $after;
}

sub resume_id ($client, $name)
{
	return $client->query("SELECT fastnotify_subscribe('$name', NULL, resume => true)");
}

# Makes so many rows wait, and with "stores" has a commit set them aside.
sub fail_twice ($name, $count, $stores = 1)
{
	rolled_back($taker, $name, 1) for 1 .. 2 * $count;
	$taker->query("SELECT fastnotify_wait('$name', NULL, '0')") if $stores;
	return;
}

sub ids ($name, $after)
{
	return { map { $_->{payload} => $_->{id} } fetch($fetcher, $name, $after) };
}

subtest 'rows that wait' => sub {
	my $name = 'waiting';
	my $after = prepare($name, qw(a1 a2 a3 a4 a5));
	fail_twice($name, 3);
	is(payloads(fetch($fetcher, $name, $after)), 'a1 a2 a3 a4 a5', 'are fetched in order');
	is(payloads(fetch($fetcher, $name, $after, 2)), 'a1 a2', 'up to max_count');
	is(resume_id($fetcher, $name), $after, 'the last acknowledged id has not moved');

	my $ids = ids($name, $after);
	$fetcher->query('BEGIN');
	is(payloads(fetch($fetcher, $name, $ids->{a2})), 'a3 a4 a5', 'an id of theirs goes on');
	is(resume_id($fetcher, $name), $ids->{a2}, 'and is the last acknowledged one');
	$fetcher->query('ROLLBACK');
	is(failed($admin, $name), 'a1#2 a2#2 a3#2', 'a rollback of that changes nothing');

	fetch($fetcher, $name, $ids->{a1}, 0);
	is(view_of($admin, $name, 'pending, waiting, delivered'), '4|2|1', 'a commit acknowledges');
	is($fetcher->sqlstate(fetch_sql($name, $after)), 'FN001', 'so that an older id is a gap');

	$node->restart;
	($taker, $fetcher, $admin) = map { connect_to($node) } 1 .. 3;
	is(payloads(fetch($fetcher, $name, $ids->{a1})), 'a2 a3 a4 a5', 'a restart keeps all that');
	is(payloads(fetch($fetcher, $name, $ids->{a4})), 'a5', 'one id acknowledges both kinds');
	is(failed($admin, $name) . drain_all($taker, $name), 'a5', 'for takers too');
};

subtest 'a wait with an id' => sub {
	my $after = prepare('wait', 'a1');
	fail_twice('wait', 1);
	is($fetcher->query(wait_sql('wait', $after, 0)), 't', 'finds a row that is set aside');
	is($fetcher->query(wait_sql('wait', ids('wait', $after)->{a1}, 0)), 'f', 'and none after it');
};

subtest 'a row that a taker has too' => sub {
	my $name = 'contested';
	my $after = prepare($name, 'a1');
	fail_twice($name, 1);
	act_on($admin, $name, retry => 'a1');
	$fetcher->query('BEGIN');
	my $id = ids($name, $after)->{a1};
	$taker->query('BEGIN;' . take_sql($name));
	is($fetcher->sqlstate(fetch_sql($name, $id)), '40001', 'is not handled by both');
	$fetcher->query('ROLLBACK');
	fetch($fetcher, $name, $id);
	$taker->query('ROLLBACK');
	is(failed($admin, $name), 'a1#3', 'nor acknowledged while it is held');
	fetch($fetcher, $name, $id);
	is(view_of($admin, $name, 'pending, waiting'), '0|0', 'but afterwards');
};

subtest 'a row that is just being set aside' => sub {
	my $name = 'moving';
	my $id = ids($name, prepare($name, 'a1'))->{a1};
	fail_twice($name, 1, 0);
	arm($taker, pause => 'lanes-set-aside')->start(take_sql($name));
	wait_paused($node, $taker);
	$fetcher->start(fetch_sql($name, $id));
	wait_for_query($admin,
		"SELECT state = 'idle' OR wait_event_type = 'Lock' FROM pg_stat_activity WHERE pid = "
		  . $fetcher->pid);
	resume($node, $taker);
	$_->finish_query for $taker, $fetcher;
	is(view_of($admin, $name, 'pending, waiting'), '0|0', 'is acknowledged all the same');
};

subtest 'an old snapshot' => sub {
	my $after = prepare('snapshot');
	$fetcher->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	send_keyed($admin, 'snapshot', 'a1');
	fail_twice('snapshot', 1);
	is(payloads(fetch($fetcher, 'snapshot', $after)), '', 'gets no row whose sender it cannot see');
	$fetcher->query('COMMIT');
};

subtest 'more rows than are read at a time' => sub {
	my $after = prepare('many');
	send_range($admin, 'many.a', 1, 3000);
	$taker->query(
		"SELECT count(fastnotify_retry('many', id, '1h')) FROM fastnotify_take('many', 2500)");
	my @rows = fetch($fetcher, 'many', resume_id($fetcher, 'many'), 10_000);
	is(join(' ', map { $_->{payload} + 0 } @rows), join(' ', 1 .. 3000), 'are fetched');
	fetch($fetcher, 'many', $rows[-1]{id});
	is(view_of($admin, 'many', 'pending, delivered'), '0|3000', 'and acknowledged');
};

subtest 'fetchers and failing takers at once' => sub {
	outbox($admin, 'mixed', "retry_delay => '20ms'");
	send_range($admin, 'mixed.a', 100 * $_ + 1, 100 * $_ + 100) for 0 .. 19;
	$admin->query(<<~'SQL');
		CREATE TABLE handled (n int);
		CREATE PROCEDURE work(fetches bool, seed float8) LANGUAGE plpgsql AS $$
		DECLARE
			after text;
			r record;
		BEGIN
			PERFORM setseed(seed);
			WHILE (SELECT count(*) FROM handled) < 2000 LOOP
				IF fetches THEN
					after := fastnotify_subscribe('mixed', NULL, resume => true);
					COMMIT;
				END IF;
				BEGIN
					IF fetches THEN
						FOR r IN SELECT * FROM fastnotify_fetch('mixed', after, 5) LOOP
							INSERT INTO handled VALUES (r.payload::int);
							after := r.id;
						END LOOP;
						PERFORM fastnotify_fetch('mixed', after, 0);
					ELSE
						INSERT INTO handled SELECT payload::int FROM fastnotify_take('mixed', 5);
					END IF;
					IF random() < (CASE WHEN fetches THEN 0.3 ELSE 0.9 END) THEN RAISE 'failed'; END IF;
				EXCEPTION WHEN raise_exception OR serialization_failure OR SQLSTATE 'FN001' THEN
				END;
				COMMIT;
			END LOOP;
		END $$;
		SQL
	my @workers =
	  map { connect_to($node)->start('CALL work(' . ($_ < 2 ? 'true' : 'false') . ", 0.$_)") }
	  0 .. 3;
	$_->finish_query for @workers;
	is($admin->query('SELECT count(*), count(DISTINCT n) FROM handled'),
		'2000|2000', 'handle each row once');
	is(view_of($admin, 'mixed', 'pending, waiting, delivered'), '0|0|2000', 'and leave none');
};

subtest 'a dead row' => sub {
	my $after = prepare('dead', qw(a1 a2));
	my $ids = ids('dead', $after);
	$admin->query("SELECT fastnotify_configure('dead', max_attempts => 1)");
	rolled_back($taker, 'dead', 1);
	for my $place ('in the log', 'set aside')
	{
		is($fetcher->sqlstate(fetch_sql('dead', $after)), '55000', "$place is not skipped");
		is($fetcher->sqlstate(fetch_sql('dead', $ids->{a2})), '55000', 'nor dropped');
		$taker->query("SELECT fastnotify_wait('dead', NULL, '0')");
	}
};

done_testing();
