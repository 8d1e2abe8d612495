# What replication costs a primary, and who else sees its records.
use v5.36;

use IPC::Run;
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $WORKERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'fastnotify worker'";
my $primary = new_node('primary', conf => "autovacuum = off\nwal_level = logical\n");
my $client = connect_to($primary);

# The number of our WAL records that are written while a statement runs.
sub records_of ($sql, $kind = '')
{
	my $start = $client->query('SELECT pg_current_wal_insert_lsn()');
	$client->query($sql);
	return scalar(() = dump_since($start) =~ /${kind}prefix "fastnotify"/g);
}

sub dump_since ($start)
{
	my $end = flush_wal($primary);
	IPC::Run::run([ 'pg_waldump', '-p', $primary->data_dir . '/pg_wal', '-s', $start, '-e', $end ],
		'>&', \my $output);
	like($output, qr/prefix "flush"/, 'the WAL can be dumped');
	return $output;
}

subtest 'by default' => sub {
	ok(wait_for_query($client, $WORKERS, '0'), 'no worker stays');
	is(records_of('CHECKPOINT') + records_of(notify('a')), 0, 'and nothing is written');
};

subtest 'the syntax of the list' => sub {
	my $alter = 'ALTER SYSTEM SET fastnotify.replicate_channels = ';
	is($client->sqlstate("$alter '$_'"), '22023', 'refused: ' . substr $_, 0, 20)
	  for 'a,', ',a', 'a b', '"a', '""', 'a*b', 'a**', 'a"b"', 'x' x 256, join ',', ('abc') x 5000;
	is($client->sqlstate("$alter '$_'"), '00000', "accepted: $_") for ' ', '*', 'x' x 255;
	$client->query('ALTER SYSTEM RESET ALL');
};

my $standby = standby_of($primary, 'standby');
my $stock = standby_of($primary, 'stock', conf => "shared_preload_libraries = ''");
set_channels($primary, $standby, 'a, fence');

subtest 'with a list' => sub {
	is($client->query($WORKERS), '1', 'a reload has started the worker');

	# The list can be repeated at any time, in a record that is not transactional.
	my $kind = ' transactional, ';
	is(records_of(notify('b'), $kind), 0, 'other channels write nothing');
	is(records_of(notify('a') . ';' . notify('a', 2), $kind), 1, 'a transaction writes one record');

	my $next = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $xid = $client->query($next);
	$client->query(notify('b'));
	is($client->query($next), $xid, 'other channels take no transaction id');
	$client->query(notify('a'));
	is($client->query($next), $xid + 1, 'a replicated one does');
};

subtest 'logical decoding' => sub {
	$client->query("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')");
	$client->query($_) for 'CHECKPOINT', notify('a', 'secret');
	$client->query("SELECT pg_logical_emit_message(true, 'control', 'seen')");
	my $changes =
	  $client->query("SELECT data FROM pg_logical_slot_get_changes('slot', NULL, NULL)");
	like($changes, qr/control/, 'a plugin gets other messages');
	unlike($changes, qr/fastnotify|secret/, 'but none of ours');
	$client->query("SELECT pg_drop_replication_slot('slot')");
};

subtest 'a standby without the library' => sub {
	$client->query('CREATE TABLE t AS SELECT 1;' . notify('a'));
	wait_for_replay($primary, $stock);
	is(connect_to($stock)->query('TABLE t'), '1', 'replays the records');
};

subtest 'a synchronous standby' => sub {
	reconfigure($primary, 'synchronous_standby_names', 'stock');
	wait_for_query($client, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'",
		1);
	$stock->stop;
	my $sender = connect_to($primary)->start(notify('a'));
	ok(wait_for_event($client, $sender, 'SyncRep'), 'is waited for');
	is($client->sqlstate(notify('b')), '00000', 'but not for other channels');
	$stock->start;
	is($sender->finish->{error}, undef, 'and lets the commit return');
	reconfigure($primary, 'synchronous_standby_names', '');
};

subtest 'an emptied list' => sub {
	set_channels($primary, $standby, '');
	ok(wait_for_query($client, $WORKERS, '0'), 'frees the worker');
	is(records_of('CHECKPOINT') + records_of(notify('a')), 0, 'and writes nothing again');
};

$_->stop for $stock, $standby, $primary;

done_testing();
