# Sending from triggers, procedures, workers and other libraries.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', preload => 'fastnotify_caller, fastnotify');
my $listener = listener_on($node, 'a');
my $sender = connect_to($node);
$sender->query(<<'SQL');
CREATE TABLE t (id int PRIMARY KEY);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM public.fastnotify_notify('a', TG_NAME || coalesce(NEW.id::text, ''));
	RETURN NULL;
END $$;
CREATE FUNCTION run_in_worker(text) RETURNS int AS 'fastnotify_caller' LANGUAGE C;
CREATE FUNCTION run_at_pre_commit(text) RETURNS void AS 'fastnotify_caller' LANGUAGE C;
SQL

subtest 'triggers' => sub {
	$sender->query(<<~'SQL');
		CREATE TRIGGER row AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION announce();
		CREATE TRIGGER statement AFTER INSERT ON t EXECUTE FUNCTION announce();
		CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION announce();
		SQL
	$sender->query('INSERT INTO t VALUES (1), (2)');
	is(
		texts($listener->wait_notifications(5)),
		'a:row1 a:row2 a:statement a:late1 a:late2',
		'row, statement and deferred triggers');

	$sender->query(<<~'SQL');
		CREATE FUNCTION announce_ddl() RETURNS event_trigger LANGUAGE plpgsql
			AS $$ BEGIN PERFORM fastnotify_notify('a', TG_TAG); END $$;
		CREATE EVENT TRIGGER ddl ON ddl_command_end EXECUTE FUNCTION announce_ddl();
		TRUNCATE t;
		COMMENT ON TABLE t IS 'changed';
		DROP EVENT TRIGGER ddl;
		SQL
	is(texts($listener->wait_notifications(1)), 'a:COMMENT', 'an event trigger');
};

subtest 'a procedure that commits' => sub {
	$sender->query(<<~'SQL');
		CREATE PROCEDURE steps() LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM fastnotify_listen('a'), fastnotify_notify('a', 'first');
			COMMIT;
			PERFORM fastnotify_notify('a', 'undone');
			ROLLBACK;
			PERFORM pg_advisory_xact_lock(1), fastnotify_notify('a', 'last');
		END $$;
		SELECT pg_advisory_lock(1);
		SQL
	my $caller = connect_to($node)->start('CALL steps()');
	is(texts($listener->wait_notifications(1)), 'a:first', 'is heard while it runs');
	$sender->query('SELECT pg_advisory_unlock(1)');
	is(texts($listener->wait_notifications(1)), 'a:last', 'but not what it rolled back');
	is($caller->finish->{types}, 'CAAZ', 'its own client is told when the call is over');
};

subtest 'a parallel query' => sub {
	$sender->query('CREATE TABLE big AS SELECT g FROM generate_series(1, 20000) g; ANALYZE big');
	my $parallel = connect_to(
		$node,
		parameters => {
			map { $_ => 0 }
			  qw(parallel_setup_cost parallel_tuple_cost min_parallel_table_scan_size)
		});
	my $sql = "SELECT fastnotify_notify('a', g::text) FROM big WHERE g % 1000 = 0";
	like($parallel->query("EXPLAIN $sql"), qr/Gather/, 'is still planned');
	$parallel->query($sql);
	is(scalar(() = $listener->drain), 20, "and sends for its workers' rows too");
};

subtest 'a background worker' => sub {
	my $pid = $sender->execute('SELECT run_in_worker($1)', notify(a => 'worker'));
	is_deeply(
		[ $listener->wait_notifications(1) ],
		[ { pid => $pid, channel => 'a', payload => 'worker' } ],
		'is heard with no other traffic');

	$sender->execute('SELECT run_in_worker($1)', <<~'SQL');
		DO $$ BEGIN PERFORM fastnotify_listen('b');
		EXCEPTION WHEN others THEN PERFORM fastnotify_notify('a', SQLSTATE); END $$
		SQL
	is(texts($listener->wait_notifications(1)), 'a:0A000', 'cannot listen, having no client');
};

subtest 'a logical apply worker' => sub {
	my $publisher =
	  new_node('publisher', preload => '', extension => 0, conf => 'wal_level = logical');
	my $source = connect_to($publisher);
	$source->query('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (10)');
	$source->query('CREATE PUBLICATION p FOR TABLE t');

	my $conninfo = $publisher->connstr . ' dbname=postgres';
	$sender->query('ALTER TABLE t ENABLE ALWAYS TRIGGER row');
	$sender->query("CREATE SUBSCRIPTION s CONNECTION '$conninfo' PUBLICATION p");
	is(texts($listener->wait_notifications(1)), 'a:row10', 'the initial copy is heard');

	wait_for_query($sender, "SELECT srsubstate IN ('s', 'r') FROM pg_subscription_rel");
	$source->query('INSERT INTO t VALUES (11)');
	is(texts($listener->wait_notifications(1)), 'a:row11', 'and so is a replicated change');
	$sender->query('DROP SUBSCRIPTION s');
};

# Commits a transaction that sends "early", and "late" from the callback.
sub send_at_pre_commit ()
{
	my $client = connect_to($node);
	$client->query('BEGIN;' . notify(a => 'early'));
	$client->execute('SELECT run_at_pre_commit($1)', notify(a => 'late'));
	return $client->sqlstate('COMMIT') . ' ' . texts($listener->drain);
}

subtest "another library's pre-commit callback" => sub {
	is(send_at_pre_commit(), '25000 ', 'after ours, it aborts the transaction');

	$node->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
	$node->restart;
	$listener = listener_on($node, 'a');
	is(send_at_pre_commit(), '00000 a:early a:late', 'before ours, it is served');
};

done_testing();
