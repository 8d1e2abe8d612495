# Listeners need a right to their channel, and hear nothing once they have lost it.

use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Routes;
use Fastnotify::Test;

my $node = faulty_node('main', conf => 'max_prepared_transactions = 1');
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE ann LOGIN;
	CREATE ROLE team;
	GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix TO PUBLIC
	SQL
$admin->query('CREATE DATABASE other');
my $elsewhere = connect_to($node, database => 'other');

my $GRANT = "SELECT fastnotify_grant('listen', 'ch', 'ann')";
my $REVOKE = "SELECT fastnotify_revoke('listen', 'ch', 'ann')";
my $PROTECT = "SELECT fastnotify_protect('ch')";
my $ENDED = 'FATAL 42501, heard nothing';
my @BY_NAME =
  ('LISTEN ch', "SELECT fastnotify_listen('ch')", "SELECT fastnotify_listen('ch', 'g')");

sub clear ()
{
	return $admin->query(
		'SELECT fastnotify_unprotect(channel, is_prefix) FROM fastnotify_privileges');
}

sub as_ann (@statements)
{
	my $client = connect_to($node, user => 'ann');
	$client->query($_) for @statements;
	return $client;
}

# A listener that has been pushed to, and is asleep again.
sub served ($sql)
{
	my $client = as_ann($sql);
	for (1, 2)
	{
		$admin->query("NOTIFY ch, 'before'");
		$client->wait_notifications(1);
		wait_for_idle($node, $client);
	}
	return $client;
}

# Waits until the server closes a connection, and says how.
sub fate ($client)
{
	my $error = $client->finish->{error};
	wait_for_exit($client);
	return "@{$error}{qw(severity sqlstate)}, heard "
	  . (texts($client->take_notifications) || 'nothing');
}

subtest 'every way to listen by name is checked' => sub {
	$admin->query("SELECT fastnotify_grant('notify', 'ch', 'ann')");
	for my $sql (@BY_NAME)
	{
		my $client = as_ann();
		is($client->sqlstate($sql), '42501', $sql);
		$admin->query("NOTIFY ch; $GRANT");
		is($client->sqlstate($sql) . texts($client->drain), '00000', 'until it is granted');
		$client->query('UNLISTEN *');
		$admin->query($REVOKE);
		is($client->sqlstate('SELECT'), '00000', 'who has stopped listening is not ended');
	}
	$admin->query("SELECT fastnotify_revoke('notify', 'ch', 'ann')");
	is(as_ann()->sqlstate("SELECT fastnotify_notify('ch')"), '42501', 'as is fastnotify_notify()');
	clear();
};

my $TEAM = "SELECT fastnotify_grant('listen', 'c', 'team', true); GRANT team TO ann";
for my $case (
	[ 'a first rule', '', $admin, $PROTECT ],
	[ 'a revoke', $GRANT, $admin, $REVOKE ],
	[
		'a row written by hand',
		'', $admin, "INSERT INTO fastnotify_data.fastnotify_rule VALUES ('', true)"
	],
	[
		'a prepared revoke',
		$GRANT, $admin,
		"BEGIN; $REVOKE; PREPARE TRANSACTION 'p'",
		"COMMIT PREPARED 'p'"
	],
	[ 'a lost membership', $TEAM, $elsewhere, 'REVOKE team FROM ann' ],
	[
		'the same, prepared',
		$TEAM, $elsewhere,
		"BEGIN; REVOKE team FROM ann; PREPARE TRANSACTION 'p'",
		"COMMIT PREPARED 'p'"
	],
	[ 'a dropped grantee', $TEAM, $elsewhere, 'DROP ROLE team' ],
	[
		'no longer a superuser',
		"$PROTECT; ALTER ROLE ann SUPERUSER",
		$elsewhere,
		'ALTER ROLE ann NOSUPERUSER'
	],
	[
		'no longer the owner',
		"SELECT fastnotify_grant('listen', 'ch', 'pg_database_owner'); ALTER DATABASE postgres OWNER TO ann",
		$elsewhere,
		'ALTER DATABASE postgres OWNER TO CURRENT_USER'
	])
{
	my ($name, $before, $client, @loss) = @$case;
	subtest $name => sub {
		$admin->query($before);
		my @listeners = reverse map { served($_) } reverse @BY_NAME[ 0, 1 ];
		push @listeners, as_ann($BY_NAME[2]);
		my $prefix = served("SELECT fastnotify_listen_prefix('c'), fastnotify_listen_prefix('o')");
		$_->drain for @listeners;
		wait_for_idle($node, $_) for @listeners;

		$client->query($_) for @loss;
		is(fate($listeners[$_]), $ENDED, "ends it unprompted: $BY_NAME[$_]") for 0 .. 2;
		$admin->query(
			"NOTIFY ch, 'after'; SELECT fastnotify_grant('listen', 'open', '-'); NOTIFY open");
		is(texts($prefix->wait_notifications(1), $prefix->drain),
			'open:', 'a prefix goes on without it');
		$prefix->disconnect;
		clear();
	};
}

