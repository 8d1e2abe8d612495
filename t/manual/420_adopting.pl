# Runs the commands of docs/installing.md for adopting and backing out, section by section.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my @parts = grep { /\A(?:Adopt|Back out)/ } split /^## /m, slurp_file('docs/installing.md');
my %sections = map { /^### (.*?)\n(.*?)(?=^### |\z)/msg } @parts;
my %not_run = map { $_ => 1 } grep { $sections{$_} =~ /^```/m } keys %sections;

my $node =
  new_node('main', preload => 'pg_stat_statements, "$libdir/auto_explain"', extension => 0);
local @ENV{qw(PGHOST PGPORT PGDATABASE PSQLRC)} =
  ($node->host, $node->port, 'postgres', '/dev/null');

# Runs one block of a section, or all.  Returns what they print.
sub follow ($heading, @numbers)
{
	my @blocks = $sections{$heading} =~ /^```(\w+\n.*?)^```/msg;
	my $output = '';
	for (@numbers ? @blocks[@numbers] : @blocks)
	{
		my ($language, $text) = split /\n/, $_, 2;
		$output .=
		  $language eq 'sh' ? must('sh', '-ec', $text) : $node->safe_psql('postgres', $text);
	}
	delete $not_run{$heading};
	return $output;
}

sub restart_and_show ()
{
	$node->restart;
	return connect_to($node)->query('SHOW shared_preload_libraries');
}

follow('Load the library');
is(
	restart_and_show(),
	'pg_stat_statements, "$libdir/auto_explain", fastnotify',
	'the list is kept, and its first library stays first');

my $admin = connect_to($node);
$admin->query('CREATE ROLE app LOGIN');
my $listener = connect_to($node, user => 'app');
$listener->query('LISTEN orders');

# Sends on a connection, and returns the way that the notification took.
sub way_from ($sender)
{
	state $number = 0;
	my $count = 'SELECT sent_through_core FROM pg_stat_fastnotify';
	my $before = $admin->query($count);
	$sender->execute("SELECT pg_notify('orders', \$1)", ++$number);
	is(texts($listener->wait_notifications, $listener->drain), "orders:$number", 'it arrives once');
	return $admin->query($count) > $before ? 'core' : 'fast';
}

follow('Create the extension');
is(way_from($admin), 'fast', 'an open connection is accelerated at once');

my $views = follow('Watch the views');
my $pid = $listener->pid;
like($views, qr/^orders\|1\|1\n$pid\|app\|1\|0\|.*\n1\|0\|/, 'the views show the application');

my $SWITCH = 'Switch acceleration off and on';
follow($SWITCH, 0);
wait_for_query($admin, 'SHOW fastnotify.accelerate', 'off');
is(way_from($admin), 'core', 'it is off');

follow($SWITCH, 1);
is(way_from(connect_to($node, user => 'app')), 'fast', 'one role is accelerated');
is(way_from($admin), 'core', 'and no other');

follow($SWITCH, 2);
wait_for_query($admin, 'SHOW fastnotify.accelerate', 'on');
is(way_from($_), 'fast', 'it is on again') for $admin, connect_to($node, user => 'app');

my $installed = "SELECT count(*) FROM pg_extension WHERE extname = 'fastnotify'";
follow('Drop the extension');
is($admin->query($installed), 0, 'the extension is gone');
$admin->query("SELECT fastnotify_notify('orders', 'backed out')");
is(texts($listener->wait_notifications), 'orders:backed out', 'and its functions go on');

follow('Unload the library');
is(restart_and_show(), 'pg_stat_statements, "$libdir/auto_explain"', 'the list is as it was');

# Once more, on a server that has no other library.
connect_to($node)->query('ALTER SYSTEM RESET ALL');
$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;
for (1, 2)
{
	follow('Load the library');
	is(restart_and_show(), 'fastnotify', 'an empty list gets one entry');
}

follow('Return after backing out');
$listener = listener_on($node, 'orders');
is($listener->query('SELECT also_core FROM pg_stat_fastnotify_listeners'),
	'f', 'the extension is back');

follow('Unload the library');
is(restart_and_show(), '', 'and the list is empty again');

is_deeply([ keys %not_run ], [], 'no section with commands was left out');

$node->stop;
done_testing();
