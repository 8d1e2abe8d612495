# The shared mappings outside the server's segment, after a crash and without a postmaster.

use v5.36;

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Observe;
use Fastnotify::Test;

# The logger outlives a crash, and has inherited the mappings.
my $node = new_node('main', conf => <<~'CONF');
	fastnotify.queue_memory = 1MB
	fastnotify.max_registry_memory = 2MB
	restart_after_crash = on
	logging_collector = on
	CONF
my ($postmaster) = slurp_file($node->data_dir . '/postmaster.pid') =~ /^(\d+)/;

sub mappings ()
{
	return map {
		[ map { unpack 'Q>', pack 'H16', sprintf '%016s', $_ } split /-/ ]
	} slurp_file("/proc/$postmaster/maps") =~ m{^(\S+) rw-s .* /dev/zero}mg;
}

# Counts the mappings that have some text in their first megabytes.
sub mappings_with ($text)
{
	my $client = connect_to($node);
	return scalar grep {
		my ($start, $end) = @$_;
		$client->query("SELECT position('$text' IN pg_read_binary_file("
			  . "'/proc/self/mem', $start, least($end - $start, 3000000)))");
	} mappings();
}

# Leaves something in the registry, the index and the ledgers.
sub fill ($name)
{
	my ($sender, $taker, $stuck) = map { connect_to($node) } 1 .. 3;
	$stuck->query("SELECT fastnotify_listen('$name' || g) FROM generate_series(0, 999) g");
	$stuck->query('BEGIN');
	$taker->query("SELECT fastnotify_subscribe('s', prefixes => '{$name}')");
	send_series($sender, "'$name' || n % 1000", 2000, batch => 100);
	is($taker->query("BEGIN; SELECT count(*) FROM fastnotify_take('s', 500)"), 500,
		"$name: a take");
	return ($stuck, $taker);
}

my $count = mappings();
for my $name (qw(first_life second_life))
{
	my ($stuck, $taker) = fill($name);
	ok(mappings_with($name), 'the mappings hold the channels');
	kill KILL => $taker->pid;
	$stuck->finish;
	wait_until(
		'the server is up',
		sub {
			eval { connect_to($node) }
		});
	is(scalar mappings(), $count, 'a crash adds no mapping');
	is(mappings_with($name), 0, '... and gives their memory back');
	baseline_ok($node, 'the crash');
}

my ($stuck, $taker) = fill('third_life');
$stuck->query('COMMIT');
series_ok($stuck, 2000, 'all arrive');
$node->stop;

my $commands = <<~'SQL';
	SELECT fastnotify_subscribe('s', '{a,b}')
	NOTIFY a, 'x'; NOTIFY b, 'y'
	SELECT string_agg(channel || payload, '') FROM fastnotify_take('s', 9)
	SQL
IPC::Run::run([ qw(postgres --single -D), $node->data_dir, 'postgres' ],
	'<', \$commands, '>&', \my $output);
like($output, qr/string_agg = "axby"/, 'single-user mode has them too');

done_testing;
