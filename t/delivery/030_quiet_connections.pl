# Keepalives and the heartbeat keep a silent listener's connection open.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Client qw(:messages);
use Fastnotify::Couriers;
use Fastnotify::Observe;
use Fastnotify::Relay;
use Fastnotify::Test;

my $node = new_node('main', tcp => 1, conf => 'autovacuum = off');
my $admin = connect_to($node);
my $SYSTEM_IDLE = 0 + slurp_file('/proc/sys/net/ipv4/tcp_keepalive_time');
my $HEARTBEAT = "N SDEBUG\0VDEBUG\0C00000\0Mfastnotify heartbeat\0\0";

# The seconds until the kernel probes a client from the server's end.
sub next_probe ($client)
{
	my $ports = sprintf ':%04X \w+:%04X', $node->port, $client->handle->sockport;
	my ($ticks) = @{
		wait_until('the keepalive timer runs',
			sub { slurp_file('/proc/net/tcp') =~ /$ports \S+ \S+ 02:(\w+)/ && [$1] })
	};
	return hex($ticks) / 100;
}

sub idle_after ($sql, %options)
{
	my $client = connect_to($node, tcp => 1, %options);
	$client->query($sql);
	return $client->query('SHOW tcp_keepalives_idle');
}

sub next_messages ($client, $count)
{
	return [ map { join ' ', $client->next_message } 1 .. $count ];
}

subtest 'keepalives' => sub {
	plan skip_all => "the system's own are as frequent" if $SYSTEM_IDLE <= 120;
	my $client = connect_to($node, tcp => 1);
	$client->query('NOTIFY a');
	cmp_ok(next_probe($client), '>', 60, "a connection that does not listen has the system's");
	$client->query('LISTEN a');
	cmp_ok(next_probe($client), '<=', 60, 'a listener is probed within a minute');

	is(idle_after("SELECT fastnotify_listen('a')"), 60, 'any kind of listener');
	is(idle_after('BEGIN; LISTEN a; ROLLBACK; LISTEN a'), 60, 'after a rollback');
	is(idle_after('LISTEN a; RESET ALL'), 60, 'after a reset');
	reconfigure($node, couriers => 1);
	is($client->query('SHOW tcp_keepalives_idle'), 60, 'after a reload');

	is(idle_after('SET tcp_keepalives_idle = 500; LISTEN a'), 500, "the session's own value wins");
	is(idle_after('LISTEN a', parameters => { tcp_keepalives_idle => 0 }),
		$SYSTEM_IDLE, "and 0 selects the system's");
	is(idle_after('LISTEN a', tcp => 0), 0, 'a Unix socket has none');

	$admin->query('ALTER SYSTEM SET tcp_keepalives_idle = 300');
	$node->reload;
	ok(wait_for_query($client, 'SHOW tcp_keepalives_idle', 300), "the server's wins at a reload");
	is(idle_after('LISTEN a'), 300, 'and for new listeners');
};

subtest 'a relay that cuts quiet connections' => sub {
	my $relay = Fastnotify::Relay->new($node, 2);
	my %beating = map { $_ => connect_to($relay, tcp => 1) } qw(lent unlent signalled member);
	$_->query("SET fastnotify.heartbeat = '100ms'") for values %beating;
	$beating{lent}->query('LISTEN a');
	$beating{unlent}->query('SET client_encoding = LATIN1; LISTEN a');
	$beating{member}->query("SELECT fastnotify_listen('a', 'workers')");
	$beating{signalled}->query('LISTEN a');
	$beating{signalled}->send_bytes(flush_message());
	wait_until('it has lent its socket', sub { courier_of($admin, $beating{lent}) });

	my $quiet = connect_to($relay, tcp => 1);
	$quiet->query('LISTEN a');
	is($quiet->finish->{types}, '', 'by default nothing is sent, and the listener is cut off');

	$admin->query("NOTIFY a, 'late'");
	for my $kind (sort keys %beating)
	{
		my ($count, $message) = (0);
		$count++ while ($message = next_messages($beating{$kind}, 1)->[0]) eq $HEARTBEAT;
		ok($count > 1 && $message =~ /^A .*late/s, "with heartbeats, a $kind one still hears");
	}
};

subtest 'who gets no heartbeat' => sub {
	my %clients = map { $_ => connect_to($node) } 'does not listen', 'has stopped listening',
	  'is in a block', 'has switched it off', 'listens';
	$_->query("SET fastnotify.heartbeat = '1h'; LISTEN a") for values %clients;
	$clients{'does not listen'} = connect_to($node);
	$_->query("SET fastnotify.heartbeat = '20ms'") for values %clients;
	$clients{'has stopped listening'}->query('UNLISTEN *');
	$clients{'is in a block'}->query('BEGIN');
	$clients{'has switched it off'}->query('RESET fastnotify.heartbeat');

	my $listener = delete $clients{listens};
	is_deeply(next_messages($listener, 10), [ ($HEARTBEAT) x 10 ], 'a new interval acts at once');
	is($clients{$_}->run('')->{types}, 'IZ', "a connection that $_") for sort keys %clients;

	like($listener->run('SELECT 1; SELECT pg_sleep(0.1)')->{types},
		qr/^N*TDCTDCZ$/, 'one that runs a command');
	is($listener->sqlstate('SELECT 1 / 0'), '22012', 'an error stops all timers');
	is_deeply(next_messages($listener, 2), [ ($HEARTBEAT) x 2 ], 'and the heartbeat goes on');
	$listener->query("SET idle_session_timeout = '200ms'");
	is($listener->finish->{error}{sqlstate}, '57P05', 'it does not count as activity');
};

done_testing();
