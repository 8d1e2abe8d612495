# Where an event is withheld, subscriptions get FN001, and listeners a reload with the next one.

use v5.36;
use Test::More;

use Fastnotify::Consumer;
use Fastnotify::Couriers;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $admin = connect_to($node);
Fastnotify::Consumer::allow_all($admin);
$admin->query(<<~'SQL');
	CREATE ROLE keeper; CREATE ROLE heir; CREATE ROLE ann LOGIN; CREATE ROLE eve LOGIN;
	CREATE TABLE "Pay ""x""" (id int PRIMARY KEY, team text);
	CREATE VIEW pay AS TABLE "Pay ""x""";
	ALTER TABLE "Pay ""x""" OWNER TO keeper;
	GRANT SELECT ON "Pay ""x""" TO ann;
	SELECT fastnotify_grant('notify', 't.', 'keeper', prefix => true);
	SELECT fastnotify_grant('listen', 't.', 'ann', prefix => true);
	SELECT fastnotify_watch('"Pay ""x"""', 't.{team}');
	SQL
my $id = 0;

sub insert ($team = "'a'")
{
	return $admin->query('INSERT INTO pay VALUES (' . ++$id . ", $team)");
}
sub fence () { return $admin->query("SELECT fastnotify_notify('t.a', 'fence')"); }

# Writes a row while the table's owner may not notify.
sub withhold ($team = "'a'")
{
	$admin->query('REASSIGN OWNED BY keeper TO heir');
	insert($team);
	return $admin->query('REASSIGN OWNED BY heir TO keeper');
}

sub consumers (@kinds)
{
	return map { Fastnotify::Consumer->new($node, $_, 'ann', 't.a') } @kinds;
}

sub all_hear ($consumers, $expected, $name)
{
	fence();
	return is_deeply({ map { $_->kind => $_->hears } @$consumers },
		{ map { $_->kind => $expected } @$consumers }, $name);
}

subtest 'listeners' => sub {
	my @listeners = consumers(Fastnotify::Consumer::listens());

	withhold();
	withhold();
	all_hear(\@listeners, '', 'get nothing from an owner that may not notify');
	wait_lent($admin, $listeners[0]->client);
	insert();
	all_hear(\@listeners, "t.a TRUNCATE reload; t.a INSERT id=$id", 'and then one reload');
	insert();
	all_hear(\@listeners, "t.a INSERT id=$id", 'which is not repeated');

	withhold("'b'");
	$admin->query(<<~'SQL');
		BEGIN; REASSIGN OWNED BY keeper TO heir; INSERT INTO pay VALUES (0, 'a'); ROLLBACK;
		BEGIN; SAVEPOINT s; REASSIGN OWNED BY keeper TO heir; INSERT INTO pay VALUES (0, 'a');
		ROLLBACK TO s; COMMIT
		SQL
	insert();
	all_hear(\@listeners, "t.a INSERT id=$id", 'other channels and rollbacks do not count');
	$_->stop for @listeners;
};

subtest 'a courier that was cleared for the table leaves the reload to the listener' => sub {
	my $listener = listener_on($node, 't.a');
	$listener->query('BEGIN');
	insert();
	withhold();
	$listener->query('COMMIT');
	$listener->drain;
	wait_lent($admin, $listener);
	insert();
	is(
		brief($listener->wait_notifications(1), $listener->drain),
		"t.a TRUNCATE reload; t.a INSERT id=$id",
		'so it is sent');
};

subtest 'the reload is the one that a watch sends' => sub {
	my $listener = listener_on($node, 't.a');
	withhold();
	insert();
	is(
		($listener->drain)[0]{payload},
		'{"op": "TRUNCATE", "table": "public.\"Pay \"\"x\"\"\"", "reload": true}',
		'also for an odd name');
};

subtest 'a worker group' => sub {
	my ($first, $second) = map { connect_to($node) } 1, 2;
	my $join = "SELECT fastnotify_listen('t.a', 'crew')";

	$first->query($join);
	withhold();
	fence();
	$first->wait_notifications(1);
	$second->query($join);
	$first->query("SELECT fastnotify_unlisten('t.a')");
	insert();
	is(
		brief($second->wait_notifications(2)),
		"t.a TRUNCATE reload; t.a INSERT id=$id",
		'gets the reload, whichever member has the next event');
};

