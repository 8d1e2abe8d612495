# Every kind of sender reaches every kind of listener on a standby, with the guarantees.
use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a, b, job_*', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
$sender->query('CREATE TABLE t (n int)');
$sender->query('CREATE DATABASE other');
connect_to($primary, database => 'other')->query('CREATE EXTENSION fastnotify');
my $standby = standby_of($primary, 'standby');
my $cascaded = standby_of($standby, 'cascaded');
my $listener = listener_on($standby, qw(a b fence));

for my $node ($standby, $cascaded)
{
	subtest 'listeners on ' . $node->name => sub {
		catch_up($primary, $node);
		my %listeners = (
			LISTEN => 'LISTEN job_1',
			native => "SELECT fastnotify_listen('job_1')",
			prefix => "SELECT fastnotify_listen_prefix('job_')",
			group => "SELECT fastnotify_listen('job_1', 'workers')");
		my %clients = map { $_ => connect_to($node) } keys %listeners;
		$clients{$_}->query($listeners{$_}) for keys %listeners;
		my $local = connect_to($primary);
		$local->query($listeners{group});
		my $fetcher = connect_to($node);
		my $id = $fetcher->query("SELECT fastnotify_subscribe('s', '{job_1}')");

		$sender->query($_)
		  for (
			notify('job_1', 1),
			"NOTIFY job_1, '2'",
			"SELECT pg_notify('job_1', '3')",
			"SET LOCAL fastnotify.accelerate = on; NOTIFY job_1, '4'",
			"SET LOCAL fastnotify.accelerate = on; SELECT pg_notify('job_1', '5')");
		my $all = join ' ', map { "job_1:$_" } 1 .. 5;

		for my $kind (sort keys %clients)
		{
			my @got = $clients{$kind}->wait_notifications(5);
			is(texts(@got), $all, "$kind hears all senders");
			is($got[0]{pid}, $sender->pid, 'with their pid');
		}
		is(texts($local->wait_notifications(5)), $all, 'a worker group is per server');
		is($fetcher->query("SELECT string_agg(payload, '') FROM fastnotify_fetch('s', '$id')"),
			'12345', 'a subscription fetches them');
		is(
			$fetcher->query(
					'SELECT listeners, subscriptions, worker_groups, sent '
				  . "FROM pg_stat_fastnotify_channels WHERE channel = 'job_1'"),
			'3|1|1|5',
			'the views show it');

		my $plain = $clients{LISTEN};
		$plain->query("SELECT fastnotify_unlisten('job_1'), fastnotify_unlisten_all()");
		is($plain->query('SELECT pg_listening_channels()'), 'job_1', 'only UNLISTEN ends LISTEN');
		is($plain->query('SELECT fastnotify_listening_channels()'), '', 'which is not native');
		is($plain->query('UNLISTEN job_1') . $plain->query('SELECT pg_listening_channels()'),
			'', 'and it does');
		is($plain->sqlstate($_), '25006', "no sending: $_")
		  for 'NOTIFY a', "SELECT pg_notify('a', '')", notify('a');
		$_->disconnect for $local, values %clients;
	};
}

subtest 'transactions' => sub {
	$sender->query("BEGIN; NOTIFY a, 'rolled back'; ROLLBACK");
	$sender->query(<<~'SQL');
		BEGIN; NOTIFY a, '1'; NOTIFY unlisted;
		SAVEPOINT s; NOTIFY a, 'undone'; ROLLBACK TO s;
		NOTIFY b, '2'; NOTIFY a, '1'; SELECT fastnotify_notify('b', '2', false); COMMIT
		SQL
	is(arm($sender, error => 'replicate-written')->sqlstate("NOTIFY a, 'in WAL'"),
		'P0001', 'one aborts after writing its record');
	connect_to($primary, database => 'other')->query("NOTIFY a, 'elsewhere'");
	is(until_fence($primary, $listener), 'a:1 b:2 b:2', 'what committed here, once each');
};

subtest 'commit order' => sub {
	my $slow = arm(connect_to($primary), pause => 'replicate-written');
	wait_paused($primary, $slow->start("NOTIFY a, 'written first'"));
	$sender->query(notify('b', 'committed first'));
	is(texts($listener->wait_notifications(1)), 'b:committed first',
		'an open one holds up nothing');
	resume($primary, $slow)->finish_query;
	is(until_fence($primary, $listener), 'a:written first', 'and follows at its commit');
};

subtest 'on arrival' => sub {
	my $prober = connect_to($standby);
	my $right = 0;
	for my $n (1 .. 200)
	{
		$sender->start("BEGIN; LOCK t; INSERT INTO t VALUES ($n); NOTIFY a; COMMIT");
		$listener->wait_notifications(1);
		my $result =
		  $prober->run('BEGIN; LOCK t IN ACCESS SHARE MODE NOWAIT; SELECT max(n) FROM t; COMMIT');
		$right++ if !$result->{error} && $result->{rows}[0][0] == $n;
		$sender->finish_query;
	}
	is($right, 200, 'the rows are readable and the locks are gone');
};

subtest 'a commit that wrote no rows' => sub {
	my $end = $sender->query('SELECT pg_current_wal_insert_lsn()');
	$sender->query(notify('a', 'alone'));
	is($sender->query("SELECT pg_current_wal_flush_lsn() > '$end'"), 't', 'is flushed at once');
	is(texts($listener->wait_notifications(1)), 'a:alone', 'and arrives with no other traffic');
};

subtest 'the largest payloads' => sub {
	$sender->query(
		"SELECT fastnotify_notify('a', repeat(x, 1048576)) FROM unnest('{x,y}'::text[]) x");
	ok(until_fence($primary, $listener) eq join(' ', map { 'a:' . $_ x 1_048_576 } qw(x y)), 'fit');
};

$_->stop for $cascaded, $standby, $primary;

done_testing();
