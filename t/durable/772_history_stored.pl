# long
# History survives what a backlog does, goes when it should, and costs what it should.

use v5.36;
use Test::More;

use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main',
	conf => "wal_level = replica\nmax_wal_senders = 4\nautovacuum = on\nautovacuum_naptime = 1\n");
my $client = connect_to($node);
my $DAY = "retain => '1 day'";

sub crash ()
{
	$node->stop('immediate');
	$node->start;
	return $client = connect_to($node);
}

sub restore_into ($database, $left_out = undef)
{
	my ($dump) = PostgreSQL::Test::Utils::run_command([ 'pg_dump', $node->connstr('postgres') ]);
	$client->query("CREATE DATABASE $database");
	$dump =~ s/^(?:[^\t\n]*\t){6}$left_out.*\n//gm if defined $left_out;
	$node->safe_psql($database, $dump);
	return connect_to($node, database => $database);
}

# "jobs" has had history, lost it, and got it again.  Its rows are shared with a second subscription.
subscribe_as(durable => $client, 'busy', 'busy');
my $lost = position_of($client, outbox($client, 'jobs', $DAY));
$client->query("SELECT fastnotify_subscribe('web', prefixes => '{jobs.}', durable => true),"
	  . " fastnotify_configure('web', $DAY, history_only => true)");
my $web = position_of($client, 'web');
send_keyed($client, 'jobs', 'a0');
take($client, 'jobs');
configure($client, 'jobs', $_) for "retain => '0'", $DAY;
my $start = position_of($client, 'jobs');
send_keyed($client, 'jobs', qw(a1 b1 a2));
take($client, 'jobs');
my $middle = seek_to($client, 'jobs', id_of($client, 'jobs', $start, 'b1'));
my $end = position_of($client, 'web');

sub is_whole ($copy, $title)
{
	return is_deeply(
		[
			(map { read_from($copy, 'jobs', $_) } $lost, $start, $middle),
			(map { read_from($copy, 'web', $_) } $web, $end),
			(map { retained($copy, $_) } qw(jobs web)),
			position_of($copy, 'web')
		],
		[ 'FN001', 'a1 b1 a2', 'a2', 'a0 a1 b1 a2', '', '1|2', '0|4', $end ],
		$title);
}

is_whole($client, 'there is a history');
is_whole(crash(), 'it survives a crash');
for (1, 2)
{
	send_range($client, 'busy', 1, 24, 500_000);
	discard($client, 'busy');
	wait_for_small_log($client, 8);
}
wait_for_no_worker($client);
is_whole(crash(), 'and the truncation of both logs');
is_whole(restore_into('restored'), 'and a dump');

subtest 'a dump that lacks a part of the log' => sub {
	my $copy = restore_into('part', qr/h\t|m\t.*b1/);
	is(read_from($copy, 'web', $web), 'FN001', 'has a gap');
	my $token = substr subscribe($copy, 'web', 'jobs.a'), 0, 16;
	crash();
	$copy = connect_to($node, database => 'part');
	is(read_from($copy, 'web', $web =~ s/^\w{16}/$token/r), 'FN001', 'and no history after it');
};

subtest 'a failover' => sub {
	$node->backup('base');
	send_keyed($client, 'jobs', 'a3');
	my $tail = position_of($client, 'web');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'base');
	$standby->set_standby_mode;
	$standby->start;
	is(read_from(connect_to($standby), 'web', $web), '25006', 'a standby cannot read');
	$standby->promote;
	my $promoted = connect_to($standby);
	is_whole($promoted, 'a promoted one has the history');
	send_keyed($promoted, 'jobs', qw(a4 a5));
	is(read_from($promoted, 'web', $tail), 'FN001', 'an id from the lost tail is refused');
	is(read_from($promoted, 'web', $end), 'a4 a5', 'the last one before it is not');
	$standby->stop;
};

