# long
# Durable subscriptions across pg_upgrade.

use v5.36;
use Test::More;

use Fastnotify::Failures;
use Fastnotify::History;
use Fastnotify::Install;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my ($old, $new) = map { new_node($_, start => 0) } qw(old new);
$old->start;
my $client = connect_to($old);
$client->query(<<~'SQL');
	CREATE EXTENSION fastnotify;
	CREATE ROLE app LOGIN;
	GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app;
	SET ROLE app;
	SQL
my $after = subscribe_as(durable => $client, 's', 'a');
send_range($client, 'a', 1, 3, 10_000);
take($client, 's', 1);
$after = subscribe($client, 's', 'a');
$client->query('RESET ROLE; REVOKE ALL ON FUNCTION fastnotify_subscribe_durable FROM app');
outbox($client, 'hooks', 'ordered => true', 'max_attempts => 1', "retain => '1 day'");
my $start = position_of($client, 'hooks');
send_keyed($client, 'hooks', qw(a1 a2 b1));
fail_next($client, 'hooks');
take($client, 'hooks');
$old->stop;

sub upgrade_command ($new)
{
	return (
		'env', '-C', $new->basedir, 'pg_upgrade', '--no-sync',
		'--old-bindir' => must(qw(pg_config --bindir)) =~ s/\n//r,
		'--old-datadir' => $old->data_dir,
		'--old-port' => $old->port,
		'--new-datadir' => $new->data_dir,
		'--new-port' => $new->port,
		'--socketdir' => $new->host);
}

must(upgrade_command($new));
$new->start;
$client = connect_to($new);
is($client->sqlstate('DROP ROLE app'), '2BP01', 'the owner cannot be dropped');
send_each($client, 'a', 4);
is(join(' ', map { $_->{payload} + 0 } fetch($client, 's', $after)), '2 3 4', 'an id goes on');
is(take($client, 's'), '2 3 4', 'the backlog and the acknowledgements are there');
send_keyed($client, 'hooks', qw(a3 b2));
is(read_from($client, 'hooks', $start, 'b'), 'b1 b2', 'and so is the history');
is(failed($client, 'hooks') . ' ' . drain_all($client, 'hooks'),
	'a1#1:dead b2', 'a dead row still blocks its channel');
act_on($client, 'hooks', retry => 'a1');
is(drain_all($client, 'hooks'), 'a1#2 a2 a3', 'which keeps its order');
ok(
	wait_until(
		'another database knows of the owner',
		sub { connect_to($new, database => 'template1')->error('BEGIN; DROP ROLE app') }),
	'nor from another database, once the subscription has been used');
is($client->sqlstate('DELETE FROM fastnotify_data.fastnotify_durable_log_0'),
	'42501', 'the tables are guarded');
$new->stop;

subtest 'into a cluster that has been started before' => sub {
	my $used = new_node('used', extension => 0);
	$used->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$used->restart;
	connect_to($used)->query('NOTIFY a') for 1 .. 50;
	$used->stop;
	$used->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
	must(upgrade_command($used));
	$used->start;
	is(connect_to($used)->sqlstate(take_sql('s')), '00000', 'there is no gap');
	$used->stop;
};

subtest 'directly after a run without the library' => sub {
	$old->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$old->start;
	connect_to($old)->query("NOTIFY a, 'missed'");
	$old->stop;
	$old->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");

	my $next = new_node('next', start => 0);
	ok(!(attempt(upgrade_command($next)))[0], 'the upgrade stops');
	like(
		must('grep', '-rh', 'ERROR', $next->data_dir . '/pg_upgrade_output.d'),
		qr/"s" has a gap that pg_upgrade would lose/,
		'and says why');

	$old->start;
	must('pg_dump', '--schema-only', '-d', $old->connstr('postgres'));
	$old->stop;
	must(upgrade_command($next));
	$next->start;
	is(connect_to($next)->sqlstate(take_sql('s')), 'FN001', 'a recorded gap is passed on');
};

done_testing();
