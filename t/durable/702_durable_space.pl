# long
# The log of durable subscriptions gives its space back.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Faults;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $MB = 1024 * 1024;

my $node = faulty_node('main');
my $client = connect_to($node);

# Sends and takes so many megabytes, and returns the largest size that the log had.
sub churn ($megabytes)
{
	my $largest = 0;
	for (1 .. $megabytes)
	{
		send_range($client, 'busy', 1, 1000, 1000);
		my $size = log_bytes($client);
		$largest = $size if $size > $largest;
		take($client, 'busy', 1000) eq join(' ', 1 .. 1000) or die 'something was lost';
	}
	return $largest;
}

sub wait_until_small () { return wait_for_small_log($client); }

subscribe_as(durable => $client, $_, $_) for qw(busy stalled);

subtest 'with an old snapshot, a slow taker and a subscription that is not read' => sub {
	my ($old, $slow, $changer) = map { connect_to($node) } 1 .. 3;
	$old->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()');
	$old->query('SELECT count(*) FROM pg_extension, pg_depend');
	send_each($client, 'busy', 'slow');
	$slow->query('BEGIN;' . take_sql('busy'));
	send_each($client, 'stalled', 1, 2);
	is(take($client, 'stalled', 1), 1, 'one is acknowledged');
	$changer->query("BEGIN; SELECT fastnotify_add_channel('stalled', 'late')");
	$client->query("SELECT fastnotify_notify('late', lpad('3', 100000))");
	$changer->query('COMMIT');

	churn(50);
	ok(wait_until_small(), 'the space comes back');
	$node->stop('immediate');
	$node->start;
	$client = connect_to($node);
	is(drain_all($client, 'stalled'), '2 3', 'what was not read is still there');
	is(drain_all($client, 'busy'), 'slow', 'and so is what was held, but no more');
};

subtest 'a large backlog' => sub {
	send_range($client, 'busy', 1, 40_000, 1000);
	is(take($client, 'busy', 31_000), join(' ', 1 .. 31_000), 'is read');
	wait_until('it has shrunk', sub { log_bytes($client) < 20 * $MB });
	is(drain_all($client, 'busy'), join(' ', 31_001 .. 40_000), 'and moves while it shrinks');
	ok(wait_until_small(), 'to nothing');

	send_range($client, 'stalled', 1, 20_000, 1000);
	$client->query("SELECT fastnotify_unsubscribe('stalled')");
	ok(wait_until_small(), 'also when it is dropped');
};

# Does what pg_dump does up to its snapshot.
sub start_dump (%options)
{
	my $dump = connect_to($node, %options);
	$dump->query($_)
	  for "SELECT set_config('search_path', '', false)", 'SET synchronize_seqscans TO off', 'BEGIN',
	  'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY', 'SELECT 1';
	return $dump;
}

sub start_reading ()
{
	my $reader = connect_to($node);
	$reader->query(
		'BEGIN; LOCK fastnotify_data.fastnotify_durable_log_0, fastnotify_data.fastnotify_durable_log_1 IN ACCESS SHARE MODE'
	);
	return $reader;
}

my %obstacles =
  ('a dump that has just taken its snapshot' => \&start_dump, 'a lock' => \&start_reading);
for my $title (sort keys %obstacles)
{
	subtest $title => sub {
		wait_for_no_worker($client);
		my $dump = $obstacles{$title}->();
		cmp_ok(churn(15), '>', 15 * $MB, 'lets it grow, and holds nobody up');
		$dump->query('COMMIT');
		ok(wait_until_small(), 'until it ends');
	};
}

subtest 'a backlog that goes while the worker weighs it' => sub {
	subscribe_as(durable => $client, $_, $_) for qw(one two);
	my $flag = pause_worker($node, $client, 'durable-sifted', <<~'SQL');
		SELECT count(pg_notify(c, n::text)) FROM (
			SELECT * FROM generate_series(1, 60000) n, unnest('{one,two}'::text[]) c ORDER BY n) s
		SQL
	$client->query("SELECT fastnotify_unsubscribe('one'), fastnotify_unsubscribe('two')");
	unlink $flag;
	ok(wait_until_small(), 'is not overlooked');
};