subtest 'more tables than a group remembers' => sub {
	my @tables = map { "many$_" } 1 .. 70;
	$admin->query("CREATE TABLE $_ (id int PRIMARY KEY); SELECT fastnotify_watch('$_', 't.a')")
	  for @tables;
	my ($worker) = consumers('group');

	$admin->query(join '; ',
		map { "ALTER TABLE $_ OWNER TO heir; INSERT INTO $_ VALUES (1)" } @tables);
	$admin->query(join '; ', map { "ALTER TABLE $_ OWNER TO keeper; DELETE FROM $_" } @tables);
	fence();
	is(
		$worker->hears,
		join('; ', ('t.a TRUNCATE reload; t.a DELETE id=1') x 70),
		'each has its reload');
	$worker->stop;
};

for my $kind (Fastnotify::Consumer::subscriptions())
{
	subtest "a $kind" => sub {
		my ($consumer) = consumers($kind);
		my ($client, $name) = ($consumer->client, $consumer->name);

		withhold("'b'");
		$admin->query(
			"BEGIN; REASSIGN OWNED BY keeper TO heir; INSERT INTO pay VALUES (0, 'a'); ROLLBACK");
		is($consumer->hears, '', 'other channels and rollbacks do not count');

		withhold();
		insert();
		is($consumer->hears, 'FN001', 'has a gap');
		is($consumer->hears, 'FN001', 'which stays');
		$consumer->start;
		$consumer->hears;
		insert();
		is($consumer->hears, "t.a INSERT id=$id", 'until it subscribes again');

		$client->start(wait_sql($name, $consumer->start));
		wait_for_query($admin,
			"SELECT wait_event_type FROM pg_stat_activity WHERE pid = " . $client->pid,
			'Extension');
		withhold();
		is($client->finish->{error}{sqlstate}, 'FN001', 'a reader that waits is told');

		$consumer->start;
		$consumer->stop;
	};
}

subtest 'the gap of a durable subscription' => sub {
	my ($consumer) = consumers('durable subscription');

	withhold();
	$consumer->client->query('BEGIN');
	$consumer->start;
	withhold();
	$consumer->client->query('COMMIT');
	is($consumer->hears, 'FN001', 'is not ended by subscribing before the write commits');

	$consumer->start;
	withhold();
	$node->stop('immediate');
	$node->start;
	$admin = connect_to($node);
	is($admin->sqlstate(take_sql($consumer->name)), 'FN001', 'outlasts a crash');
	$admin->query("SELECT fastnotify_unsubscribe('${\ $consumer->name}')");
};

sub prefix_subscription ($user, $kind)
{
	my $consumer = Fastnotify::Consumer->new($node, $kind, $user, 'x');
	$consumer->client->query("SELECT fastnotify_add_channel('${\ $consumer->name}', 't.', true)");
	return $consumer;
}

for my $team ('NULL', "repeat('a', 260)")
{
	subtest "a row whose channel has $team in it" => sub {
		my @consumers = (
			consumers(Fastnotify::Consumer::listens()),
			map { prefix_subscription('ann', $_) } Fastnotify::Consumer::subscriptions());

		insert($team);
		insert();
		all_hear(\@consumers, "t.a INSERT id=$id", 'is missed by no channel or prefix');
		$_->stop for @consumers;
	};
}

subtest 'a watch whose owner has never had the channel' => sub {
	my @ann = consumers(Fastnotify::Consumer::subscriptions());
	my $eve = connect_to($node, user => 'eve');
	my $trigger = 'TRIGGER _fastnotify_watch AFTER INSERT OR UPDATE OR DELETE ON own FOR EACH ROW '
	  . 'EXECUTE FUNCTION fastnotify_watch_trigger';

	$admin->query(<<~'SQL');
		GRANT CREATE ON SCHEMA public TO eve;
		SELECT fastnotify_grant('notify', 't.eve', 'eve');
		SQL
	for my $sql (
		"SELECT fastnotify_watch('own', '{id}')",
		"SELECT fastnotify_watch('own', 't.{team}')",
		"SELECT fastnotify_watch('own', 'e.{team}'), fastnotify_watch('own', 't.{team}')",
		"CREATE $trigger('1', 't.a')",
		"SELECT fastnotify_watch('own', 'e'); CREATE OR REPLACE $trigger('1', 't.{}', 'team')")
	{
		$eve->query(<<~"SQL");
			CREATE TABLE own (id text PRIMARY KEY, team text) PARTITION BY LIST (id);
			CREATE TABLE own1 PARTITION OF own DEFAULT;
			$sql;
			INSERT INTO own VALUES ('t.a', 'a'), ('x', NULL);
			ALTER TABLE own RENAME team TO crew;
			TRUNCATE own1;
			INSERT INTO own VALUES ('t.a', 'a');
			SQL
		$admin->query('DROP TABLE own');
		all_hear(\@ann, '', "causes no gap: $sql");
		$_->start for @ann;
	}
	$_->stop for @ann;
};

