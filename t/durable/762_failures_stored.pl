# long
# Options and failed rows survive what a backlog does, and cost what they should.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => "wal_level = replica\nmax_wal_senders = 4\n");
my $client = connect_to($node);
my $LOG = "(TABLE $LOGS[0] UNION ALL TABLE $LOGS[1]) log";

sub state_of ($where)
{
	return join "\n", $where->query("SELECT * FROM fastnotify_failed('hooks')"),
	  view_of($where, 'hooks',
		'pending, pending_bytes, waiting, dead, ordered, retry_delay, max_attempts');
}

# Checks that a copy of the database has what the original has, and can be worked off.
sub is_whole ($copy, $expected, $title)
{
	is(state_of($copy), $expected, "$title has the options and the failed rows");
	send_keyed($copy, 'hooks', qw(a4 c2));
	is(drain_all($copy, 'hooks'), 'c2', '... keeps their channels blocked');
	act_on($copy, 'hooks', retry => 'a1');
	is(drain_all($copy, 'hooks'), 'a1#3 a2 a3 a4', '... and their order');
	return;
}

sub restore_into ($database, @options)
{
	my $dump = $node->basedir . "/$database.sql";
	$client->query("CREATE DATABASE $database");
	$node->run_log([ 'pg_dump', '-f', $dump, @options, 'postgres' ]) or die;
	$node->run_log([ qw(psql -Xq -v ON_ERROR_STOP=1 -f), $dump, $database ]) or die;
	return connect_to($node, database => $database);
}

sub churn ()
{
	for (1, 2)
	{
		send_range($client, 'busy', 1, 24, 500_000);
		discard($client, 'busy');
		wait_for_small_log($client, 8);
	}
	return wait_for_no_worker($client);
}

subscribe_as(durable => $client, 'busy', 'busy');
outbox($client, 'hooks', 'true', "'1h'", 2);
send_keyed($client, 'hooks', qw(a1 a2 b1 c1 a3 b2));
fail_next($client, 'hooks', "error => 'no'") for 1, 2;
fail_next($client, 'hooks', "'1h'");
is(drain_all($client, 'hooks'), 'c1', 'one channel is dead, and one is waiting');
my $expected = state_of($client);
like($expected, qr/a1\|2\|no\|\|t\n.*b1\|1\|\|.+\|f\n5\|45\|1\|1\|t\|01:00:00\|2$/, 'as is shown');

$node->stop('immediate');
$node->start;
$client = connect_to($node);
is(state_of($client), $expected, 'that survives a crash');
churn();
is(state_of($client), $expected, 'and the truncation of both logs');
is_whole(restore_into('restored'), $expected, 'a restored dump');

my $staging = restore_into('staging', '--exclude-table-data=fastnotify_data.fastnotify_durable_*');
is(view_of($staging, 'hooks', 'name'), '', "the manual's dump for staging has no subscription");

subtest 'a dump that lacks a part of the log' => sub {
	my $dump = $node->basedir . '/restored.sql';
	my $part = PostgreSQL::Test::Utils::slurp_file($dump) =~ s/^(?:[^\t\n]*\t){6}[hefr]\t.*\n//gmr;
	$client->query('CREATE DATABASE part');
	$node->safe_psql('part', $part);
	my $copy = connect_to($node, database => 'part');
	is($copy->sqlstate(take_sql('hooks')), 'FN001', 'has a gap');
	outbox($copy, 'hooks');
	my $token = substr subscribe($copy, 'hooks', 'hooks.a', 'hooks.c'), 0, 16;
	is_whole($copy, $expected =~ s/^\w{16}/$token/gmr, 'after subscribing, it');
};

subtest 'a restore into another encoding' => sub {
	my $channel = "'latin.' || chr(233)";
	$client->query("CREATE DATABASE $_->[0] TEMPLATE template0 LOCALE 'C' ENCODING '$_->[1]'")
	  for [qw(latin LATIN1)], [qw(unicode UTF8)];
	my $latin = connect_to($node, database => 'latin');
	$latin->query('CREATE EXTENSION fastnotify');
	outbox($latin, 'latin', 'true');
	$latin->query("SELECT pg_notify($channel, 'a1')");
	fail_next($latin, 'latin', "'1h'");
	my $dump = $node->basedir . '/latin.sql';
	$node->run_log([ 'pg_dump', '-f', $dump, 'latin' ]) or die;
	$node->run_log([ qw(psql -Xq -v ON_ERROR_STOP=1 -f), $dump, 'unicode' ]) or die;

	my $copy = connect_to($node, database => 'unicode');
	$copy->query("SELECT pg_notify($channel, 'a2')");
	is(take($copy, 'latin'), '', 'keeps a channel blocked whose bytes it changes');
	act_on($copy, 'latin', retry => 'a1');
	is(drain_all($copy, 'latin'), 'a1#2 a2', 'and in order');
};

