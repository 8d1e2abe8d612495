# The files in monitoring/, with the real exporter and promtool.  The alert rules are
# evaluated on what the exporter reports for a healthy server and for one in trouble.

use v5.36;
use HTTP::Tiny;
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

local $ENV{PATH} = "$ENV{FASTNOTIFY_TOOLS}/prometheus/usr/bin:$ENV{PATH}";
my $directory = PostgreSQL::Test::Utils::tempdir();
my $node = new_node('main', tcp => 1, conf => <<~'CONF');
	fastnotify.max_queue_size = 4MB
	fastnotify.max_registry_memory = 256kB
	fastnotify.max_durable_backlog = 1MB
	CONF
my $admin = connect_to($node);
$admin->query('CREATE ROLE prometheus LOGIN IN ROLE pg_monitor');
$admin->query('CREATE DATABASE bare');

my $config = slurp_file('monitoring/sql_exporter.yml');
$config =~ s/127\.0\.0\.1:5432/127.0.0.1:${\ $node->port}/ or die 'no connection to replace';
$config =~ s/interval: \w+/interval: 100ms/;
append_to_file("$directory/exporter.yml", $config);

my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();

sub start_exporter ()
{
	return IPC::Run::start(
		[
			'prometheus-sql-exporter', '-config.file',
			"$directory/exporter.yml", '-web.listen-address',
			$address
		],
		'>&',
		$node->logfile . '.exporter');
}

my $exporter = start_exporter();
END { local $?; $exporter->kill_kill if $exporter; }

# Returns a hash from series to value.
sub scrape ()
{
	# The exporter can crash in a race of its own between a query and a scrape.
	$exporter = start_exporter() unless $exporter->pumpable;

	my $response =
	  HTTP::Tiny->new(http_proxy => undef, proxy => undef)->get("http://$address/metrics");
	return { $response->{content} =~ /^(sql_(?:fastnotify|exporter)\S*\}) (\S+)$/mg };
}

