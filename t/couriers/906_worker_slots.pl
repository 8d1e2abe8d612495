# A courier is only a shortcut: it takes no worker slot that others may need, and gives its own up.

use v5.36;

use Test::More;

use Fastnotify::Couriers;
use Fastnotify::Test;

my $node = new_node('main', conf => <<~'CONF');
	autovacuum = off
	wal_level = logical
	max_worker_processes = 2
	CONF
my $admin = connect_to($node);

sub hears_ok ($listener, $name)
{
	$admin->query("NOTIFY a, 'x'");
	return is(texts($listener->wait_notifications(1), $listener->drain), 'a:x', $name);
}

sub wait_for_workers ($type, $count)
{
	return wait_for_query($admin,
		"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '$type'", $count);
}

# Returns a connection whose query keeps one parallel worker until it is cancelled.
sub hog ()
{
	my $client = connect_to($node);
	$client->query("SELECT set_config(name, 'on', false) FROM pg_settings "
		  . "WHERE name IN ('force_parallel_mode', 'debug_parallel_query')");
	return $client->start('SELECT pg_sleep(1000)');
}

subtest 'the last slot' => sub {
	my $listener = listener_on($node, 'a');
	hears_ok($listener, 'a listener serves itself');

	my $source = 'host=' . $node->host . ' port=' . $node->port . ' dbname=postgres';
	$admin->query($_)
	  for 'CREATE PUBLICATION p', "SELECT pg_create_logical_replication_slot('s', 'pgoutput')",
	  "CREATE SUBSCRIPTION s CONNECTION '$source' PUBLICATION p WITH (create_slot = false)";
	ok(wait_for_query($admin, 'SELECT count(pid) FROM pg_stat_subscription', 1),
		'and logical replication starts');
	ok($node->wait_for_log(qr/could not start a fastnotify courier/), 'the log says why');
	$admin->query('ALTER SUBSCRIPTION s DISABLE');
};

subtest 'slots that others take later' => sub {
	$node->append_conf('postgresql.conf', 'max_worker_processes = 5');
	$node->restart;
	$admin = connect_to($node);
	my $listener = lent_listener($node, $admin, 'a');
	my $courier = courier_of($admin, $listener);

	my @hogs = (hog());
	wait_for_workers('parallel worker', 1);
	hears_ok($listener, 'while two slots are free');
	is(wait_lent($admin, $listener)->pid, $courier->pid, 'the courier stays');

	push @hogs, hog();
	ok(wait_for_exit($courier), 'with fewer it leaves, though nothing is sent');
	wait_for_workers('parallel worker', 2);
	for my $count (3, 4)
	{
		hears_ok($listener, 'its listener goes on');
		push @hogs, hog();
		ok(wait_for_workers('parallel worker', $count), "and others get $count of the 4 slots");
	}

	$_->cancel for @hogs;
	$_->finish for @hogs;
	ok(wait_lent($admin, $listener), 'it returns once they are free');
	hears_ok($listener, 'and delivers');
};

done_testing();
