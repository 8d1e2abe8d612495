# Failed rows of a durable subscription: delays, fastnotify_retry(), and dead letters.

use v5.36;
use Test::More;

use Fastnotify::Failures;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => "max_prepared_transactions = 1\n");
my ($one, $two, $admin) = map { connect_to($node) } 1 .. 3;

sub options ($client, $name)
{
	return view_of($client, $name, 'ordered, retry_delay, max_attempts');
}

subtest 'options' => sub {
	my $name = outbox($admin, 'options');
	is(options($admin, $name), 'f|00:00:01|0', 'the defaults');
	$admin->query("SELECT fastnotify_configure('$name', max_attempts => 3)");
	$admin->query("SELECT fastnotify_configure('$name', ordered => true, retry_delay => '2min')");
	is(options($admin, $name), 't|00:02:00|3', 'one that is left out keeps its value');

	$one->query("BEGIN; SELECT fastnotify_configure('$name', max_attempts => 4); SAVEPOINT s;"
		  . "SELECT fastnotify_configure('$name', false, '1s', 5); ROLLBACK TO s");
	is(options($admin, $name), 't|00:02:00|3', 'others see nothing before the commit');
	$one->query('COMMIT');
	is(options($admin, $name), 't|00:02:00|4', 'which follows savepoints');

	subscribe($admin, 'plain', 'plain');
	is(options($admin, 'plain'), '||', 'a subscription that is not durable has none');
	my $id = "'" . '0' x 32 . "'";
	for (
		[ "configure('plain', true)", '42809' ],
		[ "failed('plain')", '42809' ],
		[ "configure('none', true)", 'FN001' ],
		[ "configure(NULL)", '22023' ],
		[ "configure('$name', retry_delay => '-1s')", '22023' ],
		[ "configure('$name', retry_delay => '1000 years')", '22023' ],
		[ "configure('$name', max_attempts => -1)", '22023' ],
		[ "retry('$name', 'x')", '22023' ],
		[ "retry('$name', NULL)", '22023' ],
		[ "discard('$name', $id)", 'FN001' ])
	{
		is($admin->sqlstate("SELECT fastnotify_$_->[0]"), $_->[1], "$_->[0] is refused");
	}

	$admin->query('CREATE ROLE stranger');
	is($admin->sqlstate("SET ROLE stranger; SELECT fastnotify_$_"), '42501', "$_ is the owner's")
	  for "configure('$name', true)", "failed('$name')", "retry('$name', $id)",
	  "discard('$name', $id)";
};

subtest 'rollbacks starve nobody' => sub {
	my $name = outbox($admin, 'rollbacks', "retry_delay => '1h'");
	send_keyed($admin, $name, qw(a1 b1 c1 d1));
	is(rolled_back($one, $name, 1), 'a1', 'a row fails');
	is(rolled_back($one, $name), 'a1#2', 'and is free at once');
	is(view_of($admin, $name, 'pending, waiting, dead'), '4|1|0', 'the second time it waits');
	is(rolled_back($one, $name, 1), 'b1', 'while others go on');
	is(drain_all($one, $name), 'b1#2 c1 d1', 'to the end');
	is(failed($admin, $name), 'a1#2', 'it is listed');
	is(view_of($admin, $name, "pending, waiting, delivered, lag > '0'"), '1|1|3|t', 'and counted');
	is($one->query("SELECT fastnotify_wait('$name', NULL, '0')"), 'f', 'a wait does not find it');

	$two->start("SELECT fastnotify_wait('$name', NULL, '1h')");
	wait_for_event($admin, $two, 'Extension');
	$admin->query("SELECT fastnotify_retry('$name', id, '100ms') FROM fastnotify_failed('$name')");
	is($two->finish_query, 't', 'a waiter wakes when it falls due');
	is(rolled_back($one, $name), 'a1#3', 'it has kept its attempts');
	is($one->query('BEGIN;' . take_sql($name) . ';ROLLBACK'), '', 'and waits again, unrecorded');
	is(view_of($admin, $name, 'pending, waiting'), '1|1', 'which the view knows');
	is(act_on($admin, $name, discard => 'a1'), 't', 'it can be discarded');
	is(view_of($admin, $name, 'pending, waiting, delivered, lag'), '0|0|3|', 'and is gone');

	subscribe($admin, 'as_before', 'as_before');
	send_each($admin, 'as_before', 1);
	is(
		join(' ', map { rolled_back($one, 'as_before') } 1 .. 4),
		'1 1#2 1#3 1#4',
		'other subscriptions have no delay');
};

