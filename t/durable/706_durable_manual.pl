# The examples and the webhook worker of docs/outbox.md.

use v5.36;
use IO::Socket::INET;
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Manual;
use Fastnotify::Test;

my $node = new_node();
examples_hold($node, 'outbox.md');

connect_to($node)->query($_->{sql})
  for grep { $_->{heading} =~ /staging/ } sql_blocks('operations.md');
is(connect_to($node)->query('SELECT count(*) FROM pg_stat_fastnotify_subscriptions'),
	0, 'the recipe for staging leaves no subscription');

connect_to($node)->query("CREATE TABLE orders AS SELECT 1 AS id, 'new' AS status");

# This test is the endpoint.
my $endpoint = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 8, Timeout => 60) or die;
my ($program) = slurp_file('docs/outbox.md') =~ /^```python\n(.*?)^```$/ms;
local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER WEBHOOK_URL no_proxy)} = (
	$node->host, $node->port, 'postgres',
	scalar getpwuid $>,
	'http://127.0.0.1:' . $endpoint->sockport, '*');
my $worker = IPC::Run::start([ "$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python", '-c', $program ],
	'>' => '/dev/null');
END { local $?; $worker->kill_kill if $worker; }

my %keys;

# Returns the body of the next call, after answering with the status that the code gives.
sub next_call ($status_for = undef)
{
	my $socket = $endpoint->accept or die 'no call has come';
	my $head = do { local $/ = "\r\n\r\n"; <$socket> };
	read $socket, my $body, ($head =~ /^Content-Length: (\d+)/mi)[0];
	$keys{$body}{ ($head =~ /^Idempotency-Key: (\w+)/mi)[0] }++;
	my $status = $status_for ? $status_for->($body) : 200;
	print $socket "HTTP/1.0 $status Status\r\nLocation: /login\r\n\r\n";
	return $body;
}

sub all_are_acknowledged ()
{
	return wait_for_query($node, 'SELECT pending = 0 FROM pg_stat_fastnotify_subscriptions');
}

is(next_call(), 'order.1 new', 'the worker subscribes, and catches up');
all_are_acknowledged();

connect_to($node)
  ->query(q{NOTIFY "order.1", 'paid'; NOTIFY "order.1", 'sent'; NOTIFY "order.2", 'new'});
my $failures = 0;
is(
	join(
		', ',
		map {
			next_call(sub ($body) { $body =~ /paid/ ? (503, 302, 503, 200)[ $failures++ ] : 200 })
		} 1 .. 6),
	'order.1 paid, order.2 new, order.1 paid, order.1 paid, order.1 paid, order.1 sent',
	'an outage delays one order, keeps its sequence, and repeats nothing else');
is(keys %{ $keys{'order.1 paid'} }, 1, 'each attempt has the same key');
all_are_acknowledged();

connect_to($node)->query(q{NOTIFY "order.3", 'new'});
next_call(sub ($body) { $node->stop('immediate'); $node->start; 200 });
is(next_call(), 'order.3 new', 'after a crash before the commit, the call is repeated');
is(keys %{ $keys{'order.3 new'} }, 1, 'with the same key');
all_are_acknowledged();

my $admin = connect_to($node);
$admin->query("ALTER SYSTEM SET idle_in_transaction_session_timeout = '1s'");
$node->reload;
wait_for_query($admin, 'SHOW idle_in_transaction_session_timeout', '1s');
$admin->query(q{NOTIFY "order.4", 'slow'});
next_call(sub ($body) { $node->wait_for_log(qr/idle-in-transaction timeout/); 200 });
$admin->query('ALTER SYSTEM RESET idle_in_transaction_session_timeout');
$node->reload;
is(next_call(), 'order.4 slow', 'it outlives a timeout of its transaction');
all_are_acknowledged();

$admin->query("SELECT fastnotify_configure('hooks', ordered => false)");
$admin->query(q{NOTIFY "order.5", 'paid'; NOTIFY "order.5", 'sent'});
next_call(sub ($body) { 503 });
is(
	join(', ', sort map { next_call() } 1, 2),
	'order.5 paid, order.5 sent',
	'without order it loses no row either');
all_are_acknowledged();

my $changer = connect_to($node);
$changer->query('SET idle_in_transaction_session_timeout = 0');
$changer->query("BEGIN; UPDATE orders SET status = 'lost'");
$admin->query("SELECT fastnotify_unsubscribe('hooks')");
wait_for_query($admin, "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
$changer->query('COMMIT');
is(next_call(), 'order.1 lost', 'it resynchronizes after a gap, and sends no outdated status');

done_testing();
