# LISTEN as a way into a worker group, and the jobs that a group leaves behind.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

my $node = new_node();
my $admin = connect_to($node);
$admin->query('CREATE DATABASE plain');
$admin->query(<<~'SQL');
	CREATE ROLE mailer LOGIN;
	CREATE ROLE indexer LOGIN;
	ALTER ROLE mailer SET fastnotify.group_channels = 'jobs, task_*';
	SQL

sub worker ($user, %options)
{
	my $client = connect_to($node, user => $user, %options);
	$client->query('LISTEN jobs');
	return $client;
}

subtest 'one job goes to one connection of each role' => sub {
	my @mailers = map { worker('mailer') } 1 .. 3;
	my @indexers =
	  map { worker('indexer', parameters => { 'fastnotify.group_channels' => '*' }) } 1, 2;
	my $plain = worker('indexer');
	is(
		$admin->query(
			'SELECT worker_group, cardinality(member_pids) FROM pg_stat_fastnotify_groups ORDER BY 1'
		),
		"indexer|2\nmailer|3",
		'a group is named after its role');

	$admin->query("SET LOCAL fastnotify.accelerate = @{[ $_ % 2 ]}; NOTIFY jobs, '$_'") for 1 .. 30;
	is(all_jobs(collect_jobs(30, @$_)), "@{[ 1 .. 30 ]}", 'by either path')
	  for \@mailers, \@indexers, [$plain];
	is(texts(map { $_->drain } @mailers, @indexers), '', 'and only once');

	$mailers[0]->query('LISTEN task_1; LISTEN news');
	is($mailers[0]->query('SELECT pg_listening_channels()'),
		"jobs\nnews\ntask_1", 'it shows as a LISTEN');
	$mailers[0]->query('UNLISTEN jobs');
	$mailers[1]->query('DISCARD ALL');
	send_each($admin, 'jobs', 1 .. 4);
	is(all_jobs(collect_jobs(4, $mailers[2])), '1 2 3 4', 'and ends like one');
	baseline_ok($node, 'shared', @mailers, @indexers, $plain);
};

subtest 'an earlier LISTEN gives way' => sub {
	my $client = worker('indexer');
	$client->query("SET fastnotify.group_channels = 'jobs'; LISTEN jobs");
	$admin->query("SET LOCAL fastnotify.accelerate = $_; NOTIFY jobs, '$_'") for 0, 1;
	is(
		texts($client->wait_notifications(2), $client->drain),
		'jobs:0 jobs:1',
		'so nothing is doubled');

	$client->query("SELECT fastnotify_unlisten('jobs'), fastnotify_unlisten_all()");
	is($client->query('SELECT pg_listening_channels()'),
		'jobs', 'the functions leave a LISTEN alone');
	$client->query('RESET fastnotify.group_channels; LISTEN jobs');
	$admin->query('NOTIFY jobs');
	is(texts($client->wait_notifications, $client->drain), 'jobs:',
		'nor is it the other way round');
	baseline_ok($node, 'earlier', $client);
};

subtest 'where it cannot work' => sub {
	my @clients = map { worker('mailer', database => 'plain') } 1, 2;
	connect_to($node, database => 'plain')->query('NOTIFY jobs');
	is(texts(map { $_->wait_notifications } @clients), 'jobs: jobs:', 'LISTEN is as in core');
	is($admin->sqlstate("SET fastnotify.group_channels = 'a b'"), '22023', 'a bad list is refused');
};

subtest 'jobs that are left behind' => sub {
	$admin->query('SELECT fastnotify_stats_reset()');
	my ($member) = workers_on($node, 'left', 1);
	my $undecided = connect_to($node);
	$undecided->query("BEGIN; SELECT fastnotify_listen('left', 'never')");
	$member->query('BEGIN');
	send_each($admin, 'left', 1 .. 3);
	$undecided->query('ROLLBACK');
	$member->disconnect;
	wait_for_exit($member);

	is(statistic($admin, 'groups_abandoned, discarded'), '1|3', 'are counted');
	like(
		slurp_file($node->logfile),
		qr/discarded 3 notifications of worker group "crew" on channel "left"\n.*last member has left/,
		'and logged');
};

done_testing;