subtest 'takers that only ever roll back' => sub {
	my $name = outbox($admin, 'never', "retry_delay => '1h'");
	send_range($admin, "$name.a", 1, 40);
	rolled_back($one, $name, 1) for 1 .. 80;
	ok(
		wait_for_query(
			$admin,
			'SELECT count(*) > 0 FROM (TABLE fastnotify_data.fastnotify_durable_log_0 UNION ALL'
			  . " TABLE fastnotify_data.fastnotify_durable_log_1) l WHERE kind = 'w' AND messages[1] = 'never.a'"
		),
		'have their failures stored by the worker');
	is(view_of($admin, $name, 'pending, waiting'), '40|40', 'and each counted once');
};

subtest 'the delay doubles' => sub {
	my $name = outbox($admin, 'doubling', "retry_delay => '1min'");
	send_keyed($admin, $name, 'a1');
	my @delays;
	for (1 .. 6)
	{
		$one->query('BEGIN');
		my $id = take_ids($one, $name)->{a1};
		my $before = $one->query('SELECT clock_timestamp()');
		$one->query("SELECT fastnotify_retry('$name', '$id')");
		push @delays,
		  $one->query("SELECT floor(extract(epoch FROM retry_at - '$before') / 60)"
			  . " FROM fastnotify_failed('$name')");
		$one->query("COMMIT; SELECT fastnotify_retry('$name', '$id')");
	}
	is("@delays", '0 1 2 4 5 5', 'from the second failure on, up to five minutes');
};

subtest 'fastnotify_retry()' => sub {
	my $name = outbox($admin, 'retry', "retry_delay => '1h'");
	send_keyed($admin, $name, qw(a1 a2 a3 a4));
	$one->query('BEGIN');
	my $ids = take_ids($one, $name, 3);
	is($two->sqlstate("SELECT fastnotify_retry('$name', '$ids->{a1}')"),
		'42704', 'only the taker can fail a row');
	$one->query("SAVEPOINT s; SELECT fastnotify_retry('$name', '$ids->{a1}'); ROLLBACK TO s");
	$one->query("SELECT fastnotify_retry('$name', '$ids->{a2}', error => 'HTTP 503')") for 1, 2;
	is(
		view_of($admin, $name, "taker_pids, taken, taken_lag > '0'"),
		'{' . $one->pid . '}|3|t',
		'the view shows the taker');
	is(failed($two, $name), '', 'others see no failure before the commit');
	$one->query('COMMIT');
	is(
		$admin->query("SELECT id, channel, attempts, error, dead FROM fastnotify_failed('$name')"),
		"$ids->{a2}|$name.a|1|HTTP 503|f",
		'one row has failed, once');
	is(view_of($admin, $name, 'pending, delivered, taker_pids, taken_lag'),
		'2|2|{}|', 'and the others are acknowledged');
	is($one->sqlstate("SELECT fastnotify_retry('$name', '$ids->{a1}')"), '42704', 'for good');

	my $after = subscribe($admin, $name, "$name.a");
	is(payloads(fetch($one, $name, $after)), 'a2 a4', 'a fetch does not skip it');
	is($one->sqlstate("SELECT fastnotify_configure('$name', true)"), '55000',
		'ordering is refused');

	$one->query('BEGIN');
	is_deeply(take_ids($one, $name), { a2 => $ids->{a2} }, 'it comes first, alone, with its id');
	is(view_of($admin, $name, 'taken'), 1, 'and counts as taken');
	is(act_on($two, $name, $_ => 'a2'), 'f', "nobody else can $_ it meanwhile")
	  for qw(retry discard);
	is($one->sqlstate("PREPARE TRANSACTION 'x'"), '0A000', 'its taker cannot be prepared');
	is(take($one, $name), 'a4', 'others go on');
	is(act_on($two, $name, retry => 'a2'), 't', 'after that rollback it can be made due');
	is(fail_next($one, $name, "error => repeat('x', 5000)"), 'a2#3', 'and fails again');
	is($admin->query("SELECT length(error) FROM fastnotify_failed('$name')"),
		1000, 'errors are cut');
};

