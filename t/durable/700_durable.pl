# Durable subscriptions on a running server: senders, order, limits and who may do what.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main', extension => 0, conf => holding_conf());
my ($admin, $sender) = map { connect_to($node) } 1 .. 2;
$admin->query(<<~'SQL');
	CREATE ROLE app LOGIN; CREATE ROLE stranger LOGIN; CREATE ROLE boss LOGIN;
	CREATE ROLE writer LOGIN IN ROLE pg_write_all_data;
	ALTER DATABASE postgres OWNER TO boss;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger, PUBLIC;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO stranger;
	CREATE EXTENSION fastnotify;
	GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app;
	CREATE TABLE t (n int);
	SQL
my %as = map { $_ => connect_to($node, user => $_) } qw(app stranger boss writer);
my $app = $as{app};

subtest 'every sender feeds it' => sub {
	send_each($sender, 'a', 'too early');
	my $after = subscribe_as(durable => $app, 's', 'a');
	$sender->query($_)
	  for "NOTIFY a, '1'", "SELECT pg_notify('a', '2')", "SELECT fastnotify_notify('a', '3')",
	  "SET fastnotify.accelerate = off; NOTIFY a, '4'; RESET fastnotify.accelerate",
	  "BEGIN READ ONLY; NOTIFY a, '5'; COMMIT",
	  "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE; NOTIFY a, '6'; COMMIT",
	  "BEGIN; SET LOCAL session_replication_role = replica; NOTIFY a, '7'; COMMIT",
	  "BEGIN; NOTIFY a, 'no'; ROLLBACK",
	  "BEGIN; NOTIFY a, '8'; SAVEPOINT s; NOTIFY a, 'no'; ROLLBACK TO s; NOTIFY a, '8'; COMMIT";
	my @rows = fetch($app, 's', $after);
	is(payloads(@rows), '1 2 3 4 5 6 7 8', 'once, and only if it commits');
	is("$rows[0]{channel} $rows[0]{pid}", 'a ' . $sender->pid, 'with its channel and pid');
	is($app->query('BEGIN READ ONLY;' . take_sql('s') . '; COMMIT'), '1 2 3 4 5 6 7 8',
		'READ ONLY');

	$sender->query(
		"SELECT fastnotify_notify('a', repeat('x', n)) FROM unnest('{0,1900,1048576,1}'::int[]) n");
	is($app->query("SELECT array_agg(length(payload)) FROM fastnotify_take('s')"),
		'{0,1900,1048576,1}', 'payloads of any size');
	is(
		$sender->query("BEGIN; NOTIFY b; SELECT pg_current_wal_insert_lsn()"),
		$sender->query('COMMIT; SELECT pg_current_wal_insert_lsn()'),
		'another channel writes nothing');
	is($app->sqlstate("SELECT fastnotify_subscribe('s', '{a}', durable => false)"),
		'42809', 'its kind cannot change');
};

subtest 'senders that commit out of order' => sub {
	subscribe_as(durable => $app, 'elsewhere', 'b');
	my $long = connect_to($node);
	$long->query("BEGIN; INSERT INTO t VALUES (1); NOTIFY a, '4'");
	send_each($sender, 'a', 1);
	my $held = hold_commit($node, notify(a => 2));
	send_each($sender, $_, 3) for qw(a b);
	is(take($app, 's'), 1, 'stop a reader at the one that is committing');
	is(view_of($app, 's', 'blocked_by'), $held->pid, 'which the view names');
	is(take($app, 'elsewhere'), 3, 'and no reader of another channel');
	$app->start("SELECT fastnotify_wait('s', NULL, '1h')");
	release_commit($held);
	is($app->finish_query . take($app, 's'),
		't2 3', 'nothing is skipped, and a long transaction delays nothing');

	$app->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$long->query('COMMIT');
	is(take($app, 's'), '', 'a snapshot that cannot see the sender gets nothing');
	is($app->query('COMMIT;' . take_sql('s')), 4, 'the next one does');

	is(
		arm(connect_to($node), error => 'durable-written')->sqlstate(notify(a => 'no')) ne '00000',
		1,
		'a sender can fail after it has written');
	send_each($sender, 'a', 5);
	is(take($app, 's') . view_of($app, 's', 'pending'), '50', 'and leaves nothing');
};

subtest 'a notification is stored once' => sub {
	$app->query(
		"SELECT count(fastnotify_subscribe_durable('m' || n, '{m}')) FROM generate_series(1, 200) n"
	);
	my $before = log_bytes($admin);
	send_range($sender, 'm', 1, 1000, 1000);
	cmp_ok(log_bytes($admin) - $before, '<', 1_400_000, 'for 200 subscriptions');
	is(take($app, $_, 1000), join(' ', 1 .. 1000), "$_ gets it") for qw(m1 m200);
	$app->query("SELECT count(fastnotify_unsubscribe('m' || n)) FROM generate_series(1, 200) n");
	subscribe_as(durable => $app, 'successor', 'm');
	is(take($app, 'successor'), '', 'and a later one does not');
};

