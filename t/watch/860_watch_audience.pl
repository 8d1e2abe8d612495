# On an open channel, a watch's events reach only the roles that could select them.

use v5.36;
use Test::More;

use Fastnotify::Consumer;
use Fastnotify::Couriers;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node('main', conf => 'max_prepared_transactions = 1');
my $admin = connect_to($node);
Fastnotify::Consumer::allow_all($admin);
$admin->query(<<~'SQL');
	CREATE ROLE keeper LOGIN; CREATE ROLE ann LOGIN; CREATE ROLE eve LOGIN; CREATE ROLE staff;
	CREATE SCHEMA hr AUTHORIZATION keeper;
	SQL
my $keeper = connect_to($node, user => 'keeper');
my $event = 't.a INSERT id=1 amount=5';

sub warning_for ($role) { return qq([42501 role "$role" gets no events of watched table hr.pay]); }

# Makes the table anew, with a partition whose columns are in another order.
sub make_table (@grants)
{
	$keeper->query(<<~'SQL');
		DROP TABLE IF EXISTS hr.pay;
		GRANT USAGE ON SCHEMA hr TO ann, eve;
		CREATE TABLE hr.pay (id int PRIMARY KEY, team text, amount int, note text) PARTITION BY RANGE (id);
		CREATE TABLE hr.part (note text, amount int, team text, id int NOT NULL);
		ALTER TABLE hr.pay ATTACH PARTITION hr.part DEFAULT;
		SELECT fastnotify_watch('hr.pay', 't.{team}', '{amount}');
		SQL
	$admin->query($_) for @grants;
	return;
}

sub fence () { return $admin->query("SELECT fastnotify_notify('t.a', 'fence')"); }

sub insert ($id = 1, $team = 'a')
{
	return $keeper->query("INSERT INTO hr.pay VALUES ($id, '$team', 5)");
}

sub consumers ($role)
{
	return map { Fastnotify::Consumer->new($node, $_, $role, 't.a') } Fastnotify::Consumer::kinds();
}

# Checks that each of the consumers has heard the same.
sub all_hear ($consumers, $expected, $name)
{
	return is_deeply({ map { $_->kind => $_->hears } @$consumers },
		{ map { $_->kind => $expected } @$consumers }, $name);
}

subtest 'every kind of listen and subscription' => sub {
	make_table('GRANT SELECT ON hr.pay TO ann');
	my @ann = consumers('ann');
	my @eve = consumers('eve');

	$keeper->query('SET fastnotify.accelerate = off');
	insert();
	fence();
	all_hear(\@ann, $event, 'a role with SELECT gets the event');
	all_hear(\@eve, warning_for('eve'), 'another gets a warning, and what is sent plainly');
	$keeper->query('RESET fastnotify.accelerate');

	$keeper->query('UPDATE hr.pay SET amount = 6; DELETE FROM hr.pay');
	fence();
	all_hear(\@ann, 't.a UPDATE id=1 amount=6; t.a DELETE id=1', 'and so on');
	all_hear(\@eve, '', 'the warning is not repeated');

	$keeper->query(<<~'SQL');
		REVOKE SELECT ON hr.pay FROM ann; GRANT SELECT ON hr.pay TO eve;
		INSERT INTO hr.pay VALUES (1, 'a', 5)
		SQL
	fence();
	all_hear(\@ann, warning_for('ann'), 'a revoke holds at once');
	all_hear(\@eve, $event, 'and so does a grant');

	$admin->query(<<~'SQL');
		SELECT fastnotify_grant('notify', 't.a', 'keeper'), fastnotify_grant('listen', 't.a', '-')
		SQL
	insert(2);
	fence();
	all_hear(\@ann, 't.a INSERT id=2 amount=5', 'on a protected channel the grant decides');
	$_->hears for @eve;
	$admin->query("SELECT fastnotify_unprotect('t.a')");

	$keeper->query("BEGIN; INSERT INTO hr.pay VALUES (3, 'a', 5); DROP TABLE hr.pay; COMMIT");
	fence();
	all_hear(\@eve, 't.a INSERT id=3 amount=5; t.a TRUNCATE', 'a dropped table keeps its readers');
	all_hear(\@ann, '', 'and gains none');
	$_->stop for @ann, @eve;
};

