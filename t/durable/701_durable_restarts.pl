# long
# Durable subscriptions across restarts, crashes, promotions, and a server without the library.

use v5.36;
use Test::More;

use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => "restart_after_crash = on\n");
my $client = connect_to($node);
my $after = subscribe_as(durable => $client, 'fetched', 'a');
subscribe_as(durable => $client, 'taken', 'a');

sub reconnect ($where = $node)
{
	return $client = wait_until(
		'the server is up',
		sub {
			eval { connect_to($where) }
		});
}

sub restart ($mode = 'fast', $libraries = 'fastnotify', $where = $node)
{
	$where->stop($mode);
	$where->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	$where->start;
	return reconnect($where);
}

my %interruptions = (
	'a restart' => sub { restart() },
	'an immediate shutdown' => sub { restart('immediate') },
	'two restarts with no connection in between' => sub { $node->restart; restart() },
	'a crash of a backend' => sub {
		my $bystander = connect_to($node);
		kill KILL => $client->pid;
		wait_for_exit($bystander);
		reconnect();
	});
for my $what (sort keys %interruptions)
{
	subtest $what => sub {
		send_range($client, 'a', 1, 6);
		my @rows = fetch($client, 'fetched', $after);
		fetch($client, 'fetched', $rows[1]{id}, 0);
		my $holder = connect_to($node);
		is(take($client, 'taken', 1) . $holder->query('BEGIN;' . take_sql('taken', 2)),
			'12 3', 'held');
		is(take($client, 'taken', 2), '4 5', 'and acknowledged behind that');
		$holder->query("NOTIFY a, 'uncommitted'");

		$interruptions{$what}->();
		is(view_of($client, 'taken', 'pending, pending_bytes, gap'),
			'3|6|f', 'the view has the backlog');
		send_each($client, 'a', 7);
		is(drain_all($client, 'taken'),
			'2 3 6 7', 'what was held is free, and the rest stays acknowledged');
		is($client->sqlstate(fetch_sql('fetched', $after)), 'FN001', 'an old id is a gap');
		is($client->query("SELECT fastnotify_subscribe('fetched', resume => true)"),
			$rows[1]{id}, 'the last acknowledged id is kept');
		is_deeply(
			[ fetch($client, 'fetched', $rows[2]{id}, 3) ],
			[ @rows[ 3 .. 5 ] ],
			'as are the rows');
		$after = (fetch($client, 'fetched', $rows[5]{id}))[0]{id};
	};
}

subtest 'a failover that loses its tail' => sub {
	my $standby = standby_of($node, 'standby');
	my $bare = standby_of($node, 'bare', conf => "shared_preload_libraries = ''\n");
	send_range($client, 'a', 1, 3);
	is(take($client, 'taken', 1), 1, 'one is acknowledged');
	wait_for_replay($node, $_) for $standby, $bare;
	is(connect_to($standby)->sqlstate($_), '25006', "a standby refuses: $_")
	  for take_sql('taken'), fetch_sql('fetched', $after), "SELECT fastnotify_unsubscribe('taken')",
	  "SELECT fastnotify_subscribe_durable('new', '{a}')";

	$standby->stop;
	send_each($client, 'a', 'lost');
	my @rows = fetch($client, 'fetched', $after);
	$node->stop;
	$standby->start;
	$standby->promote;
	reconnect($standby);
	send_range($client, 'a', 4, 6);
	like($client->error($_)->{detail}, qr/does not have/, 'an id of the lost tail is a gap')
	  for fetch_sql('fetched', $rows[3]{id}), wait_sql('fetched', $rows[3]{id});
	is(payloads(fetch($client, 'fetched', $rows[2]{id})), '4 5 6', 'one from before it goes on');
	is($client->sqlstate(fetch_sql('fetched', $rows[3]{id})), 'FN001', 'the lost one stays a gap');
	restart('fast', 'fastnotify', $standby);
	is(take($client, 'taken'), '2 3 4 5 6', 'a taker misses nothing');
	$standby->stop;

	$bare->promote;
	connect_to($bare)->query("NOTIFY a, 'missed'");
	restart('fast', 'fastnotify', $bare);
	is($client->sqlstate(take_sql('taken')), 'FN001', 'a standby promoted without the library');
	$bare->stop;
	$node->start;
	reconnect();
};

subtest 'a run without the library' => sub {
	$after = (fetch($client, 'fetched', $after))[-1]{id};
	restart('immediate', '')->query("NOTIFY a, 'missed'");
	restart('immediate');
	like($client->error($_)->{detail}, qr/without the fastnotify library/, "is a gap: $_")
	  for take_sql('taken'), fetch_sql('fetched', $after),
	  "SELECT fastnotify_subscribe('taken', resume => true)";
	is(view_of($client, 'taken', 'gap'), 't', 'which the view shows');

	send_each($client, 'a', 'later');
	subscribe($client, 'taken', 'a');
	restart();
	is(take($client, 'taken'), '2 3 lost later', 'subscribing again keeps the backlog');
	is($client->sqlstate(take_sql('fetched')), 'FN001', 'and mends no other');
	isnt(subscribe($client, 'fetched', 'a'), $after, 'the new id is another');
	is($client->sqlstate(fetch_sql('fetched', $after)), 'FN001', 'and the old one stays a gap');
};

subtest 'a standby of a primary that has run without the library' => sub {
	my ($before, $during, $later) = map { standby_of($node, $_) } qw(before during later);
	my $promoted = sub ($standby) {
		$standby->restart;
		$standby->promote;
		my $sqlstate = connect_to($standby)->sqlstate(take_sql('taken'));
		$standby->stop;
		return $sqlstate;
	};
	restart($_)->query("NOTIFY a, 'heard'") for qw(fast immediate);
	wait_for_replay($node, $before);
	$node->stop;
	is($promoted->($before), '00000', 'restarts with the library are no gap');

	$node->start;
	restart('fast', '')->query("NOTIFY a, 'missed'");
	wait_for_replay($node, $during);
	is($promoted->($during), 'FN001', 'a failover during that run is one');

	subscribe(restart(), 'taken', 'a');
	wait_for_replay($node, $later);
	is($promoted->($later), '00000', 'and once it is mended, it is none');
};

done_testing();
