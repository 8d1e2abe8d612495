# Rules and calls that no hook follows, beside durable subscriptions and SERIALIZABLE senders.

use v5.36;
use Test::More;

use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main');
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE app LOGIN; CREATE ROLE other;
	GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable, fastnotify_listen_prefix TO app;
	CREATE TABLE counted (n int); GRANT ALL ON counted TO app;
	CREATE TABLE checked (n int CHECK (pg_notify('t.a', 'unseen') IS NOT NULL))
	SQL

subtest 'a pg_notify() that no hook can follow' => sub {
	my $sender = connect_to($node);
	$sender->query('BEGIN; INSERT INTO checked VALUES (1)');
	subscribe_as(durable => $admin, 's', 'elsewhere');
	is($sender->sqlstate('COMMIT'), '0A000', 'is refused if a durable subscription has come since');
	is($sender->sqlstate('INSERT INTO checked VALUES (1)'), '0A000', 'and while there is one');
	$admin->query("SELECT fastnotify_unsubscribe('s')");
	is($sender->sqlstate('INSERT INTO checked VALUES (1)'), '00000', 'but no longer');
};

my $app = connect_to($node, user => 'app');
my $SUBSCRIBE = "SELECT fastnotify_subscribe('wide', prefixes => '{t.}', durable => true)";

subtest 'a channel that is closed to a prefix subscription' => sub {
	$app->query($SUBSCRIBE);
	subscribe_as(durable => $app, 'named', 't.a');
	send_each($admin, "t.$_", "${_}1", "${_}2") for qw(a b c a);
	$admin->query("SELECT fastnotify_grant('listen', 't.a', 'other')");

	like(
		$app->error(take_sql('wide'))->{detail},
		qr/channel "t\.a"/,
		'is a gap if rows were waiting');
	is($app->sqlstate("SELECT fastnotify_wait('wide', NULL, '0')"), 'FN001', 'for each reader');
	is(view_of($app, 'wide', 'gap'), 't', 'and in the view');
	$app->query($SUBSCRIBE);
	send_each($admin, 't.a', 'later');
	is(view_of($app, 'wide', 'pending'), 8, 'later rows are not stored');

	# What was reported must outlast both a truncation of the log and a restart.
	subscribe_as(durable => $admin, 'busy', 'busy');
	send_range($admin, 'busy', 1, 12_000, 1000);
	take($admin, 'busy', 12_000);
	wait_until('the log is truncated', sub { log_bytes($admin) < 1_000_000 });
	$node->restart;
	($admin, $app) = (connect_to($node), connect_to($node, user => 'app'));
	is(take($app, 'wide', 2), 'b1 b2', 'it is reported once');

	$admin->query("SELECT fastnotify_protect('t.c')");
	is($app->sqlstate(take_sql('wide')), 'FN001', 'and a second channel is a second gap');
	$app->query($SUBSCRIBE);
	send_each($admin, "t.$_", "${_}3") for qw(a b c);
	is(take($app, 'wide'), 'b3', 'once too');

	is($app->sqlstate(take_sql('named')), '42501', 'one that names the channel is refused');
	$admin->query("SELECT fastnotify_grant('listen', 't.a', 'app')");
	is(take($app, 'named'), 'a1 a2 a1 a2 later a3', 'and keeps all');
	send_each($admin, 't.a', 'again');
	is(take($app, 'wide'), 'again', 'a grant opens the channel from then on');
};

subtest 'a SERIALIZABLE sender' => sub {
	my $sender = connect_to($node, user => 'app');
	$sender->query(
		'BEGIN ISOLATION LEVEL SERIALIZABLE; NOTIFY open; INSERT INTO counted VALUES (1)');
	is($admin->query("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'"),
		0, 'takes no predicate lock on the rules');
	$admin->query(
		"BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE counted; SELECT fastnotify_protect('unrelated'); COMMIT"
	);
	is($sender->sqlstate('NOTIFY open; COMMIT'), '00000', 'and commits beside a new rule');
};

done_testing();