my $COLUMNS = 'GRANT SELECT (id, team, amount) ON hr.pay TO ann';
my $OWNER = 'GRANT keeper TO ann';
my $TABLE = 'GRANT SELECT ON hr.pay TO ann';
for my $case (
	[ 1, 'the columns that it carries', $COLUMNS ],
	[ 0, 'all but a named column', 'GRANT SELECT (id, team, note) ON hr.pay TO ann' ],
	[ 0, 'all but the key', 'GRANT SELECT (team, amount, note) ON hr.pay TO ann' ],
	[ 0, "all but the channel's column", 'GRANT SELECT (id, amount, note) ON hr.pay TO ann' ],
	[ 0, 'other privileges', 'GRANT INSERT, UPDATE, DELETE, TRIGGER ON hr.pay TO ann' ],
	[ 0, 'only the partition', 'GRANT SELECT ON hr.part TO ann' ],
	[ 0, 'no USAGE on the schema', $TABLE, 'REVOKE USAGE ON SCHEMA hr FROM ann' ],
	[ 1, 'a grant to PUBLIC', 'GRANT SELECT ON hr.pay TO PUBLIC' ],
	[ 1, 'a grant to its group', 'GRANT SELECT ON hr.pay TO staff; GRANT staff TO ann' ],
	[ 0, 'a group that it has left', 'GRANT SELECT ON hr.pay TO staff; REVOKE staff FROM ann' ],
	[ 1, 'pg_read_all_data', 'GRANT pg_read_all_data TO ann' ],
	[ 0, 'nothing', 'REVOKE pg_read_all_data FROM ann' ])
{
	my ($passes, $what, @grants) = @$case;
	make_table(@grants);
	my $ann = Fastnotify::Consumer->new($node, 'LISTEN', 'ann', 't.a');
	insert();
	fence();
	is($ann->hears, $passes ? $event : warning_for('ann'), "a role with $what");
	$keeper->query('DROP TABLE hr.pay');
	fence();
	is($ann->hears, $passes ? 't.a TRUNCATE' : '', 'likewise once the table is gone');
	$ann->stop;
}

subtest 'what is waiting is judged when it is read' => sub {
	for my $case (
		[ 0, $TABLE, 'REVOKE SELECT ON hr.pay FROM ann' ],
		[ 0, $COLUMNS, 'REVOKE SELECT (amount) ON hr.pay FROM ann' ],
		[ 0, $TABLE, 'REVOKE USAGE ON SCHEMA hr FROM ann' ],
		[ 0, $TABLE, 'ALTER TABLE hr.pay ENABLE ROW LEVEL SECURITY' ],
		[ 1, $OWNER, 'ALTER TABLE hr.pay ENABLE ROW LEVEL SECURITY' ],
		[ 0, $OWNER, 'ALTER TABLE hr.pay ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY' ],
		[ 1, "$TABLE; ALTER ROLE ann BYPASSRLS", 'ALTER TABLE hr.pay ENABLE ROW LEVEL SECURITY' ],
		[ 1, $COLUMNS, 'ALTER TABLE hr.pay RENAME amount TO sum' ],
		[ 1, $COLUMNS, 'ALTER TABLE hr.pay DROP amount' ],
		[ 0, 'GRANT SELECT (id, team) ON hr.pay TO ann', 'ALTER TABLE hr.pay DROP amount' ],
		[
			0,
			"SELECT fastnotify_grant('notify', 't.a', '-'), fastnotify_grant('listen', 't.a', '-')",
			"SELECT fastnotify_unprotect('t.a')"
		])
	{
		my ($passes, $before, $after) = @$case;
		make_table($before);
		my $ann = Fastnotify::Consumer->new($node, 'subscription', 'ann', 't.a');
		insert();
		$admin->query($after);
		is($ann->hears =~ /INSERT/ ? 1 : 0, $passes, "$before; $after");
		$admin->query('REVOKE keeper FROM ann; ALTER ROLE ann NOBYPASSRLS');
		$ann->stop;
	}
};

subtest "a reload on the channels of an earlier template shows that template's values" => sub {
	for my $command ("SELECT fastnotify_watch('hr.pay', 't.{id}', '{amount}')",
		'ALTER TABLE hr.pay DROP team')
	{
		make_table($TABLE, 'GRANT SELECT (id, amount) ON hr.pay TO eve');
		insert(1, 'secret');
		my ($ann, $eve) = map { Fastnotify::Consumer->new($node, 'prefix', $_, 't.a') } qw(ann eve);
		$keeper->query($command);
		fence();
		like($ann->hears, qr/t\.secret TRUNCATE/, "to a reader of the table, after $command");
		unlike($eve->hears, qr/secret/, 'and not to one without that column');
		$_->stop for $ann, $eve;
	}
};

subtest 'a durable subscription is judged at the write' => sub {
	make_table($TABLE);
	my $ann = Fastnotify::Consumer->new($node, 'durable subscription', 'ann', 't.a');
	insert(1);
	$keeper->query('REVOKE SELECT ON hr.pay FROM ann');
	insert(2);
	$keeper->query($TABLE);
	is($ann->hears, "$event " . warning_for('ann'), 'it has what it could select then');
	is(view_of($admin, $ann->name, 'pending'), 0, 'and nothing else is stored');
	$ann->stop;
};