subtest 'several databases that are blocked' => sub {
	my (@clients, @dumps);
	for my $database (qw(d1 d2 d3))
	{
		$client->query("CREATE DATABASE $database");
		push @clients, my $there = connect_to($node, database => $database);
		push @dumps, start_dump(database => $database);
		$there->query('CREATE EXTENSION fastnotify');
		subscribe_as(durable => $there, 'busy', 'busy');
		send_range($there, 'busy', 1, 11_000, 1000);
		$there->query("SELECT fastnotify_unsubscribe('busy')");
	}
	ok(
		wait_for_query(
			$client,
			"SELECT array_agg(wait_event_type) FROM pg_stat_activity WHERE backend_type ~ 'durable log'",
			'{Extension}'),
		'take one worker slot');
	$_->query('COMMIT') for reverse @dumps;
	for my $there (@clients)
	{
		ok(wait_until('the log is small', sub { log_bytes($there) < $MB }), 'each gets its turn');
	}
};

subtest 'tables that were never committed' => sub {
	$client->query('CREATE DATABASE undone');
	my $there = arm(connect_to($node, database => 'undone'), error => 'durable-written');
	ok($there->error(<<~'SQL'), 'a transaction that has filled them fails');
		CREATE EXTENSION fastnotify;
		SELECT fastnotify_subscribe_durable('s', '{a}');
		SELECT count(pg_notify('a', lpad(n::text, 1000))) FROM generate_series(1, 11000) n
		SQL
	$there->disconnect;
	wait_for_exit($there);
	is($client->sqlstate('DROP DATABASE undone'), '00000', 'and no worker stays');
};

subtest 'acknowledging much at once' => sub {
	my $after = subscribe_as(durable => $client, 'large', 'large');
	send_range($client, 'large', 1, 100, 1_000_000);
	$client->query('BEGIN');
	$after = $client->query("SELECT max(id) FROM fastnotify_fetch('large', '$after', 50)") for 1, 2;
	$client->query('ROLLBACK');
	my $reader = connect_to($node);
	fetch($reader, 'large', $after, 0);
	my ($kilobytes) = slurp_file('/proc/' . $reader->pid . '/status') =~ /^VmHWM:\s*(\d+)/m;
	cmp_ok($kilobytes, '<', 80_000, 'takes little memory');
	ok(wait_until_small(), 'and frees it all');
};

subtest 'a dump that starts while rows are being moved' => sub {
	my $flag = pause_worker(
		$node, $client, 'durable-copied',
		"SELECT count(pg_notify('busy', lpad(n::text, 1000))) FROM generate_series(1, 44000) n",
		take_sql('busy', 35_000));
	my $dump = start_dump();
	unlink $flag;
	is(
		$dump->sqlstate(
			"SET lock_timeout = '20s'; LOCK fastnotify_data.fastnotify_durable_subscriptions; COMMIT"
		),
		'00000',
		'does not wait for a worker that waits for it');
	is(drain_all($client, 'busy'), join(' ', 35_001 .. 44_000), 'nothing is lost or doubled');
	ok(wait_until_small(), 'and the space comes back');
};

subtest 'without a worker slot' => sub {
	$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
	$node->restart;
	$client = connect_to($node);
	cmp_ok(churn(40), '<', 25 * $MB, 'the transactions do the work');

	subscribe_as(durable => $client, 'stalled', 'stalled');
	send_each($client, 'stalled', 'kept');
	my $victim = arm(connect_to($node), error => 'durable-moved');
	ok(
		wait_until(
			'a truncation fails',
			sub {
				$victim->error("SELECT fastnotify_notify('busy', repeat('x', 1000000))")
				  || $victim->error("SELECT count(*) FROM fastnotify_take('busy')");
			}),
		'one that fails halfway');
	$client->query("SELECT count(*) FROM fastnotify_take('busy')");
	churn(10);
	is(drain_all($client, 'stalled'), 'kept', 'loses and doubles nothing');
};

done_testing();
