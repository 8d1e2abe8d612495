# The log of durable subscriptions gives its space back.

use v5.36;
use Test::More;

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

sub wait_until_small ()
{
	return wait_until('the log is small', sub { log_bytes($client) < 10 * $MB });
}

sub wait_for_no_worker ()
{
	return wait_for_query($client,
		"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'durable log'", 0);
}

subscribe_as(durable => $client, $_, $_) for qw(busy stalled);

subtest 'with an old snapshot, a slow taker and a subscription that is not read' => sub {
	my ($old, $slow, $changer) = map { connect_to($node) } 1 .. 3;
	$old->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()');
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

for my $sql ('SELECT count(*) FROM pg_extension, pg_depend',
	'LOCK fastnotify_durable_log_0, fastnotify_durable_log_1 IN ACCESS SHARE MODE')
{
	subtest "a dump that has run $sql" => sub {
		my $dump = connect_to($node);
		wait_for_no_worker();
		$dump->query("BEGIN; $sql");
		cmp_ok(churn(15), '>', 15 * $MB, 'lets it grow, and holds nobody up');
		$dump->query('COMMIT');
		ok(wait_until_small(), 'until it ends');
	};
}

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
