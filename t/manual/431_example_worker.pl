# long
# examples/worker, in Python and in Go.

use v5.36;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my $tools = $ENV{FASTNOTIFY_TOOLS};
my %commands = (Python => [ "$tools/drivers/bin/python", 'examples/worker/worker.py' ]);

# Compiling takes longer than all the rest, so one server version has to do.
if (server_major() == 18)
{
	$commands{Go} = [ temporary_directory() . '/worker' ];
	must(
		qw(env -C examples/worker/go CGO_ENABLED=0 GOPROXY=off),
		"GOMODCACHE=$tools/go", qw(go build -buildvcs=false -o),
		$commands{Go}[0]);
}

my $node = new_node('main', extension => 0);
local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} =
  ($node->host, $node->port, 'postgres', scalar getpwuid $>);
my $admin = connect_to($node);
$admin->query(slurp_file('examples/worker/schema.sql'));
is(
	$admin->sqlstate(
		"BEGIN; SET LOCAL search_path = ''; INSERT INTO public.jobs (task) VALUES ('x'); ROLLBACK"),
	'00000',
	'the trigger works under the search_path of a restore');

sub wait_for_rest ()
{
	wait_for_query($admin, 'SELECT count(*) FROM jobs', 0);
	return wait_for_query($admin, 'SELECT idle_members, pending FROM pg_stat_fastnotify_groups',
		'2|0');
}

for my $language (sort keys %commands)
{
	subtest $language => sub {
		$admin->query("INSERT INTO jobs (task) VALUES ('0')");
		my @outputs = ('', '');
		my @workers = map { IPC::Run::start($commands{$language}, \undef, \$_) } @outputs;
		ok(wait_for_rest(), 'a job from before the start is done');

		$admin->query("INSERT INTO jobs (task) VALUES ('1')");
		ok(wait_for_rest(), 'a new job is done');
		is($admin->query('SELECT delivered FROM pg_stat_fastnotify_groups'),
			1, 'and woke one worker of two');

		$admin->query("BEGIN; INSERT INTO jobs (task) VALUES ('undone'); ROLLBACK");
		$admin->query("INSERT INTO jobs (task) VALUES ('$_')") for 2 .. 50;
		$admin->query('INSERT INTO jobs (task) SELECT generate_series(51, 100)');
		wait_for_rest();

		$_->signal('TERM') for @workers;
		$_->finish for @workers;
		is_deeply(
			[ sort split /\n/, join '', @outputs ],
			[ sort map { "running $_" } 0 .. 100 ],
			'each job ran once');
		wait_for_query($admin, 'SELECT count(*) FROM pg_stat_fastnotify_groups', 0);
	};
}

$node->stop;
done_testing();
