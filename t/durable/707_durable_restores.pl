# Restores of durable subscriptions that are disturbed, or whose source was.

use v5.36;
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Install;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my $admin = connect_to($node);
my $dump = temporary_directory() . '/dump';

sub dump_database ($name)
{
	return must('pg_dump', '-d', $node->connstr($name), '-Fc', '-f', $dump);
}

sub new_database ($name)
{
	connect_to($node)->query("CREATE DATABASE $name");
	my $client = connect_to($node, database => $name);
	$client->query('CREATE EXTENSION fastnotify');
	return $client;
}

# Restores each table in a transaction of its own, and returns how many were refused.
sub restore_tables ($database, @tables)
{
	return scalar grep {
		!(
			attempt(
				qw(pg_restore --data-only -d), $node->connstr($database),
				'-t', "fastnotify_durable_$_",
				$dump))[0]
	} @tables ? @tables : qw(channels log_0 log_1 subscriptions);
}

sub restart_with ($libraries)
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	return $node->restart;
}

subscribe_as(durable => $admin, 's', 'a');
send_range($admin, 'a', 1, 10_000, 1000);
dump_database('postgres');

subtest 'one that is halfway' => sub {
	my $live = new_database('live');
	restore_tables('live', qw(channels log_0 log_1));
	is($live->query('BEGIN; NOTIFY a; SELECT pg_current_xact_id_if_assigned(); COMMIT'),
		'', 'stops no sender');
	is($live->sqlstate("SELECT fastnotify_subscribe_durable('early', '{a}')"),
		'55000', 'cannot be mixed with a new subscription');
	wait_for_query($admin,
		"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'durable log'", 0);
	restore_tables('live', 'subscriptions');
	is(view_of($live, 's', 'pending, gap'), '10000|f', 'and keeps its backlog');
};

my ($one, $two, $three) = map { connect_to($node, database => 'live') } 1 .. 3;

subtest 'a second one' => sub {
	is($one->query('BEGIN;' . take_sql('s', 1)), 1, 'beside a taker');
	is(restore_tables('live'), 4, 'is refused');
	is(take($two, 's', 1), 1, 'but frees the row');
	is($one->sqlstate('COMMIT'), '40001', 'so the first taker cannot commit');
};

subtest 'one that is rolled back to a savepoint' => sub {
	$three->query('BEGIN; SAVEPOINT s;'
		  . "INSERT INTO fastnotify_data.fastnotify_durable_channels VALUES (1, 1, false, 'b'); ROLLBACK TO s"
	);
	arm($one, pause => 'durable-routed')->start("NOTIFY a, 'last'");
	wait_until(
		'the sender has paused or waits',
		sub {
			-e $node->data_dir . '/paused.' . $one->pid
			  || $two->query('SELECT count(*) FROM pg_locks WHERE NOT granted');
		});
	$three->query('COMMIT');
	wait_paused($node, $one);
	resume($node, $one)->finish_query;
	is(view_of($two, 's', 'pending'), 10_000, 'takes nothing from under a sender');
};

subtest 'into a database with other subscriptions' => sub {
	my $other = new_database('other');
	subscribe_as(durable => $other, 'own', 'b');
	send_each($other, 'b', 1);
	is($other->query('BEGIN;' . take_sql('own')), 1, 'beside a taker');
	is(restore_tables('other'), 4, 'all tables refuse');
	is($other->sqlstate('COMMIT'), '00000', 'and the taker is left alone');

	dump_database('other');
	is(restore_tables('live', 'subscriptions'), 1, 'also where those were restored themselves');
};

subtest 'of a server that was killed in recovery' => sub {
	my $data = $node->data_dir;
	$node->stop('immediate');
	my $server =
	  IPC::Run::start([ qw(postgres -c fastnotify_faults.pause_at=durable-recovering -D), $data ],
		'2>>', $node->logfile);
	my $flag = eval {
		wait_until('recovery has begun', sub { (glob "$data/paused.*")[0] });
	};
	my ($postmaster) = slurp_file("$data/postmaster.pid") =~ /(\d+)/;
	my @children = split ' ', slurp_file("/proc/$postmaster/task/$postmaster/children");
	kill KILL => $postmaster, @children;
	$server->finish;
	unlink $flag or die 'recovery has not paused';
	wait_until('the server starts', sub { $node->start(fail_ok => 1) });
	is(view_of(connect_to($node, database => 'other'), 'own', 'gap'), 'f', 'there is no gap');
};

subtest 'of a server without the library' => sub {
	restart_with('');
	connect_to($node, database => 'other')->query("NOTIFY b, 'missed'");
	dump_database('other');
	restart_with('fastnotify');
	my ($during, $from_standby, $later) = map { new_database($_) } qw(during from_standby later);
	restore_tables('during');
	is($during->sqlstate(take_sql('own')), 'FN001', 'a dump from that run has a gap');

	my $standby = standby_of($node, 'standby');
	must('pg_dump', '-d', $standby->connstr('other'), '-Fc', '-f', $dump);
	restore_tables('from_standby');
	is($from_standby->sqlstate(take_sql('own')), 'FN001', 'as has one from a standby');

	dump_database('other');
	restore_tables('later');
	is($later->sqlstate(take_sql('own')), 'FN001', 'and so has one from before the next use');
};

done_testing();
