# procrastinate, unmodified and polling once an hour, is woken for each job.
# long

use v5.36;

use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);
local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);

# Each job is announced on two channels, of which the worker hears one.
for my $case ([ off => '0 fast, 40 core', 0 ], [ on => '40 fast, 0 core', 20 ])
{
	my ($setting, $route, $delivered) = @$case;
	local $ENV{PGDATABASE} = "jobs_$setting";
	$admin->query("CREATE DATABASE $ENV{PGDATABASE}");
	my $client = connect_to($node, database => $ENV{PGDATABASE});
	$client->query('CREATE EXTENSION fastnotify');

	my @command = (
		"$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python",
		'bench/job_queue/measure.py',
		qw(--rounds 1 --jobs 20 --seconds 0 --producers 2 --settings), $setting);
	is(sent_counts($admin, sub { command_ok(\@command, "acceleration $setting") }), $route,
		'route');
	is($admin->query('SELECT delivered FROM pg_stat_fastnotify'), $delivered, 'by the fast path');
	is($client->query('SELECT status, count(*) FROM procrastinate_jobs GROUP BY 1'),
		'succeeded|20', 'all jobs have run');
}

done_testing();
