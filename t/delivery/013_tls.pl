# Listeners on TLS connections.

use v5.36;

use POSIX ();
use PostgreSQL::Test::Utils qw(check_pg_config system_or_bail);
use Test::More;

use Fastnotify::Test;
use Fastnotify::Transport;

plan skip_all => 'the server was built without TLS' unless check_pg_config('#define USE_OPENSSL 1');

my $node = new_node('main', tcp => 1, start => 0, conf => 'ssl = on');
my $data = $node->data_dir;
system_or_bail(
	qw(openssl req -config /dev/null -x509 -nodes -subj /CN=localhost -days 1),
	qw(-newkey ec -pkeyopt ec_paramgen_curve:P-256),
	-keyout => "$data/server.key",
	-out => "$data/server.crt");
$node->start;

my $client = connect_to($node, tls => 1);
is($client->query('SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'), 't', 'encrypted');
$client->query('CREATE EXTENSION fastnotify');

check_transport($node, sub { connect_to($node, tls => 1) });

is($client->query('SELECT delivered_by_courier FROM pg_stat_fastnotify'), 0, 'no courier writes');

# A record of application data that cannot be decrypted.
$client->query('LISTEN b');
wait_for_idle($node, $client);
my $record = pack 'C n n/a*', 23, 0x0303, 'x' x 40;
POSIX::write(fileno $client->handle, $record, length $record);
wait_for_exit($client);
ok(
	$node->log_contains(qr/SSL error: .*bad record mac/),
	'a TLS error is logged, as for any backend');

done_testing();
