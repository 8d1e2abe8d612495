# long
# The summaries by which a read finds its channels hide nothing, and are no burden to senders.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::Faults;
use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my $client = connect_to($node);
my @KEPT = ("retain => '1 day'", 'history_only => true');
my $ROWS = '(' . join(' UNION ALL ', map { "TABLE $_" } @LOGS) . ') log';

sub restart (@settings)
{
	$node->append_conf('postgresql.conf', $_) for @settings;
	$node->restart;
	return $client = connect_to($node);
}

# Writes so many rows that have several recipients, since each has others than the one before.
sub send_shared_rows ($count)
{
	return $client->query(
		"SELECT count(pg_notify('shared' || n % 2, n::text)) FROM generate_series(1, $count) n");
}

# Returns the SQLSTATEs of senders while each log in turn is locked, as by VACUUM FULL.
sub send_beside_lock ($channel)
{
	my ($locker, $sender) = map { connect_to($node) } 1, 2;
	my %states;
	$sender->query("SET lock_timeout = '1s'; NOTIFY \"$channel\"");
	for my $log (@LOGS)
	{
		$locker->query("BEGIN; LOCK $log");
		for (1 .. 3)
		{
			$states{ $sender->sqlstate("SELECT fastnotify_notify('$channel', repeat('x', 600000))")
			}++;
			$sender->query('SELECT pg_sleep(0.2)');
		}
		$locker->query('COMMIT');
	}
	return join ' ', sort keys %states;
}

subtest 'a restore that converts the channels' => sub {
	$client->query("CREATE DATABASE $_->[0] ENCODING '$_->[1]' LOCALE 'C' TEMPLATE template0")
	  for [qw(old SQL_ASCII)], [qw(new UTF8)];
	my $old = connect_to($node, database => 'old');
	$old->query('CREATE EXTENSION fastnotify');
	my $first = position_of($old, outbox($old, 'web', @KEPT));
	$old->query(q(SELECT pg_notify(E'web.caf\351', 'found')));
	send_range($old, 'web.a', 1000 * $_, 1000 * $_ + 999, 200) for 1 .. 20;

	my $dump = $node->basedir . '/old.sql';
	PostgreSQL::Test::Utils::system_or_bail('pg_dump', '--encoding=LATIN1', "--file=$dump",
		$node->connstr('old'));
	$node->safe_psql('new', "\\i $dump");
	my $new = connect_to($node, database => 'new');
	my $read = q(SELECT string_agg(payload, ' '))
	  . qq( FROM fastnotify_read('web', '$first', ARRAY[U&'web.caf\\00E9']));
	is($new->query($read), 'found', 'hides none');
	wait_until('they are summarized anew', sub { blocks_read_by($new, $read) < 200 });
	is($new->query($read), 'found', 'nor do the new summaries');
};

subtest 'a quiet subscription beside many rows that others share' => sub {
	subscribe_as(durable => $client, $_->[0], @$_[ 1 .. $#$_ ])
	  for [qw(one shared0 shared1)], [qw(two shared0)], [qw(three shared1)];
	my $first = position_of($client, outbox($client, 'quiet', @KEPT));
	for my $round (1 .. 6)
	{
		send_shared_rows($round == 1 ? 140_000 : 5000);
		send_keyed($client, 'quiet', "a$round");
		wait_for_no_worker($client);
	}
	is(read_from($client, 'quiet', $first, 'a'), 'a1 a2 a3 a4 a5 a6', 'is read whole');
	is(read_from($client, 'quiet', $first), 'a1 a2 a3 a4 a5 a6', 'also on all channels');

	# A sender leaves its summary to a worker that is busy, and then it takes a read to ask for it.
	for my $sql (read_sql('quiet', $first), "SELECT fastnotify_wait('quiet', '$first', '1s')")
	{
		my $blocks;
		wait_until('all is summarized', sub { ($blocks = blocks_read_by($client, $sql)) < 300 });
		cmp_ok($blocks, '<', 300, 'without the rows of the others');
	}
	cmp_ok($client->query("SELECT count(*) FROM $ROWS WHERE kind = 'x'"),
		'<', 30, 'and its summaries take no more than a few rows for each notification');

	# If positions went on from a lower one after the next restart, the summary would deny them.
	send_shared_rows(1000);
	restart();
	wait_for_no_worker($client);
	send_shared_rows(1000);
	arm(connect_to($node), error => 'durable-written')->run('NOTIFY "quiet.a"');
	my $summarized = "SELECT max(upto) FROM $ROWS WHERE kind = 'x'";
	my $before = $client->query($summarized);
	wait_until(
		'a read has asked for a summary',
		sub { read_from($client, 'quiet', $first, 'a') && $client->query($summarized) ne $before });
	wait_for_no_worker($client);
	is($client->query("SELECT ($summarized) - max(upto) FROM $ROWS WHERE kind = 'm'"),
		0, 'no summary covers a position that only an aborted sender had');
	$client->query("SELECT fastnotify_unsubscribe('$_')") for qw(one two three);
	wait_for_small_log($client);
};

is(send_beside_lock('quiet.a'), '00000', 'no sender waits for a locked log to summarize it');

restart('max_worker_processes = 0');
outbox($client, 'brief', "retain => '1ms'", 'history_only => true');
send_range($client, 'quiet.a', $_, $_) for 1 .. 30;
is(send_beside_lock('brief.a'), '00000', 'nor to stand in for the worker');

done_testing();