subtest 'a listener inside a transaction' => sub {
	for my $sender ($admin, unaccelerated($node))
	{
		$admin->query($GRANT);
		my @listeners = map { as_ann($_, 'BEGIN') } @BY_NAME;
		push @listeners, as_ann('BEGIN', 'LISTEN ch');
		$admin->query($REVOKE);
		$sender->query("NOTIFY ch, 'after'");
		is(fate($_->start('COMMIT')), $ENDED, 'is ended after its commit') for @listeners;
	}
	clear();
};

subtest 'a notification that overtakes the wakeup' => sub {
	for my $case ([ 'LISTEN ch', unaccelerated($node) ], map { [ $_, $admin ] } @BY_NAME)
	{
		my ($sql, $sender) = @$case;
		my $listener = served($sql);
		my $manager = arm(connect_to($node), pause => 'rights-changed')->start($PROTECT);
		wait_paused($node, $manager);
		$sender->query("NOTIFY ch, 'after'");
		is(fate($listener), $ENDED, $sql);
		resume($node, $manager)->finish_query;
		clear();
	}
};

subtest 'a right that is lost while a delivery starts' => sub {
	my $listener = arm(as_ann("SELECT fastnotify_listen('ch')", "SET client_encoding = 'LATIN1'"),
		pause => 'deliver-begin');
	$admin->query("NOTIFY ch, 'before'");
	wait_paused($node, $listener);
	$admin->query($_) for $PROTECT, "NOTIFY ch, 'after'";
	is(fate(resume($node, $listener)), $ENDED, 'is noticed');
	clear();
};

subtest 'a listen has the rights of the role that made it' => sub {
	$admin->query(
		"CREATE ROLE team; SELECT fastnotify_grant('listen', 'ch', 'team'), fastnotify_protect('cx')"
	);
	my $client = connect_to($node);
	$client->query(
		"SET ROLE team; LISTEN ch; SET ROLE ann; SELECT fastnotify_listen_prefix('c'); RESET ROLE");
	$admin->query("SELECT fastnotify_protect('unrelated')");
	$admin->query('NOTIFY ch; NOTIFY cx; NOTIFY cy');
	is(texts($client->wait_notifications(2), $client->drain), 'ch: cy:',
		'not those of the session');

	$admin->query("SELECT fastnotify_grant('listen', 'cx', 'ann'); NOTIFY cx");
	is(texts($client->wait_notifications(1)), 'cx:', 'a prefix gains what is granted');
	$admin->query("SELECT fastnotify_revoke('listen', 'ch', 'team')");
	is(fate($client), $ENDED, 'and a superuser that listened as another is ended');
	clear();
};

subtest 'a grantee that is dropped while it is connected' => sub {
	$admin->query(<<~'SQL');
		CREATE ROLE leaver LOGIN;
		SELECT fastnotify_grant('listen', 'ch', 'leaver'), fastnotify_grant('notify', 'ch', 'leaver')
		SQL
	my ($listener, $sender) = map { connect_to($node, user => 'leaver') } 1, 2;
	$listener->query('LISTEN ch');
	$admin->query('DROP ROLE leaver');
	is($sender->sqlstate('NOTIFY ch'), '42501', 'cannot send');
	is(fate($listener), $ENDED, 'and is ended');
	clear();
};

subtest 'a listen that ends or changes after its right was lost' => sub {
	my $prefix = "fastnotify_listen_prefix('c')";
	for my $case (
		[ 'LISTEN ch', 'UNLISTEN ch' ],
		[ 'LISTEN ch', "UNLISTEN ch; SELECT $prefix" ],
		[ "SELECT $prefix", "LISTEN cx; SELECT fastnotify_unlisten_prefix('c')" ])
	{
		my $client = as_ann("LISTEN other; $case->[0]", 'BEGIN');
		$admin->query($_) for $PROTECT, "NOTIFY ch, 'after'";
		$client->query("$case->[1]; COMMIT");
		is(texts($client->drain), '', "hears nothing: @$case");
		$client->disconnect;
		clear();
	}
};

subtest 'the empty prefix hears all that its role may' => sub {
	$admin->query("$GRANT; SELECT fastnotify_protect('closed')");
	my $client = as_ann("SELECT fastnotify_listen_prefix('')");
	$admin->query('NOTIFY ch; NOTIFY closed; NOTIFY open');
	is(texts($client->wait_notifications(2), $client->drain), 'ch: open:', 'and no more');
	$client->disconnect;
	clear();
};

subtest 'many listens, and many rules' => sub {
	my $series = 'FROM generate_series(1, 3000) i';
	$admin->query("SELECT fastnotify_grant('listen', 'n' || i, 'ann') $series");
	my $client = as_ann("SELECT fastnotify_listen('n' || i) $series");
	$admin->query("$PROTECT; NOTIFY n7");
	is(texts($client->wait_notifications(1)), 'n7:', 'survive a change of other rules');
	$admin->query("SELECT fastnotify_revoke('listen', 'n2999', 'ann')");
	is(fate($client), $ENDED, 'but not of one of theirs');
	clear();
};

done_testing();
