# What the manual says about a client that has stopped reading: it shows no lag at first,
# never holds back vacuum, and is found by tcp_user_timeout but not by keepalives.

use v5.36;
use Test::More;

use Fastnotify::Test;

my $node = new_node('main', tcp => 1);
my $admin = connect_to($node);

sub hung_client (%parameters)
{
	my $client = connect_to($node, tcp => 1, parameters => \%parameters);
	$client->query('LISTEN a');
	return $client;
}

sub row_of ($client, $columns)
{
	return
	  "SELECT $columns FROM pg_stat_fastnotify_listeners JOIN pg_stat_activity USING (pid) WHERE pid = "
	  . $client->pid;
}

my $probed = hung_client(map { ("tcp_keepalives_$_" => 1) } qw(idle interval count));
my $timed = hung_client(tcp_user_timeout => 3000);

$admin->query("NOTIFY a, 'small'");
ok(wait_for_query($admin, row_of($probed, 'delivered, pending, lag, stall_reason'), '1|0||'),
	'what fits into the socket counts as delivered');

my $send = "SELECT count(pg_notify('a', rpad(n::text, 7000))) FROM generate_series(1, 3000) n";
$admin->query($send);
ok(wait_for_query($admin, row_of($probed, 'pending > 0, stall_reason'), 't|client not reading'),
	'it lags once the socket is full');
is($admin->query(row_of($probed, 'backend_xmin, backend_xid')), '|', 'and holds no snapshot');

ok(wait_for_exit($timed), 'tcp_user_timeout ends such a client');
is($admin->query(row_of($probed, 'stall_reason')), 'client not reading', 'keepalives do not');
is(scalar(() = $probed->wait_notifications(3001)), 3001, 'and that one has lost nothing');

$node->stop;
done_testing();
