package Fastnotify::ReleasedManual;

# Runs the SQL and the programs of a release's manual, from that release's sources.
#
# The release itself prepares two databases, which the caller upgrades with the others.  Each run
# works in copies of them, so the same things must be printed at each step of an upgrade.

use v5.36;

use Cwd qw(getcwd);
use Exporter qw(import);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Install;
use Fastnotify::Manual;
use Fastnotify::Standby;
use Fastnotify::Test;

our @EXPORT = qw(prepare_old_manual old_manual_holds);

my $PYTHON = "$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python";

my @programs;
END { local $?; $_->kill_kill for @programs; }

# Returns the names of the two databases.
sub prepare_old_manual ($node, $sources)
{
	connect_to($node)->query("CREATE DATABASE $_") for qw(bare furnished);
	connect_to($node, database => 'bare')->query('CREATE EXTENSION fastnotify');
	connect_to($node, database => 'furnished')->query(slurp_file($_))
	  for glob "$sources/examples/*/schema.sql";
	return qw(bare furnished);
}

# Starts a program in a database.  Returns its { process, input, output }.
sub _start ($database, @command)
{
	local $ENV{PGDATABASE} = $database;
	my $program = { input => '', output => '' };
	$program->{process} = IPC::Run::start(\@command, \$program->{input}, '>&', \$program->{output},
		IPC::Run::timeout(Fastnotify::Client::default_timeout()));
	push @programs, $program->{process};
	return $program;
}

sub _prints ($program, $expected, $name)
{
	$program->{process}->pump while $program->{output} =~ tr/\n// < $expected =~ tr/\n//;
	is($program->{output}, $expected, $name);
	$program->{output} = '';
	return;
}

# The cache of 1.0 has no tenants, and ignores its argument.
sub _cache_works ($admin)
{
	local $ENV{NODE_PATH} = "$ENV{FASTNOTIFY_TOOLS}/drivers/node_modules";
	my $cache = _start(qw(pages node examples/cache/cache.js acme));
	$cache->{input} = "1\n1\n2\n3\n";
	_prints(
		$cache,
		"loading 1\n1: 9.50\n1: 9.50\nloading 2\n2: 20.00\nloading 3\n3: none\n",
		'the cache loads each price once');

	$admin->query('BEGIN; UPDATE products SET price = 0; ROLLBACK');
	$admin->query('UPDATE products SET price = 11 WHERE id = 1');
	_prints($cache, "invalidated 1\n", 'hears of a committed change');
	$cache->{input} = "1\n2\n";
	_prints($cache, "loading 1\n1: 11\n2: 20.00\n", 'loads only that again');
	$admin->query('TRUNCATE products');
	_prints($cache, "invalidated all\n", 'and hears of a TRUNCATE');
	$cache->{process}->kill_kill;
	return;
}

sub _worker_works ($admin)
{
	$admin->query("INSERT INTO jobs (task) VALUES ('early')");
	my $worker = _start('pages', $PYTHON, 'examples/worker/worker.py');
	_prints($worker, "running early\n", 'the worker runs a job from before its start');
	for my $task (qw(second third))
	{
		wait_for_query($admin,
			"SELECT idle_members FROM pg_stat_fastnotify_groups WHERE worker_group = 'workers'", 1);
		$admin->query("INSERT INTO jobs (task) VALUES ('$task')");
		_prints($worker, "running $task\n", 'and a new one');
	}
	$worker->{process}->kill_kill;
	return;
}

# Starts the durable consumer of 1.1 on a poison message.  From 1.2 on its five attempts take 15
# seconds, so this returns code that tests the rest, for the caller to run last.
sub _start_consumer ($admin)
{
	my ($text) = slurp_file('docs/durable-subscriptions.md') =~ /^```python\n(.*?)^```$/ms;
	my $invoices = 'SELECT array_agg(id ORDER BY id) FROM invoices';
	$admin->query(<<~'SQL');
		CREATE TABLE orders AS SELECT 1 AS id;
		CREATE TABLE invoices (id int PRIMARY KEY);
		CREATE TABLE set_aside (payload text);
		SQL
	my $consumer = _start('consumer', $PYTHON, '-c', $text);
	ok(wait_for_query($admin, $invoices, '{1}'), 'the consumer subscribes, and catches up');
	$admin->query("SELECT pg_notify('orders', unnest('{2,poison,3}'::text[]))");
	ok(wait_for_query($admin, $invoices, '{1,2,3}'), 'it gets past a poison message');

	return sub {
		ok(wait_for_query($admin, 'TABLE set_aside', 'poison'), 'the consumer sets that aside');
		$admin->query("INSERT INTO orders VALUES (4); SELECT fastnotify_unsubscribe('invoices')");
		ok(wait_for_query($admin, $invoices, '{1,2,3,4}'), 'and resynchronizes after a gap');
		$consumer->{process}->kill_kill;
	};
}

