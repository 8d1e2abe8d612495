# Durable subscriptions in dumps, template databases and logical replication.

use v5.36;
use IPC::Run;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $source = new_node('source', conf => "wal_level = logical\n");
my $target = new_node('target', extension => 0);
my $client = connect_to($source);
my $directory = temporary_directory();

# The roles have other OIDs on the target.
$client->query(<<~'SQL');
	CREATE ROLE app LOGIN; CREATE ROLE boss LOGIN;
	ALTER DATABASE postgres OWNER TO boss;
	GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app;
	SQL
connect_to($target)->query('CREATE ROLE boss LOGIN; CREATE ROLE app LOGIN');

connect_to($source)->query('CREATE ROLE backup LOGIN');
ok((attempt('pg_dump', '-U', 'backup', '-d', $source->connstr('postgres')))[0],
	'until there is one, any role can dump');

my $app = connect_to($source, user => 'app');
my $after = subscribe_as(durable => $app, 'fetched', 'a');
subscribe_as(durable => $app, 'taken', 'a');
send_each($client, 'a', 1, 2, "\xc3\xa9");
take($app, 'taken', 1);
my @rows = fetch($app, 'fetched', $after);
$app->disconnect;

sub dump_to ($file, @options)
{
	return must('pg_dump', '-d', $source->connstr('postgres'), '-Fc', '-f', "$directory/$file",
		@options);
}

sub restore ($file, $database, $encoding, @options)
{
	connect_to($target)->query("CREATE DATABASE $database TEMPLATE template0 ENCODING '$encoding'");
	must(
		qw(pg_restore --exit-on-error -d),
		$target->connstr($database),
		@options, "$directory/$file");
	return connect_to(
		$target,
		database => $database,
		user => 'app',
		parameters => { client_encoding => 'UTF8' });
}

sub check_copy ($copy)
{
	send_each($copy, 'a', 'new');
	is(take($copy, 'taken'), "2 \xc3\xa9 new", 'has the backlog and the acknowledgements');
	is_deeply([ fetch($copy, 'fetched', $rows[0]{id}, 2) ], [ @rows[ 1, 2 ] ], 'and the ids');
	return;
}

subtest 'a template' => sub {
	connect_to($source)->query('CREATE DATABASE empty');
	$client->disconnect;
	connect_to($source, database => 'empty')->query('CREATE DATABASE copy TEMPLATE postgres');
	$client = connect_to($source);
	my $copy = connect_to($source, database => 'copy', user => 'app');
	check_copy($copy);
	is(view_of($client, 'taken', 'pending'), 2, 'and the original is left alone');
	$copy->disconnect;
	$client->query('DROP DATABASE copy');
	is($client->query('SELECT count(*) FROM pg_stat_fastnotify_subscriptions'), 2, 'DROP DATABASE');
};

dump_to('whole', '-U', 'boss');
dump_to('inserts', '--inserts');
send_each($client, 'a', 'after the dump');
my $later = (fetch($client, 'fetched', $after))[-1]{id};

subtest "a dump by the database's owner" => sub {
	my $copy = restore('whole', 'whole', 'UTF8', '--jobs=3');
	is($copy->sqlstate(fetch_sql('fetched', $later)), 'FN001', 'lacks a later id');
	check_copy($copy);
	like(
		connect_to($target)->error('DROP ROLE app')->{detail},
		qr/3 objects in database whole/,
		'keeps the owner');
	my (undef, $output) =
	  attempt(qw(pg_restore --data-only -d), $target->connstr('whole'), "$directory/whole");
	like($output, qr/has had some of its own/, 'and cannot be mixed with others');
};

subtest 'data only, without triggers, beside a connected sender' => sub {
	connect_to($target)->query('CREATE DATABASE live');
	my $live = connect_to($target, database => 'live');
	$live->query('CREATE EXTENSION fastnotify');
	$live->query('NOTIFY a');
	must(
		qw(pg_restore --data-only --disable-triggers -d),
		$target->connstr('live'),
		"$directory/whole");
	check_copy($live);
	like(
		must('pg_dump', '-d', $target->connstr('live')),
		qr/^COPY \S+durable_log_1/m,
		'and can be dumped in turn');
};