subtest 'rows that are always due take turns with others' => sub {
	my $name = outbox($admin, 'turns', "retry_delay => '0'");
	send_keyed($admin, $name, qw(a1 b1));
	is(join(' ', map { fail_next($one, $name) } 1 .. 2), 'a1 a1#2', 'one keeps failing');
	is(take($one, $name, 1), 'b1', 'but another comes next');
	is(fail_next($one, $name), 'a1#3', 'and then it again');

	$one->query("BEGIN; SELECT fastnotify_retry('$name', id) FROM fastnotify_take('$name')");
	send_keyed($admin, $name, qw(b2 b3));
	is(
		$one->query(
			'DO $$ BEGIN PERFORM pg_sleep(2); END $$; COMMIT;' . join(';', (take_sql($name, 1)) x 2)
		),
		"b2\nb3",
		'after a slow failure, others get more than one take');

	$name = outbox($admin, 'once');
	send_range($admin, "$name.a", 1, 50);
	$one->query("SELECT count(fastnotify_retry('$name', id)) FROM fastnotify_take('$name')");
	send_keyed($admin, $name, 'b1');
	is(fail_next($one, $name) . ' ' . take($one, $name), '1#2 b1', 'so do many that failed once');
};

subtest 'dead rows' => sub {
	my $name = outbox($admin, 'dead', 'max_attempts => 1');
	send_keyed($admin, $name, qw(a1 b1 c1));
	is(rolled_back($one, $name), 'a1 b1 c1', 'a batch is rolled back');
	is(view_of($admin, $name, 'dead'), 0, 'which makes no row dead');
	is(rolled_back($one, $name), 'a1#2', 'one that fails alone');
	is(view_of($admin, $name, 'dead'), 1, 'is dead');
	is(act_on($one, $name, retry => 'a1'), 't', 'it can be retried before that is recorded');
	is(fail_next($one, $name), 'a1#3', 'for one more attempt');
	is(fail_next($one, $name, "'1s'"), 'b1#2', 'a delay does not keep a row alive');
	is(drain_all($one, $name), 'c1#2', 'the dead are not taken');
	is(failed($admin, $name), 'a1#3:dead b1#2:dead', 'but kept');
	is(view_of($admin, $name, 'pending, pending_bytes, waiting, dead'), '2|16|0|2', 'and counted');

	$one->query('BEGIN');
	act_on($one, $name, discard => 'a1');
	is(failed($one, $name), 'b1#2:dead', 'a transaction sees its own discard');
	$one->query('ROLLBACK');
	is(act_on($one, $name, retry => 'a1'), 't', 'which a rollback undoes');
	is(take($one, $name), 'a1#4', 'a revived row can succeed');
};

subtest 'failed rows count towards the limit' => sub {
	my $name = outbox($admin, 'limited', 'max_attempts => 1');
	$admin->query("ALTER SYSTEM SET fastnotify.max_durable_backlog = '1MB'");
	$node->reload;
	wait_for_query($admin, 'SHOW fastnotify.max_durable_backlog', '1MB');
	my $send = "SELECT fastnotify_notify('$name.a', repeat('x', 600000))";
	$admin->query($send);
	fail_next($one, $name);
	is($admin->sqlstate($send), '54000', 'a sender is refused');
	is(
		$admin->query(
			"SELECT length(payload), fastnotify_discard('$name', id) FROM fastnotify_failed('$name')"
		),
		'600000|t',
		'until the dead row is dropped');
	is($admin->sqlstate($send), '00000', 'and then is not');
};

subtest 'rights' => sub {
	$admin->query('CREATE ROLE app; GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable,'
		  . ' fastnotify_listen_prefix TO app');
	$one->query('SET ROLE app');
	my $name = outbox($one, 'rights');
	send_keyed($admin, $name, qw(a1 b1));
	fail_next($one, $name, "'1h'") for 1, 2;
	$admin->query("SELECT fastnotify_protect('$name.a')");
	is($one->query("SELECT count(*), count(payload) FROM fastnotify_failed('$name')"),
		'2|1', 'a payload that the owner may not see is not listed');
	$one->query("SELECT fastnotify_retry('$name', id) FROM fastnotify_failed('$name')");
	is($one->sqlstate(take_sql($name) . ';' . take_sql($name)), 'FN001',
		'nor taken: that is a gap');
	outbox($one, $name);
	act_on($one, $name, retry => 'b1');
	like(drain_all($one, $name), qr/^b1#\d$/, 'after which the rest is taken');
	is(view_of($admin, $name, 'pending, lacks_privilege'), '0|f', 'and nothing stays');

	$one->query("SELECT fastnotify_add_channel('$name', 'named')");
	$admin->query("SELECT fastnotify_protect('named')");
	is(view_of($admin, $name, 'lacks_privilege'), 't', 'the view shows a right that is lacking');
	is($one->sqlstate("SELECT fastnotify_failed('$name')"), '42501', 'which the list needs too');
};

done_testing();