sub value ($scrape, $metric, %labels)
{
	my @series = grep { /^sql_$metric\{/ && ($labels{datname} || !/datname="bare"/) } keys %$scrape;
	for my $label (keys %labels)
	{
		@series = grep { /[{,]$label="\Q$labels{$label}\E"/ } @series;
	}
	return @series == 1 ? 0 + $scrape->{ $series[0] } : -1;
}

sub failing_queries ($scrape)
{
	return scalar grep { /^sql_exporter_last_scrape_failed/ && $scrape->{$_} } keys %$scrape;
}

sub scrape_when ($expected, @series)
{
	return wait_until(
		"@series is $expected",
		sub {
			my $scrape = scrape();
			value($scrape, @series) == $expected && !failing_queries($scrape) && $scrape;
		});
}

# Tests which alerts fire some minutes after one scrape has given way to another.  The time of
# collection goes on, unless the option "stuck" is set.
sub alerts_are ($first, $then, $minutes, $expected, $name, %options)
{
	my $values = sub ($series) {
		return '0+60x8' if $series =~ /collected_at/ && !$options{stuck};
		return sprintf '%.9fx1 %.9fx6', $first->{$series} // 0, $then->{$series};
	};
	my @series = map { { series => $_, values => $values->($_) } } keys %$then;
	my $test = {
		interval => '1m',
		input_series => \@series,
		promql_expr_test => [
			{
				expr => 'group by (alertname) (ALERTS{alertstate="firing"})',
				eval_time => (2 + $minutes) . 'm',
				exp_samples =>
				  [ map { { labels => qq({alertname="Fastnotify$_"}), value => 1 } } @$expected ]
			}
		]
	};
	my $file = "$directory/$name.yml";
	append_to_file($file, encode_json({ rule_files => ['alerts.yml'], tests => [$test] }));
	return command_ok([ qw(promtool test rules), $file ], $name);
}

append_to_file("$directory/alerts.yml", slurp_file('monitoring/alerts.yml'));
command_ok([qw(promtool check rules --lint-fatal monitoring/alerts.yml)], 'the rules are valid');

my $listener = listener_on($node, 'secret');
send_each($admin, 'secret', 1 .. 3);
$listener->wait_notifications(3);
scrape_when(3, 'fastnotify_latency', le => '+Inf');
my $healthy = scrape_when(3, 'fastnotify', col => 'delivered');
is(value($healthy, 'fastnotify', col => 'queue_limit'), 4 << 20, 'the server\'s row');
is(value($healthy, 'fastnotify_latency', le => '1073.741824'), 3, 'buckets are cumulative');
ok(scrape_when(1, 'fastnotify_couriers', col => $_), "couriers: $_") for qw(running listeners);
alerts_are($healthy, $healthy, 5, [], 'a healthy server raises no alert');

my ($worker) = workers_on($node, 'secret', 1);
subscribe($admin, 'secret', 'secret');
$listener->query("SELECT fastnotify_listen('c' || n) FROM generate_series(1, 700) n");
$listener->query("SELECT fastnotify_listen('flood')");
$_->query('BEGIN') for $listener, $worker;
send_each($admin, 'secret', 1 .. 2);
my $behind;
for my $kind (qw(listener subscription group))
{
	$behind = scrape_when(2, 'fastnotify_backlog', kind => $kind, col => 'pending');
	is(value($behind, 'fastnotify_backlog', kind => $kind, col => 'pending_bytes'), 14, "a $kind");
	cmp_ok(value($behind, 'fastnotify_backlog', kind => $kind, col => 'lag_seconds'),
		'>', 0, 'lags');
}
is(value($behind, 'fastnotify_backlog', kind => 'listener', col => 'readers'), 2, 'readers');
unlike(join(' ', keys %$behind), qr/secret/, 'no label has a name');

my $flood = "SELECT fastnotify_notify('flood', repeat('x', 100000))";
wait_until('the queue is full', sub { $admin->error($flood) });
my $full = scrape_when(1, 'fastnotify', col => 'queue_full_refusals');
alerts_are($healthy, $full, 1, [qw(QueueNearlyFull SendersRefused)], 'a refusal');
alerts_are(
	$healthy, $full, 5,
	[qw(QueueFilling QueueNearlyFull RegistryFilling)],
	'a queue that stays full');

# A minute's lag and gigabytes in the queue of core would take too long to bring about.
my %worse = %$healthy;
$worse{$_} = 61 for grep { /lag_seconds.*"listener"/ } keys %worse;
$worse{$_} = 0.3 for grep { /core_queue_usage/ } keys %worse;
alerts_are($healthy, \%worse, 5, [qw(Lag CoreQueueFilling)], 'a long lag');

reconfigure($node, 'on_queue_full', 'disconnect');
$admin->query($flood);
$worker->disconnect;
$admin->query("SELECT fastnotify_unsubscribe('secret')");
scrape_when(0, 'fastnotify_backlog', kind => 'subscription', col => 'lag_seconds');
scrape_when(0, 'fastnotify', col => 'registry_bytes');
my $relieved = scrape_when(1, 'fastnotify', col => 'queue_full_disconnects');
alerts_are($full, $relieved, 1, ['BacklogDiscarded'], 'a disconnection');

# Brings about one trouble, waits for its metric, and tests that just these alerts fire.
sub trouble ($name, $code, $metric, $minutes, @alerts)
{
	my $before = scrape();
	$code->();
	return alerts_are($before, scrape_when(@$metric), $minutes, \@alerts, $name);
}

trouble(
	'an abandoned job',
	sub {
		my ($member) = workers_on($node, 'jobs', 1);
		$member->query('BEGIN');
		send_each($admin, 'jobs', 1);
		$member->disconnect;
	},
	[
		1 + value($relieved, 'fastnotify', col => 'groups_abandoned'),
		'fastnotify', col => 'groups_abandoned'
	],
	1,
	'BacklogDiscarded');

trouble(
	'a database without the extension',
	sub { connect_to($node, database => 'bare')->query('NOTIFY a') },
	[ 1, 'fastnotify_bypasses', datname => 'bare', col => 'without_extension' ],
	1,
	'Bypassed');

trouble(
	'an event that is withheld',
	sub {
		$admin->query('CREATE TABLE t (id int PRIMARY KEY, tenant text)');
		$admin->query("SELECT fastnotify_watch('t', '{tenant}'); INSERT INTO t VALUES (1, NULL)");
	},
	[ 1, 'fastnotify', col => 'undeliverable' ],
	1,
	'Undeliverable');

trouble(
	'a durable subscription that is not read',
	sub {
		$admin->query("SELECT fastnotify_subscribe('secret', '{kept}', durable => true)");
		$admin->query("SELECT fastnotify_notify('kept', repeat('x', 900000))");
		scrape_when(1, 'fastnotify_backlog', kind => 'durable', col => 'pending');
		$admin->query("BEGIN; SELECT id FROM fastnotify_take('secret')");
	},
	[ 1, 'fastnotify_durable', col => 'taken' ],
	5,
	qw(DurableFilling DurableNearlyFull));
$admin->query('COMMIT');
scrape_when(0, 'fastnotify_durable', col => 'backlog_usage');

trouble(
	'a dead row',
	sub {
		$admin->query("SELECT fastnotify_configure('secret', max_attempts => 1); NOTIFY kept");
		$admin->query("SELECT fastnotify_retry('secret', id) FROM fastnotify_take('secret')");
	},
	[ 1, 'fastnotify_durable', col => 'dead' ],
	1,
	'DurableDead');
$admin->query("SELECT fastnotify_discard('secret', id) FROM fastnotify_failed('secret')");
scrape_when(0, 'fastnotify_durable', col => 'dead');

$admin->query("SELECT fastnotify_configure('secret', retain => '1 day'); NOTIFY kept, 'abc'");
$admin->query("SELECT fastnotify_take('secret')");
scrape_when(length 'keptabc', 'fastnotify_durable', col => 'retained_bytes');

trouble(
	'a durable subscription whose server has run without the library',
	sub {
		for my $libraries ('', 'fastnotify')
		{
			$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
			$node->restart;
		}
		connect_to($node)->query('TABLE pg_stat_fastnotify_subscriptions');
	},
	[ 1, 'fastnotify_durable', col => 'gaps' ],
	5,
	'DurableGap');

# Returns a scrape once the exporter says that so many of its queries have failed.
sub scrape_when_failing ($count)
{
	return wait_until(
		"$count queries fail",
		sub {
			my $scrape = scrape();
			return %$scrape && failing_queries($scrape) == $count && $scrape;
		});
}

sub collected_at ($scrape) { return value($scrape, 'fastnotify', col => 'collected_at'); }

subtest 'an exporter that serves old values' => sub {
	$admin = connect_to($node);
	$admin->query("SELECT fastnotify_unsubscribe('secret')");
	scrape_when(0, 'fastnotify_durable', col => 'gaps');
	my $before = scrape_when_failing(0);
	ok(wait_until('it is later', sub { collected_at(scrape()) > collected_at($before) }),
		'the time of collection goes on');

	$admin->query('REVOKE SELECT ON pg_stat_fastnotify_bypasses FROM PUBLIC');
	alerts_are($before, scrape_when_failing(1), 3, ['MetricsStale'], 'a query that fails');
	$admin->query('GRANT SELECT ON pg_stat_fastnotify_bypasses TO PUBLIC');
	scrape_when_failing(0);

	$admin->query('BEGIN; ALTER VIEW pg_stat_fastnotify_latency RENAME TO locked');
	wait_for_query($node, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'relation'", 1);
	my $stuck = scrape_when_failing(0);
	$admin->query('SELECT pg_sleep(0.3)');
	is(collected_at(scrape()), collected_at($stuck), 'it stands still while a query hangs');
	alerts_are($stuck, $stuck, 5, ['MetricsStale'], 'a query that hangs', stuck => 1);
	$admin->query('ROLLBACK');

	alerts_are({}, {}, 3, ['MetricsStale'], 'no metrics at all');
};

done_testing();