subtest 'in another encoding' => sub { check_copy(restore('inserts', 'latin', 'LATIN1', '-1')) };

subtest 'a dump under load' => sub {
	my $blocker = connect_to($source);
	$blocker->query('CREATE TABLE obstacle ()');
	$blocker->query('BEGIN; LOCK obstacle');
	my $dump = IPC::Run::start(
		[ 'pg_dump', '-d', $source->connstr('postgres'), '-Fc', '-f', "$directory/loaded" ]);
	wait_for_query($client,
		"SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'relation'");

	subscribe_as(durable => $client, 'busy', 'busy');
	send_range($client, 'busy', 1, 12_000, 1000);
	take($client, 'busy', 12_000);
	wait_until(
		'the log is truncated, or that is put off',
		sub {
			log_bytes($client) < 1_000_000
			  || $client->query(
				"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'durable log' AND wait_event_type = 'Extension'"
			  );
		});
	$blocker->query('COMMIT');
	ok($dump->finish, 'succeeds');
	$blocker->query('DROP TABLE obstacle');
	is(
		take(restore('loaded', 'loaded', 'UTF8'), 'taken'),
		"2 \xc3\xa9 after the dump",
		'and is whole');
};

subtest 'a dump whose log was truncated after its snapshot' => sub {
	my $holder = connect_to($source);
	wait_until('the log is truncated', sub { log_bytes($client) < 1_000_000 });
	my $snapshot =
	  $holder->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()');
	subscribe_as(durable => $client, 'busy', 'busy');
	send_range($client, 'busy', 1, 12_000, 1000);
	take($client, 'busy', 12_000);
	wait_until('the log is truncated', sub { log_bytes($client) < 1_000_000 });
	dump_to('torn', "--snapshot=$snapshot");
	$holder->query('COMMIT');

	my $copy = restore('torn', 'torn', 'UTF8');
	like($copy->error(take_sql('taken'))->{detail}, qr/not whole/, 'is a gap');
	subscribe($copy, 'taken', 'a');
	$target->restart;
	$copy = connect_to($target, database => 'torn', user => 'app');
	send_each($copy, 'a', 'new');
	like(take($copy, 'taken'), qr/new$/, 'until it is subscribed again');
	is($copy->sqlstate(fetch_sql('fetched', $after)), 'FN001', 'which mends no other');
};

subtest 'a publication FOR ALL TABLES' => sub {
	my $subscriber = connect_to($target);
	$_->query('CREATE TABLE t (n int PRIMARY KEY)') for $client, $subscriber;
	$client->query('CREATE PUBLICATION p FOR ALL TABLES');
	$subscriber->query(
		"CREATE EXTENSION fastnotify; SELECT fastnotify_subscribe_durable('taken', '{a}')");
	$subscriber->execute(
		$subscriber->execute(
			q{SELECT format('CREATE SUBSCRIPTION s CONNECTION %L PUBLICATION p', $1::text)},
			$source->connstr('postgres')));
	wait_until(
		'all tables are ready',
		sub {
			# The last step of a table's synchronization needs traffic.
			$client->query('INSERT INTO t VALUES (0); DELETE FROM t');
			$subscriber->query("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel") eq 't';
		});

	send_each($subscriber, 'a', 'own');
	is(take($subscriber, 'taken'), 'own', 'copies no subscription');
	$subscriber->query(
		'ALTER SUBSCRIPTION s DISABLE; DROP EXTENSION fastnotify; ALTER SUBSCRIPTION s ENABLE');
	send_range($client, 'busy', 1, 12_000, 1000);
	take($client, 'busy', 12_000);
	wait_until('the log is truncated', sub { log_bytes($client) < 1_000_000 });
	$client->query("SELECT fastnotify_unsubscribe('busy'), fastnotify_add_channel('taken', 'b')");
	$client->query('INSERT INTO t VALUES (1)');
	ok(wait_for_query($subscriber, 'TABLE t', 1), 'and publishes nothing of them');
};

done_testing();