sub _readme_holds ($client)
{
	my ($first, @others) = map { $_->{sql} } sql_blocks('../README.md');
	$client->query($_) for split /\n/, $first;
	is(texts($client->drain), 'orders:17', "the README's notification arrives");
	for my $block (@others)
	{
		my @results = map { $client->query($_) } grep { !/^-->/ } split /\n/, $block;
		is($results[-1], ($block =~ /^--> (.*)/m)[0], 'and its other example gives what it shows');
	}
	$client->query('UNLISTEN *');
	return;
}

sub _standbys_page_holds ($primary, $standby)
{
	my ($on_primary, $on_standby) = map { $_->{sql} } sql_blocks('standbys.md');
	$primary->safe_psql('postgres', $on_primary);
	catch_up($primary, $standby);
	my $listener = connect_to($standby, database => 'pages');
	$listener->query($on_standby);
	connect_to($primary, database => 'pages')->query("NOTIFY orders, 'replicated'");
	is(texts($listener->wait_notifications), 'orders:replicated', 'a standby hears');
	return;
}

# Follows the page to its end, without its restarts, and then creates the extension anew.
sub _adopting_page_holds ($node)
{
	my $admin = connect_to($node, database => 'adopting');
	my $preloaded = "SELECT setting FROM pg_file_settings WHERE name = 'shared_preload_libraries'"
	  . " AND sourcefile ~ 'auto.conf'";
	my %outcome_of = (
		'Load the library' => [ $preloaded, 'fastnotify' ],
		'Drop the extension' =>
		  [ "SELECT count(*) FROM pg_extension WHERE extname = 'fastnotify'", 0 ],
		'Unload the library' => [ $preloaded, '' ],
		map { $_ => [ 'SELECT count(*) FROM pg_stat_fastnotify', 1 ] } 'Return after backing out',
		'Create the extension');

	local $ENV{PGDATABASE} = 'adopting';
	my (undef, @sections) = split /^## /m, slurp_file('docs/adopting.md');
	for my $section (grep({ !/\ACreate/ } @sections), grep { /\ACreate/ } @sections)
	{
		my ($heading) = $section =~ /(.*)/;
		$admin->query('DROP EXTENSION fastnotify') if $heading =~ /\ACreate/;
		while ($section =~ /^```(sh|sql)\n(.*?)^```/msg)
		{
			my ($language, $text) = ($1, $2);
			$language eq 'sh' ? must('sh', '-ec', $text) : $node->safe_psql('adopting', $text);
		}
		my $outcome = $outcome_of{$heading} or next;
		is($admin->query($outcome->[0]), $outcome->[1], $heading);
	}
	return;
}

# Tests each page that has SQL.  Those that show no output must only raise no error.
sub _pages_hold ($primary, $standby, $admin)
{
	my $runs = sub ($page) {
		is($admin->sqlstate($_->{sql}), '00000', "$page: $_->{heading}") for sql_blocks($page);
	};
	my $prints = sub ($page) { examples_hold($primary, $page, 'pages') };
	my @pages = (
		[ '../README.md' => sub { _readme_holds($admin) } ],
		(
			map { [ $_ => $prints ] }
			  qw(subscriptions.md worker-groups.md prefixes-and-payloads.md
			  durable-subscriptions.md watch.md security.md)),
		(map { [ $_ => $runs ] } qw(couriers.md monitoring.md)),
		[ 'standbys.md' => sub { _standbys_page_holds($primary, $standby) } ],
		[ 'adopting.md' => sub { _adopting_page_holds($primary) } ],
		[ 'upgrading.md' => $runs ]);

	my %not_run = map { $_ => 1 } grep { sql_blocks($_) } '../README.md',
	  map { s/^docs.//r } glob 'docs/*.md';
	$_->[1]->($_->[0]) for grep { delete $not_run{ $_->[0] } } @pages;
	is_deeply([ keys %not_run ], [], 'no page with SQL is left out');
	return;
}

# The programs of the primary's installation must be first in the PATH.
sub old_manual_holds ($primary, $standby, $sources, $release)
{
	local @ENV{qw(PGHOST PGPORT PGUSER PSQLRC)} =
	  ($primary->host, $primary->port, scalar getpwuid $>, '/dev/null');
	my %template_of = (pages => 'furnished', adopting => 'bare', consumer => 'bare');
	my ($admin, $here) = (connect_to($primary), getcwd());
	$admin->query("CREATE DATABASE $_ TEMPLATE $template_of{$_}") for keys %template_of;
	$admin->query('CREATE ROLE backend');
	chdir $sources or die "$sources: $!\n";

	my @at_last =
	  $release eq '1.0' ? () : _start_consumer(connect_to($primary, database => 'consumer'));
	my $client = connect_to($primary, database => 'pages');
	_cache_works($client);
	_worker_works($client);
	_pages_hold($primary, $standby, $client);
	$_->() for @at_last;

	chdir $here or die "$here: $!\n";
	$admin->query("DROP DATABASE $_ WITH (FORCE)") for keys %template_of;
	$admin->query($_)
	  for 'DROP ROLE IF EXISTS backend, billing, gateway, mailer', 'ALTER SYSTEM RESET ALL';
	$primary->reload;
	return;
}

1;
