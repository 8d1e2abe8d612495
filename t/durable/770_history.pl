# Reading the history of a durable subscription never skips.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::Faults;
use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node();
my ($client, $other) = map { connect_to($node) } 1, 2;
my $DAY = "retain => '1 day'";

subtest 'acknowledged notifications' => sub {
	my $start = position_of($client, outbox($client, 'kept', $DAY));
	send_keyed($client, 'kept', qw(a1 b1 a2));
	is(take($client, 'kept', 2), 'a1 b1', 'are taken once');
	is(read_from($client, 'kept', $start), 'a1 b1 a2', 'and can be read again');
	is(read_from($client, 'kept', $start, qw(a c a)), 'a1 a2', 'also by channel');
	is(
		$client->query(
				"SELECT (SELECT count(*) FROM fastnotify_read('kept', '$start', '{}')),"
			  . " (SELECT count(*) FROM fastnotify_read('kept', '$start', max_count => 0)),"
			  . " (SELECT count(*) FROM fastnotify_read('kept', '$start', '{kept.a}', 1))"),
		'0|0|1',
		'and up to a count');
	is(
		view_of($client, 'kept', 'pending, retained, retained_bytes, retain, history_only'),
		'1|2|16|1 day|f',
		'the view has them');
	is($client->query(wait_sql('kept', $start)), 't', 'a wait accepts the old id');

	my $end = position_of($client, 'kept');
	is($end, id_of($client, 'kept', $start, 'a2'), 'the position is the last id');
	$other->start(wait_sql('kept', $end));
	wait_for_event($client, $other, 'Extension');
	send_keyed($client, 'kept', 'c1');
	is($other->finish_query, 't', 'and a wait from there is woken');

	configure($client, 'kept', "retain => '0'");
	is(read_from($client, 'kept', $start), 'FN001', 'without retain, an old id is refused');
	is(retained($client, 'kept'), '2|0', 'and nothing is retained');
	configure($client, 'kept', $DAY);
	is(read_from($client, 'kept', $start), 'FN001', 'also when it is set again');
	is(read_from($client, 'kept', $end), 'c1', 'but a later one is not');
};

subtest 'bad calls' => sub {
	my $id = position_of($client, 'kept');
	my $plain = subscribe($client, 'plain', 'plain');
	my %states = (
		"fastnotify_read('plain', '$plain')" => '42809',
		"fastnotify_position('plain')" => '42809',
		"fastnotify_seek('plain', since => now())" => '42809',
		"fastnotify_read('kept', '$plain')" => 'FN001',
		"fastnotify_read('kept', '" . substr($id, 0, 16) . 'f' x 16 . "')" => 'FN001',
		"fastnotify_read('kept', '" . substr($id, 0, 16) . '0' x 16 . "')" => 'FN001',
		"fastnotify_seek('kept', '" . substr($id, 0, 16) . '7' x 16 . "')" => 'FN001',
		"fastnotify_position('missing')" => 'FN001',
		"fastnotify_read('kept', NULL)" => '22023',
		"fastnotify_read('kept', '$id', '{NULL}')" => '22023',
		"fastnotify_read('kept', '$id', NULL, -1)" => '22023',
		"fastnotify_seek('kept')" => '22023',
		"fastnotify_seek('kept', '$id', now())" => '22023',
		"fastnotify_configure('kept', retain => '-1s')" => '22023',
		"fastnotify_configure('kept', retain => '0', history_only => true)" => '22023',
		"fastnotify_configure('kept', history_only => true)" => '55000');
	is($client->sqlstate("SELECT $_"), $states{$_}, s/'\w{32}'/id/r) for sort keys %states;
};

subtest 'history_only' => sub {
	my $start = position_of($client, outbox($client, 'only', $DAY, 'history_only => true'));
	send_keyed($client, 'only', qw(a1 b1));
	$client->query('BEGIN; NOTIFY "only.a", $$no$$; ROLLBACK');
	is(take($client, 'only') . retained($client, 'only'), '0|2', 'leaves nothing to take');
	is($client->sqlstate(seek_sql('only', $start)), '55000', 'and no way back');
	is(seek_to($client, 'only', 'infinity'), position_of($client, 'only'), 'it is at the end');

	$other->query('BEGIN');
	configure($other, 'only', 'history_only => false');
	send_keyed($client, 'only', 'a2');
	$other->query('ROLLBACK');
	is(retained($client, 'only'), '0|3', 'it holds after an attempt to switch it off');
	$other->query('BEGIN');
	configure($other, 'only', 'history_only => false');
	send_keyed($client, 'only', 'a3');
	$other->query('COMMIT');
	is(retained($client, 'only'), '1|3', 'and ends with the statement that does');

	$client->query(seek_sql('only', 'infinity')
		  . "; SELECT fastnotify_configure('only', history_only => true)");
	is(read_from($client, 'only', $start), 'a1 b1 a2 a3', 'a seek makes way for it');
};