subtest 'backing out' => sub {
	is($client->sqlstate(PostgreSQL::Test::Utils::slurp_file('fastnotify_backout.sql')),
		'55006', 'is refused for failed rows alone');
	$client->query('ROLLBACK');
};

subtest 'a failover' => sub {
	$node->backup('base');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'base');
	$standby->set_standby_mode;
	$standby->start;
	$standby->promote;
	is_whole(connect_to($standby), $expected, 'a promoted standby');
	$standby->stop;
};

sub blocks_of_a_take ($name)
{
	send_keyed($client, $name, 'z1');
	return blocks_read_by($client, take_sql($name));
}

subtest 'what lies behind a blocked channel' => sub {
	send_range($client, 'hooks.a', 1, 50_000);
	send_keyed($client, 'hooks', 'c2');
	is(take($client, 'hooks'), 'c2', 'holds up no other');
	wait_for_query($client, "SELECT count(DISTINCT upto) = 50005 FROM $LOG WHERE kind = 'w'");
	wait_for_no_worker($client);
	cmp_ok(blocks_of_a_take('hooks'), '<', 100, 'and is not read again');
	act_on($client, 'hooks', discard => 'a1');
	is(drain_all($client, 'hooks'), join(' ', qw(a2 a3), 1 .. 50_000), 'it comes in order');
};

subtest 'many waiting channels, under an old snapshot' => sub {
	my $old = connect_to($node);
	$old->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my $name = outbox($client, 'many', 'true');
	$client->query("SELECT count(pg_notify('many.' || n, '')) FROM generate_series(1, 3000) n");
	$client->query(
		"SELECT count(fastnotify_retry('many', id, '1h')) FROM fastnotify_take('many', 10000)");
	cmp_ok(blocks_of_a_take($name), '<', 100, 'cost a take nothing');
	$client->query(
		"SELECT count(fastnotify_retry('many', id, '2h')) FROM fastnotify_failed('many')")
	  for 1, 2;

	# A lane with many states is counted in another way.
	my $id = $client->query("SELECT max(id) FROM fastnotify_failed('many')");
	$client->query("SELECT fastnotify_retry('many', '$id', '2h')") for 1 .. 100;

	$node->restart;
	($client, $old) = map { connect_to($node) } 1, 2;
	$old->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$client->query("SELECT count(fastnotify_discard('many', id))"
		  . " FROM (SELECT id FROM fastnotify_failed('many') LIMIT 100) first");
	is(view_of($client, $name, 'pending, waiting'), '2900|2900', 'are counted after a restart');
	$client->query("SELECT count(fastnotify_discard('many', id)) FROM fastnotify_failed('many')");
	churn();
	cmp_ok($client->query("SELECT count(*) FROM $LOG"), '<', 100, 'and leave no rows behind');
	is(failed($client, $name) . take($client, $name), '', 'that could come back');
};

subtest 'before the update from 1.1' => sub {
	$client->query('CREATE DATABASE old');
	my $old = connect_to($node, database => 'old');
	$old->query("CREATE EXTENSION fastnotify VERSION '1.1'");
	$old->query("SELECT fastnotify_subscribe('old', prefixes => '{old.}', durable => true)");
	send_keyed($old, 'old', qw(a1 b1));

	rolled_back($old, 'old', 1) for 1, 2;
	like(take($old, 'old') . take($old, 'old'), qr/b1/, 'a row that has failed twice may wait');
	send_keyed($old, 'old', qw(c1 d1));
	like(join(' ', map { rolled_back($old, 'old', 1) } 1 .. 8), qr/d1/, 'and starves no other');
	is(
		$old->query(
				"SELECT count(*) FROM (TABLE fastnotify_durable_log_0 UNION ALL"
			  . " TABLE fastnotify_durable_log_1) log WHERE kind NOT IN ('a', 'c', 'h', 'm', 'n')"),
		0,
		'and nothing is stored that 1.1 would not know');
};

done_testing();
