# What durable subscriptions do, and what the view shows, just after a restart or a promotion.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => "autovacuum = off\n");
my $client = connect_to($node);

sub restart_with ($settings)
{
	$node->append_conf('postgresql.conf', $settings);
	$node->restart;
	return $client = connect_to($node);
}

subtest 'databases that nobody uses' => sub {
	for my $name (qw(one none two))
	{
		$client->query("CREATE DATABASE $name");
		my $there = connect_to($node, database => $name);
		$there->query('CREATE EXTENSION fastnotify');
		next if $name eq 'none';
		subscribe_as(durable => $there, 's', 'a');
		send_range($there, 'a', 1, 3);
	}
	my $unused = $client->query("SELECT oid FROM pg_database WHERE datname = 'none'");
	my $standby = standby_of($node, 'standby');
	$standby->promote;
	restart_with("max_worker_processes = 2\n");

	# The other slot is that of the logical replication launcher.
	for my $server ($standby, $node)
	{
		my $backlogs = "SELECT string_agg(datname || pending, ' ' ORDER BY datname)"
		  . ' FROM pg_stat_fastnotify_subscriptions';
		ok(eval { wait_for_query($server, $backlogs, 'one3 two3') },
			'are shown on ' . $server->name);
		ok(wait_for_no_worker($server), 'no worker stays');

		# A start removes this file, and the first connection writes it.
		ok(!-e $server->data_dir . "/base/$unused/pg_internal.init",
			'one without any is left alone');
	}
	$standby->stop;
};

# From here on, nothing is counted in the background.
restart_with("max_worker_processes = 0\n");
subscribe_as(durable => $client, $_, 'shared') for qw(first second);
subscribe_as(durable => $client, 'late', 'own');
send_range($client, 'shared', 1, 10_000, 1000);
send_range($client, 'own', 1, 2);
$client->query(
	"DO \$\$ BEGIN FOR i IN 1 .. 3000 LOOP PERFORM fastnotify_take('first', 1); COMMIT; END LOOP; END \$\$"
);

subtest 'the first sender' => sub {
	restart_with('');
	cmp_ok(blocks_read_by($client, "NOTIFY own, '3'"),
		'<', 200, 'reads neither the messages nor all acknowledgements');
};

subtest 'readers and senders before the count' => sub {
	my $holder = connect_to($node);
	is($holder->query('BEGIN;' . take_sql('second', 1)), 1, 'one is held');
	is(discard($client, 'second', 9000), 9000, 'many are acknowledged');
	send_each($client, 'shared', 'new');
	is(discard($client, 'first'), 7001, 'one subscription is emptied');
	is(view_of($client, 'first', 'pending, pending_bytes'), '0|0', 'the view has that');
	is(
		view_of($client, 'second', 'pending, pending_bytes'),
		'1001|' . (1000 * 1006 + 9),
		'and the rest');
	$holder->query('ROLLBACK');
	is(drain_all($client, 'second'), join(' ', '1#2', 9002 .. 10_000, 'new'), 'which is all there');
};

subtest 'the view' => sub {
	send_range($client, 'shared', 1, 10_000, 1000);
	send_each($client, 'own', 4);
	is(take($client, 'late', 3), '1 2 3', 'of a backlog that lies behind the rows of others');
	for my $when ('', ', after a restart')
	{
		restart_with('') if $when;
		my $sql = 'TABLE pg_stat_fastnotify_subscriptions';
		$client->query($sql);
		cmp_ok(blocks_read_by($client, $sql), '<', 100, "does not go through those again$when");
	}
};

subtest 'acknowledgements behind one that is missing' => sub {
	my $holder = connect_to($node);
	subscribe_as(durable => $client, 'holed', 'holed');
	send_range($client, 'holed', 1, 40_003);
	for (1, 2)
	{
		$holder->query(($_ == 1 ? 'BEGIN;' : '') . take_sql('holed', 1));
		$client->query('DO $$ BEGIN FOR i IN 1 .. 20000 LOOP'
			  . " PERFORM fastnotify_take('holed', 1); COMMIT; END LOOP; END \$\$");
	}
	restart_with('');
	cmp_ok(blocks_read_by($client, "NOTIFY holed, 'new'"), '<', 200, 'are not all read');
	is(drain_all($client, 'holed'), '1 20002 40003 new', 'and none is forgotten');
	$client->query("SELECT fastnotify_unsubscribe('holed')");
};

subtest 'the limit' => sub {
	my $send =
	  sub ($bytes) { $client->sqlstate("SELECT fastnotify_notify('shared', lpad('', $bytes))") };
	restart_with("fastnotify.max_durable_backlog = 10MB\n");
	is($send->(200_000), '54000', 'stops a sender of more than a 64th of it, before the count');

	discard($client, $_) for qw(first second late);
	wait_until(
		'the log is small',
		sub {
			send_each($client, 'own', 1);
			discard($client, 'late');
			log_bytes($client) < 1_000_000;
		});
	send_range($client, 'shared', 1, 1000, 1000);
	restart_with("fastnotify.max_durable_backlog = 1MB\n");
	is($send->(1), '54000', 'and any sender if the log is small');
};

done_testing();