subtest 'a sender that is slow to commit' => sub {
	my $start = position_of($client, 'only');
	my $slow = arm(connect_to($node), pause => 'durable-written');
	$slow->start(q(NOTIFY "only.a", 'first'));
	wait_paused($node, $slow);
	send_keyed($client, 'only', 'b2');
	is(read_from($client, 'only', $start, 'b'), '', 'holds back what follows it');
	is(position_of($client, 'only'), $start, 'and the position');

	$other->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	resume($node, $slow);
	$slow->finish_query;
	send_each($client, 'only.c', 1 .. 20);
	is(read_from($client, 'only', $start, qw(a b)), 'first b2', 'and then comes first');
	is(read_from($other, 'only', $start), '', 'a snapshot that does not see it gets nothing');
	is(position_of($other, 'only'), $start, 'and a position from before it');
	$other->query('COMMIT');
	is(retained($client, 'only'), '0|26', 'all count as acknowledged');
};

subtest 'history that goes during a read' => sub {
	for my $retain ('0', '1us')
	{
		my $start = position_of($client, outbox($client, 'race', $DAY));
		send_range($client, 'race.a', 1, 24, 500_000);
		discard($client, 'race');
		my $reader = arm(connect_to($node), pause => 'history-reading');
		$reader->start(read_sql('race', $start));
		wait_paused($node, $reader);
		$other->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
		configure($client, 'race', "retain => '$retain'");
		wait_for_small_log($client, 4);
		resume($node, $reader);
		is($reader->finish->{error}{sqlstate}, 'FN001', "with retain $retain, it is refused");
		$other->query('COMMIT');
	}

	configure($client, 'race', "retain => '0'");
	$other->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	send_keyed($client, 'race', 'a1');
	take($client, 'race');
	is(read_from($client, 'race', position_of($other, 'race')),
		'FN001', 'so is the position of a snapshot that has not seen it');
	$other->query('COMMIT');
	is(read_from($client, 'race', position_of($client, 'race')), '', 'a new one is good');
};

subtest 'a transaction that sets retain' => sub {
	my $start = position_of($client, outbox($client, 'late'));
	send_keyed($client, 'late', qw(a1 a2));
	send_range($client, 'race.a', 1, 24, 500_000);

	# After a restart, writers use the smaller log.  So that transaction has no lock on these rows' log.
	wait_for_no_worker($client);
	$node->restart;
	($client, $other) = map { connect_to($node) } 1, 2;
	$other->query('BEGIN');
	configure($other, 'late', $DAY);
	discard($client, $_) for qw(late race);
	wait_for_small_log($client, 4);
	$other->query('COMMIT');
	is(read_from($client, 'late', $start), 'a1 a2', 'keeps from its statement on');
};

subtest 'reading' => sub {
	my $start = position_of($client, outbox($client, 'calm', $DAY, "retry_delay => '1h'"));
	send_keyed($client, 'calm', 'a1');
	rolled_back($client, 'calm') for 1, 2;
	wait_for_no_worker($client);

	# The next reader of the backlog would set that row aside as it commits.
	my $rows =
	  "SELECT count(*) FROM (TABLE $LOGS[0] UNION ALL TABLE $LOGS[1]) log WHERE kind = 'w'";
	is(
		$client->query(
			join ';',
			'BEGIN READ ONLY',
			read_sql('calm', $start),
			"SELECT fastnotify_position('calm')",
			wait_sql('calm', $start),
			'SELECT pg_current_xact_id_if_assigned() IS NULL') =~ s/.*\n//sr,
		't',
		'takes no transaction id');
	$client->query('COMMIT');
	is($client->query($rows), 0, 'and writes nothing as it commits');
	take($client, 'calm');
	is($client->query($rows) . read_from($client, 'calm', $start),
		'1a1', 'it gets a row that is set aside');
};

subtest 'privileges' => sub {
	$client->query(<<~'SQL');
		CREATE ROLE gateway; CREATE ROLE stranger;
		GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable, fastnotify_listen_prefix TO gateway;
		SELECT fastnotify_protect('site.s'), fastnotify_protect('site.t'),
		       fastnotify_grant('listen', 'site.t', 'gateway');
		SQL
	$other->query('SET ROLE gateway');
	my $start = position_of($other, outbox($other, 'site', $DAY));
	send_keyed($client, 'site', qw(a1 s1 t1 a2));
	is(read_from($other, 'site', $start), 'a1 t1 a2', "a read has only the owner's channels");
	is(read_from($client, 'site', $start, 's'), '', 'whoever asks');
	discard($other, 'site');

	$client->query("SELECT fastnotify_revoke('listen', 'site.t', 'gateway')");
	is(read_from($other, 'site', $start), 'FN001', 'a right that is lost is not hidden');
	is(read_from($other, 'site', $start, 'a'), 'a1 a2', 'and concerns no other channel');
	is(view_of($client, 'site', 'gap'), 'f', 'nor any other reader');

	$client->query('REVOKE EXECUTE ON FUNCTION fastnotify_fetch FROM PUBLIC');
	is(read_from($other, 'site', $start, 'a'), '42501', 'a read needs the right to fetch');
	$client->query('GRANT EXECUTE ON FUNCTION fastnotify_fetch TO PUBLIC');
	$other->query('SET ROLE stranger');
	is($other->sqlstate($_), '42501', 'another role is refused')
	  for read_sql('site', $start), "SELECT fastnotify_position('site')", seek_sql('site', $start);
	$other->query('RESET ROLE');
};

done_testing();