subtest 'a full backlog' => sub {
	reconfigure($node, 'fastnotify.max_durable_backlog', '64kB');
	my $client = connect_to($node);
	send_range($client, 'a', 1, 40, 1000);
	like(slurp_file($node->logfile), qr/WARNING: .* "s" is more than half full/, 'is warned of');
	my $error = $client->error("SELECT fastnotify_notify('a', repeat('x', 30000))");
	like("$error->{sqlstate} $error->{message}", qr/^54000 .*"s"/, 'and stops its senders');
	is($client->sqlstate('NOTIFY b'), '00000', 'but no others');
	is(
		view_of($client, 's', 'pending, backlog_limit, round(backlog_usage::numeric, 1), durable'),
		'40|65536|0.7|t',
		'the view shows it');
	is(take($app, 's'), join(' ', 1 .. 40), 'nothing has expired');
	is($client->sqlstate("SELECT fastnotify_notify('a', repeat('x', 30000))"),
		'00000', 'reading makes room');
};

subtest 'privileges' => sub {
	is($as{stranger}->sqlstate($_), '42501', "a stranger cannot: $_")
	  for "SELECT fastnotify_subscribe('x', '{a}', durable => true)",
	  "SELECT fastnotify_subscribe_durable('x', '{a}')", take_sql('s'),
	  "SELECT fastnotify_unsubscribe('s')", "SELECT fastnotify_remove_channel('s', 'a')",
	  'TABLE fastnotify_data.fastnotify_durable_log_0',
	  'TABLE fastnotify_data.fastnotify_durable_channels';
	for my $table (map { "fastnotify_data.fastnotify_durable_$_" }
		qw(subscriptions channels log_0 log_1))
	{
		my @states = map { $as{writer}->sqlstate($_) } "INSERT INTO $table DEFAULT VALUES",
		  "DELETE FROM $table", "TRUNCATE $table";
		is("@states", '42501 42501 42501', "pg_write_all_data cannot change $table");
	}
	is($as{writer}->sqlstate('UPDATE fastnotify_data.fastnotify_durable_log_0 SET upto = 0'),
		'42501', 'nor update');
	is($as{boss}->sqlstate(take_sql('s')), '42501', "the database's owner cannot take");
	is(view_of($as{boss}, 'elsewhere', 'usename'), 'app', 'but can find');
	is($as{boss}->query("SELECT fastnotify_unsubscribe('elsewhere')"), 't', 'and drop any');
};

subtest 'its owner' => sub {
	$admin->query('REVOKE ALL ON FUNCTION fastnotify_subscribe_durable FROM app');
	my $elsewhere = connect_to($node, database => 'template1');
	is($elsewhere->sqlstate('DROP ROLE app'), '2BP01', 'cannot be dropped, from any database');
	$admin->query("SELECT fastnotify_unsubscribe('successor')");
	is($elsewhere->sqlstate('DROP ROLE app'), '2BP01', 'while one is left');
	$admin->query('CREATE ROLE heir; REASSIGN OWNED BY app TO heir');
	is($elsewhere->sqlstate('DROP ROLE app'), '00000', 'REASSIGN OWNED frees it');
	is(view_of($admin, 's', 'usename, pending'), 'heir|1', 'and keeps the backlog');
	is($elsewhere->sqlstate('DROP ROLE heir'), '2BP01', 'for the heir');
	is($admin->sqlstate('DROP OWNED BY heir; DROP ROLE heir'), '00000', 'DROP OWNED');
	is($admin->sqlstate(take_sql('s')), 'FN001', 'drops it');
};

subtest 'transactions that create and drop' => sub {
	$admin->query("BEGIN; SELECT fastnotify_subscribe_durable('u', '{a}'); ROLLBACK");
	is($admin->sqlstate(take_sql('u')), 'FN001', 'a rollback creates none');
	my $after = subscribe_as(durable => $admin, 'u', 'a');
	$admin->query("BEGIN; SELECT fastnotify_unsubscribe('u')");
	send_each($sender, 'a', 1);
	$admin->query('ROLLBACK; BEGIN; DROP EXTENSION fastnotify; ROLLBACK');
	is(payloads(fetch($admin, 'u', $after)), 1, 'and drops none');

	$admin->query(
		"SELECT fastnotify_unsubscribe('u'), fastnotify_subscribe_durable('u', '{a}'); NOTIFY a, '2'"
	);
	is($admin->sqlstate(fetch_sql('u', $after)), 'FN001', 'a new one of the name is a gap');
	is(take($admin, 'u'), 2, 'and hears its own transaction');

	$sender->start("SELECT fastnotify_wait('u', NULL, '1h')");
	wait_for_event($admin, $sender, 'Extension');
	$admin->query('DROP EXTENSION fastnotify');
	is($sender->finish->{error}{sqlstate}, 'FN001', 'DROP EXTENSION ends a wait');
	$sender->query('NOTIFY a');
	$admin->query("CREATE EXTENSION fastnotify; SELECT fastnotify_subscribe_durable('u', '{a}')");
	send_each($sender, 'a', 3);
	is(take($admin, 'u'), 3, 'and all begins anew');
};

subtest 'DROP EXTENSION beside a reader that has opened one log' => sub {
	my $reader = connect_to($node);

	# The command goes by the order of pg_depend, where a row can land anywhere.
	$admin->query(
		join ';',
		map { "ALTER EXTENSION fastnotify $_ TABLE fastnotify_data.fastnotify_durable_log_0" }
		  qw(DROP ADD));
	$reader->query('BEGIN; LOCK fastnotify_data.fastnotify_durable_log_0 IN ACCESS SHARE MODE');
	$admin->start('DROP EXTENSION fastnotify');
	wait_for_event($sender, $admin, 'relation');
	$reader->start('LOCK fastnotify_data.fastnotify_durable_log_1 IN ACCESS SHARE MODE; COMMIT');
	is($_->finish->{error}, undef, 'is no deadlock') for $reader, $admin;
};

done_testing();
