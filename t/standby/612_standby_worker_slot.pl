# A primary's worker needs a slot only while there is a list, and waits for one if need be.
use v5.36;

use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

my $WORKERS = "SELECT string_agg(backend_type, ', ') FROM pg_stat_activity "
  . "WHERE backend_type ~ 'fastnotify worker|parallel worker'";

my $primary = new_node('primary', conf => <<~'CONF');
	max_worker_processes = 1
	autovacuum = off
	CONF
unlike(
	slurp_file($primary->logfile),
	qr/too many background workers/,
	'with an empty list, no slot is asked for');

$primary->append_conf('postgresql.conf', 'max_logical_replication_workers = 0');
$primary->restart;
my $standby = standby_of($primary, 'standby');
my $client = connect_to($primary);

my $hog = connect_to($primary);
$hog->query("SELECT set_config(name, 'on', false) FROM pg_settings "
	  . "WHERE name IN ('force_parallel_mode', 'debug_parallel_query')");
$hog->start('SELECT pg_sleep(1000)');
wait_for_query($client, $WORKERS, 'parallel worker');

reconfigure($primary, 'fastnotify.replicate_channels', 'a');
ok($primary->wait_for_log(qr/has not changed yet/), 'a reload that finds no slot is logged');

$hog->cancel;
$hog->finish;
ok(wait_for_query($client, $WORKERS, 'fastnotify worker'), 'the worker gets the next free one');
wait_for_query($standby, 'SELECT replicate_channels FROM pg_stat_fastnotify_standby', 'a');
my $listener = listener_on($standby, 'a');
$client->query("NOTIFY a, 'x'");
is(texts($listener->wait_notifications), 'a:x', 'and the list is in effect');

$_->stop for $standby, $primary;

done_testing();
