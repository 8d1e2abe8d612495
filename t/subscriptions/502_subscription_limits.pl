# Who may use a subscription, how many there can be, and when one expires.

use v5.36;
use Test::More;
use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => <<~'CONF');
	fastnotify.max_subscriptions = 8
	fastnotify.max_subscriptions_per_role = 3
	fastnotify.max_queue_size = 4MB
	CONF
my $admin = connect_to($node);
$admin->query('CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN IN ROLE pg_monitor;'
	  . 'CREATE ROLE heir LOGIN IN ROLE alice');
my ($alice, $bob, $heir) = map { connect_to($node, user => $_) } qw(alice bob heir);

sub names () { return $admin->query('SELECT name FROM pg_stat_fastnotify_subscriptions'); }

sub expiries () { return $admin->query('SELECT subscriptions_expired FROM pg_stat_fastnotify'); }

sub used_space ()
{
	return $admin->query('SELECT memory_bytes + disk_bytes FROM pg_stat_fastnotify');
}

sub drop_all ()
{
	return $admin->query(
		'SELECT fastnotify_unsubscribe(name) FROM pg_stat_fastnotify_subscriptions');
}

sub let_time_pass ($seconds) { return $admin->query("SELECT pg_sleep($seconds)"); }

subtest 'ownership' => sub {
	my $after = subscribe($alice, 'hers', 'a');
	send_each($bob, 'a', 'x');
	is($bob->sqlstate($_), '42501', 'a stranger is refused')
	  for fetch_sql('hers', $after), fetch_sql('hers', '0' x 32), wait_sql('hers', $after),
	  map { "SELECT fastnotify_$_" } "subscribe('hers', '{b}')", "subscribe('hers', '{b}', true)",
	  "unsubscribe('hers')";
	is(payloads(fetch($heir, 'hers', $after)), 'x', 'a role with the owner\'s privileges is not');
	is($admin->query("SELECT fastnotify_unsubscribe('hers')"), 't', 'a superuser can drop it');
	is($alice->sqlstate(fetch_sql('hers', $after)), 'FN001', 'which the owner learns');

	$admin->query('SET ROLE bob');
	$after = subscribe($admin, 'his', 'a');
	$admin->query('RESET ROLE');
	is($bob->sqlstate(fetch_sql('his', $after)), '00000', 'the owner is current_user');
	drop_all();
};

subtest 'databases and roles' => sub {
	$admin->query($_) for 'CREATE DATABASE other', 'CREATE ROLE brief LOGIN';
	my $elsewhere = connect_to($node, database => 'other');
	$elsewhere->query('CREATE EXTENSION fastnotify');
	my $here = subscribe($alice, 'same', 'a');
	my $there = subscribe($elsewhere, 'same', 'a');
	send_each($admin, 'a', 'here');
	send_each($elsewhere, 'a', 'there');
	is(payloads(fetch($alice, 'same', $here), fetch($elsewhere, 'same', $there)),
		'here there', 'a name is per database');
	is($elsewhere->sqlstate(fetch_sql('same', $here)), 'FN001', 'and so is an id');

	subscribe(connect_to($node, user => 'brief'), 'orphan', 'a');
	$elsewhere->disconnect;
	$admin->query($_) for 'DROP DATABASE other', 'DROP ROLE brief';
	is(names(), 'same', 'a subscription goes with its database, or its owner');
	is(expiries(), 0, 'which is no expiry');
	drop_all();
	is(used_space(), 0, 'and its backlog with it');
};

subtest 'their number' => sub {
	my $refusal = sub ($client) {
		my $error = $client->error("SELECT fastnotify_subscribe('more', '{a}')");
		return "$error->{sqlstate} " . ($error->{hint} =~ s/.*"fastnotify\.(\w+)".*/$1/r);
	};
	subscribe($alice, "alice $_", 'a') for 1 .. 3;
	is($refusal->($alice), '54000 max_subscriptions_per_role', 'is limited for a role');
	like(subscribe($alice, 'alice 1', 'b'), qr/\w/, 'which can still return to one');
	like(subscribe($bob, 'bob', 'a'), qr/\w/, 'and leaves others alone');
	drop_all();

	reconfigure($node, 'max_subscriptions_per_role', 100);
	subscribe($alice, "alice $_", 'a') for 1 .. 6;
	is($refusal->($alice), '54000 max_subscriptions', 'one role gets three quarters of all');
	subscribe($bob, "bob $_", 'a') for 1 .. 2;
	is($refusal->($admin), '54000 max_subscriptions', 'and then they are used up');
	drop_all();
	$alice->query("BEGIN; SELECT fastnotify_subscribe('s$_', '{a}'); ROLLBACK") for 1 .. 20;
	is($admin->query('SELECT registry_bytes FROM pg_stat_fastnotify'), 0, 'rollbacks leak nothing');
};

subtest 'a large backlog' => sub {
	my $after = subscribe($alice, 'full', 'a');
	send_each($admin, 'a', ('x' x 100_000) x 50);
	is($alice->sqlstate(fetch_sql('full', $after)), 'FN001', 'ends it before the queue is full');
	is(used_space(), 0, 'and is freed');
	is(expiries(), 1, 'which is an expiry');

	reconfigure($node, 'max_subscription_backlog', '64kB');
	my %after = map { $_ => subscribe($alice, $_, 'a') } qw(abandoned read);
	my $count = 0;
	for (1 .. 20)
	{
		send_each($admin, 'a', 'x' x 10_000);
		my @rows = fetch($alice, 'read', $after{read});
		$count += @rows;
		$after{read} = $rows[-1]{id};
	}
	cmp_ok(used_space(), '<', 20_000, 'a sender ends one that is over its limit');
	is($alice->sqlstate(fetch_sql('abandoned', $after{abandoned})), 'FN001', 'which is a gap');
	is($count, 20, 'one that is read goes on');
	drop_all();
};

subtest 'idle time' => sub {
	my %after = map { $_ => subscribe($alice, $_, $_) } qw(waited_on fetched resumed sent_to);
	reconfigure($node, 'subscription_idle_timeout', '2s');
	$heir->start(wait_sql('waited_on', $after{waited_on}));
	wait_for_event($admin, $heir, 'Extension');
	send_each($admin, 'sent_to', 'x');
	let_time_pass(2.1);

	send_each($admin, 'sent_to', 'y');
	is($alice->sqlstate(fetch_sql('fetched', $after{fetched})), 'FN001', 'a late fetch is a gap');
	is($alice->sqlstate("SELECT fastnotify_subscribe('resumed', '{a}', resume => true)"),
		'FN001', 'so is resuming');
	is(used_space(), 0, 'traffic keeps no subscription alive');
	subscribe($alice, 'fetched', 'a');
	is($alice->sqlstate(fetch_sql('fetched', $after{fetched})), 'FN001', 'a new one hides no gap');

	send_each($admin, 'waited_on', 'x');
	is($heir->finish_query, 't', 'a long wait keeps one alive');
};

done_testing();
