# long
# What takes a standby time: a huge transaction, a timeout, and doing nothing.
use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Time::HiRes qw(time);
use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

# This waits for a timer of the server, so it starts first.
my $silent = new_primary('silent', 'a');
my $told = standby_of($silent, 'told');
my $forsaken = listener_on($told, 'a');
$silent->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$silent->restart;

# So does a listen on a standby that has no slot for its reader.
my $cramped = new_primary('cramped', 'a', conf => 'max_worker_processes = 0');
my $unread = standby_of($cramped, 'unread');
my $waiting = connect_to($unread)->start('LISTEN a');

my $primary = new_primary('primary', 'a');
my $standby = standby_of($primary, 'standby');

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

# The backup has the file that the primary wrote when it had the library.
my $misled = standby_of($silent, 'misled', conf => "shared_preload_libraries = 'fastnotify'");
my $status = '/proc/' . reader_pid($standby) . '/status';
my ($before) = slurp_file($status) =~ /^voluntary_ctxt_switches:\s+(\d+)/m;
my $start = time;

like(
	connect_to($misled)->error('LISTEN a')->{message},
	qr/does not yet know .*"fastnotify.replicate_channels"/,
	'a listen gives up if the primary never confirms its list');

my ($after) = slurp_file($status) =~ /^voluntary_ctxt_switches:\s+(\d+)/m;
cmp_ok($after - $before, '<', 5 * (time - $start), 'an idle reader hardly wakes up');

$_->stop for $misled, $told, $silent, $standby, $primary;

done_testing();