subtest 'a listen keeps the role that asked for it' => sub {
	make_table($TABLE);
	my $client = connect_to($node);
	$client->query('SET ROLE ann; LISTEN "t.a"; SET ROLE eve; LISTEN "t.b"; RESET ROLE');
	for my $round (0, 10, 20)
	{
		wait_lent($admin, $client);
		insert($round + 1, 'a');
		insert($round + 2, 'b');
		is(brief($client->drain), 't.a INSERT id=' . ($round + 1) . ' amount=5',
			'each has its own');
	}
	$client->query('SET ROLE eve; LISTEN "t.a"');
	wait_lent($admin, $client);
	insert(40);
	is(brief($client->drain), '', 'listening again changes it');
};

subtest 'couriers' => sub {
	my $id = 0;

	# Tells whether a courier sends the listener an event on one of a few tries.
	my $is_carried = sub ($listener, $team = 'a') {
		my $before = by_courier($admin);
		for (1 .. 5)
		{
			wait_lent($admin, $listener);
			insert(++$id, $team);
			is(
				brief($listener->wait_notifications(1)),
				"t.$team INSERT id=$id amount=5",
				'it arrives');
			$listener->drain;
			return 1 if by_courier($admin) > $before;
		}
		return 0;
	};

	for my $case (
		[ $TABLE, 'REVOKE SELECT ON hr.pay FROM ann' ],
		[ $COLUMNS, 'REVOKE SELECT (amount) ON hr.pay FROM ann' ],
		[ $TABLE, 'REVOKE USAGE ON SCHEMA hr FROM ann' ],
		[ 'GRANT SELECT ON hr.pay TO staff; GRANT staff TO ann', 'REVOKE staff FROM ann' ],
		[
			"SELECT fastnotify_grant('notify', 't.a', '-'), fastnotify_grant('listen', 't.a', '-')",
			"SELECT fastnotify_unprotect('t.a')"
		])
	{
		my ($grant, $revoke) = @$case;
		make_table($grant);
		my $ann = Fastnotify::Consumer->new($node, 'LISTEN', 'ann', 't.a');
		ok($is_carried->($ann->client), "serve a listener after $grant");

		# The event is written first, so that its audience is the one that was cleared.
		wait_lent($admin, $ann->client);
		$admin->query("BEGIN; INSERT INTO hr.pay VALUES (0, 'a', 5); $revoke; COMMIT");
		fence();
		is($ann->hears, warning_for('ann'), "and stop after $revoke");
		$ann->stop;
	}

	make_table($TABLE);
	my $listener = Fastnotify::Consumer->new($node, 'LISTEN', 'ann', 't.a');
	$admin->query("BEGIN; REVOKE SELECT ON hr.pay FROM ann; PREPARE TRANSACTION 'revoke'");
	ok($is_carried->($listener->client), 'serve a listener while a revoke is prepared');
	wait_lent($admin, $listener->client);
	$keeper->query("BEGIN; INSERT INTO hr.pay VALUES (0, 'a', 5)");
	$admin->query("COMMIT PREPARED 'revoke'");
	$keeper->query('COMMIT');
	fence();
	is($listener->hears, warning_for('ann'), 'and stop once it is committed');
	$listener->stop;

	make_table(
		"SELECT fastnotify_grant('notify', 't.b', '-'), fastnotify_grant('listen', 't.b', '-')");
	my $ann = Fastnotify::Consumer->new($node, 'LISTEN', 'ann', 't.a');
	$ann->client->query('LISTEN "t.b"');
	ok($is_carried->($ann->client, 'b'), 'a protected channel is served beside an open one');
	wait_lent($admin, $ann->client);
	insert(0);
	fence();
	is($ann->hears, warning_for('ann'), 'which does not open that');
	$ann->stop;
};

subtest 'a table with many readers' => sub {
	$admin->query("CREATE ROLE r$_") for 1 .. 100;
	make_table('GRANT SELECT ON hr.pay TO ' . join(', ', map { "r$_" } 1 .. 100), $TABLE);
	my $ann = Fastnotify::Consumer->new($node, 'subscription', 'ann', 't.a');
	insert();
	cmp_ok(view_of($admin, $ann->name, 'pending_bytes'), '<', 250, 'has small events');
	is($ann->hears, $event, 'the last reader gets them');
	$keeper->query('DROP TABLE hr.pay');
	is($ann->hears, 't.a TRUNCATE', 'and hears of the drop');
};

done_testing();