subtest 'as time passes' => sub {
	$client->query('CREATE DATABASE idle');
	my $idle = connect_to($node, database => 'idle');
	$idle->query('CREATE EXTENSION fastnotify');
	my $first = position_of($idle, outbox($idle, 'old', "retain => '2s'", 'history_only => true'));
	my $directory =
		$node->data_dir
	  . '/base/'
	  . $idle->query("SELECT oid FROM pg_database WHERE datname = 'idle'");
	send_range($idle, 'old.a', 1, 40, 500_000);
	my $last = position_of($idle, 'old');
	$idle->disconnect;

	wait_until(
		'no file is large',
		sub {
			!grep { (-s $_ // 0) > 8e6 } glob "$directory/*";
		});
	crash();
	$idle = connect_to($node, database => 'idle');
	is(read_from($idle, 'old', $first), 'FN001', 'history expires with no session at work');
	is(read_from($idle, 'old', $last) . retained($idle, 'old'), '0|0', 'but the last id does not');
};

subtest 'at the limit' => sub {
	reconfigure($node, 'max_durable_backlog', '1MB');
	$client = connect_to($node);
	for my $only (qw(true false))
	{
		my $name = outbox($client, "full_$only", $DAY, "history_only => $only");
		my @ids;
		for my $round (0 .. 29)
		{
			push @ids, position_of($client, $name);
			send_range($client, "$name.a", 100 * $round, 100 * $round + 99, 1000);
			discard($client, $name);
		}
		wait_until('the history fits', sub { view_of($client, $name, 'retained') < 1000 });
		is(read_from($client, $name, $ids[0]), 'FN001', 'the oldest goes, and no sender fails');
		is(read_from($client, $name, $ids[-7]), join(' ', 2300 .. 2999), 'the newest stays');
	}
	is(
		$client->sqlstate(
			"SELECT fastnotify_notify('full_true.a', repeat(n::text, 900000)) FROM generate_series(1, 3) n"
		),
		'00000',
		'history_only takes more than the limit at once');
	reconfigure($node, 'max_durable_backlog', '8GB');
};

subtest 'a quiet channel' => sub {
	$client = connect_to($node);
	my $first = position_of($client, outbox($client, 'big', $DAY, 'history_only => true'));

	# Each round has a channel that is frequent, many that are rare, and one notification on "q".
	my $send = sub ($round, $count) {
		$client->query(
			"SELECT count(pg_notify('big.' || CASE WHEN n = 0 THEN 'q' WHEN n % 3 = 0 THEN 'hot'"
			  . " ELSE (n * 7 % 20011)::text END, '$round.' || n)) FROM generate_series(0, $count) n"
		);
	};
	$send->($_, 50_000) for 1 .. 20;
	crash();
	$send->($_, 2_000) for 21 .. 60;
	wait_for_no_worker($client);

	is(read_from($client, 'big', $first, 'q'), join(' ', map { "$_.0" } 1 .. 60), 'is read whole');
	cmp_ok(blocks_read_by($client, read_sql('big', $first, 'none')), '<', 400,
		'without the others');

	$client->query('CREATE TEMP TABLE whole AS'
		  . " SELECT id, channel FROM fastnotify_read('big', '$first', NULL, 2000000);"
		  . ' CREATE INDEX ON whole (channel); SELECT setseed(0.26)');
	is(
		$client->query(
			<<~'SQL'), '40|0', 'any choice of channels from any id gives what a filter would');
		SELECT count(*), count(*) FILTER (WHERE
		    ARRAY(SELECT id FROM fastnotify_read('big', after, channels, 500)) <>
		    ARRAY(SELECT id FROM whole WHERE channel = ANY (channels) AND id > after COLLATE "C"
		          ORDER BY id COLLATE "C" LIMIT 500))
		FROM (SELECT id AS after,
		             ARRAY(SELECT 'big.' || (random() * 20011)::int FROM generate_series(0, n * n % 50))
		             || CASE n % 10 WHEN 0 THEN 'big.hot' ELSE 'big.q' END AS channels
		      FROM (SELECT id, row_number() OVER () AS n
		            FROM (SELECT id FROM whole ORDER BY random() LIMIT 40) ids) numbered OFFSET 0) cases
		SQL
};

subtest 'without a worker slot' => sub {
	$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
	crash()->query("SELECT fastnotify_unsubscribe('big')");
	my $first =
	  position_of($client, outbox($client, 'alone', "retain => '1ms'", 'history_only => true'));
	wait_until(
		'senders have done the work',
		sub {
			send_keyed($client, 'alone', 'a1');
			return log_bytes($client) < 20e6 && read_from($client, 'alone', $first) eq 'FN001';
		});
	is(read_from($client, 'web', $web), 'a0 a1 b1 a2 a3', 'only what is due goes');
};

done_testing();
