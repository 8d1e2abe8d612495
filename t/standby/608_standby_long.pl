# long
# What takes a standby time: a huge transaction, a timeout, and doing nothing.
use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Time::HiRes qw(time);
use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

# All that waits for a timer starts first.
my $silent = new_primary('silent', 'a');
my $told = standby_of($silent, 'told');
my $forsaken = listener_on($told, 'a');
$silent->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$silent->restart;

# The backup has the file that the primary wrote when it had the library.  Its
# checkpoint writes a snapshot record, as the background writer would later.
my $misled = standby_of($silent, 'misled', conf => "shared_preload_libraries = 'fastnotify'");
my $hopeful = connect_to($misled)->start('LISTEN a');

# This standby has no slot for its reader.
my $cramped = new_primary('cramped', 'a', conf => 'max_worker_processes = 0');
my $unread = standby_of($cramped, 'unread');
my $waiting = connect_to($unread)->start('LISTEN a');

my $plain = new_node('plain');
my $dormant = standby_of($plain, 'dormant');
my $primary = new_primary('primary', 'a, many_*');
my $standby = standby_of($primary, 'standby');

sub wakeups ($node)
{
	my $status = slurp_file('/proc/' . reader_pid($node) . '/status');
	return ($status =~ /^voluntary_ctxt_switches:\s+(\d+)/m)[0];
}

subtest 'a reader that is behind, and two that are idle' => sub {
	my $client = listener_on($standby, 'a');
	my ($start, @before) = (time, map { wakeups($_) } $misled, $dormant);
	with_reader_stopped(
		$standby,
		sub {
			wait_for_replay($primary, $standby);
			is(
				$client->sqlstate(
						"SET statement_timeout = '40s'; SELECT fastnotify_subscribe('many', "
					  . "ARRAY(SELECT 'many_' || generate_series(1, 50)))"),
				'00000',
				'a statement waits once for all its channels');
			$client->query('RESET statement_timeout');
		});
	my $seconds = time - $start;
	cmp_ok(wakeups($misled) - $before[0], '<', 5 * $seconds, 'an idle reader hardly wakes up');
	cmp_ok(wakeups($dormant) - $before[1], '<', $seconds / 2, 'and less if nothing is replicated');
	$client->disconnect;
};

subtest 'five million notifications in one transaction' => sub {
	my $client = connect_to($standby);
	my $id = $client->query("SELECT fastnotify_subscribe('s', '{a}')");
	connect_to($primary)
	  ->query(
		"SELECT count(fastnotify_notify('a', n::text, false)) FROM generate_series(1, 5000000) n");
	catch_up($primary, $standby);
	is(
		$client->query(
				'SELECT count(*), bool_and(payload::int = ordinality) '
			  . "FROM fastnotify_fetch('s', '$id', 10000000) WITH ORDINALITY"),
		'5000000|t',
		'arrive in order');
	$client->query("SELECT fastnotify_unsubscribe('s')");
};

like($waiting->finish->{error}{hint}, qr/"max_worker_processes"/, 'a listen needs a reader');
is(connect_to($unread)->query('SELECT pid, state FROM pg_stat_fastnotify_standby'),
	'|stopped', 'and the view shows that there is none');
$_->stop for $unread, $cramped;

like(
	ending($forsaken),
	qr/^FATAL 55000 .*no longer replicates/,
	'a primary without the library is noticed even if it commits nothing');

like(
	$hopeful->finish->{error}{message},
	qr/does not yet know .*"fastnotify.replicate_channels"/,
	'a listen gives up if the primary never confirms its list');

$_->stop for $misled, $told, $silent, $dormant, $plain, $standby, $primary;

done_testing();