for my $approval (
	"SELECT fastnotify_grant('notify', 't.', 'eve', true)",
	"GRANT keeper TO eve; SET LOCAL ROLE eve; SELECT fastnotify_watch('own', 't.{team}')",
	'ALTER TABLE own OWNER TO keeper')
{
	subtest "its owner gets the channels later: $approval" => sub {
		my @ann = consumers(Fastnotify::Consumer::subscriptions());
		my $eve = connect_to($node, user => 'eve');

		$eve->query(<<~'SQL');
			CREATE TABLE own (id int PRIMARY KEY, team text) PARTITION BY LIST (id);
			CREATE TABLE own1 PARTITION OF own DEFAULT;
			SELECT fastnotify_watch('own', 't.{team}');
			INSERT INTO own VALUES (1, 'a');
			SQL
		$admin->query($approval);
		all_hear(\@ann, 't.a TRUNCATE reload', 'what was withheld is reloaded');

		$admin->query(<<~'SQL');
			SELECT fastnotify_revoke('notify', 't.', 'eve', true);
			REVOKE keeper FROM eve;
			ALTER TABLE own OWNER TO eve;
			SQL
		$eve->query("SELECT fastnotify_watch('own', 't.{team}'); DELETE FROM own; DROP TABLE own");
		is($_->hears, 'FN001', 'and a ' . $_->kind . ' is told when it loses them') for @ann;
		$_->start, $_->stop for @ann;
	};
}

subtest 'an owner that has only some channels of its template' => sub {
	my @ann = consumers(Fastnotify::Consumer::subscriptions());
	my $eve = connect_to($node, user => 'eve');
	my $grant = "SELECT fastnotify_grant('notify', 't.a', 'eve')";

	$eve->query(<<~'SQL');
		CREATE TABLE own (id int PRIMARY KEY, team text);
		SELECT fastnotify_watch('own', 't.{team}');
		INSERT INTO own VALUES (1, 'a');
		SQL
	$admin->query("$grant; $grant; SELECT fastnotify_revoke('notify', 't.eve', 'eve')");
	all_hear(\@ann, 't.a TRUNCATE reload', 'a channel is reloaded when it is granted');
	$admin->query("SELECT fastnotify_revoke('notify', 't.a', 'eve')");
	is($_->hears, 'FN001', 'and its ' . $_->kind . ' is told when it is revoked') for @ann;
	$_->start, $_->hears for @ann;
	$eve->query('DELETE FROM own; DROP TABLE own');
	all_hear(\@ann, '', 'but only once');
	$admin->query("SELECT fastnotify_unprotect('t.a')");
	$_->stop for @ann;
};

subtest 'who is not told' => sub {
	my @eve = map { prefix_subscription('eve', $_) } Fastnotify::Consumer::subscriptions();
	withhold();
	is($_->hears, '', 'a ' . $_->kind . ' that may not listen on the channel') for @eve;

	my @ann = consumers(Fastnotify::Consumer::subscriptions());
	connect_to($node, user => 'eve')->query(<<~'SQL');
		CREATE TEMPORARY TABLE mine (id text PRIMARY KEY);
		SELECT fastnotify_watch('mine', '{id}');
		INSERT INTO mine VALUES ('t.a');
		SQL
	is($_->hears, '', 'a ' . $_->kind . ", of another role's temporary table") for @ann;

	$admin->query('ALTER TABLE "Pay ""x""" ENABLE ROW LEVEL SECURITY');
	$admin->query("SELECT fastnotify_unprotect('t.', prefix => true)");
	$_->hears for @ann, @eve;
	insert();
	like($_->hears, qr/^(\[42501 .*\])?$/, 'a ' . $_->kind . ' without SELECT, on an open channel')
	  for @eve;
	is($_->hears, 'FN001', 'but a ' . $_->kind . ' under row-level security is') for @ann;
};

done_testing();
