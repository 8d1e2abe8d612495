package Fastnotify::DurableLog;

# Watches the log of durable subscriptions, and the workers that look after it.

use v5.36;

use Exporter qw(import);

use Fastnotify::Subscriptions;
use Fastnotify::Test;

our @EXPORT = qw(@LOGS wait_for_small_log wait_for_no_worker pause_worker discard blocks_read_by);

our @LOGS = map { "fastnotify_data.fastnotify_durable_log_$_" } 0, 1;

sub wait_for_small_log ($client, $megabytes = 10)
{
	return wait_until('the log is small', sub { log_bytes($client) < $megabytes * 1024 * 1024 });
}

sub wait_for_no_worker ($client, $condition = 'true')
{
	return wait_for_query($client,
		"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'durable log' AND $condition",
		0);
}

# Runs statements that start a worker, which then pauses at a step.  Returns the file that holds it.
sub pause_worker ($node, $client, $step, @statements)
{
	wait_for_no_worker($client);
	$client->query("ALTER DATABASE postgres SET fastnotify_faults.pause_at = '$step'");
	$client->query($_) for @statements;
	my $flag = wait_until('the worker has paused', sub { (glob $node->data_dir . '/paused.*')[0] });
	$client->query('ALTER DATABASE postgres RESET ALL');
	return $flag;
}

# Takes up to so many notifications in one transaction, and returns their number.
sub discard ($client, $name, $max_count = 1_000_000)
{
	return $client->query("SELECT count(*) FROM fastnotify_take('$name', $max_count)");
}

# Returns how many blocks of the logs and their indexes some SQL asks for, with its commit.
sub blocks_read_by ($client, $sql)
{
	my $blocks = sub {
		$client->query('SELECT pg_stat_force_next_flush()');
		return $client->query(
				'SELECT sum(heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit)'
			  . " FROM pg_statio_all_tables WHERE relname ~ '^fastnotify_durable_log'");
	};
	my $before = $blocks->();
	$client->query($sql);
	return $blocks->() - $before;
}

1;
