# Changing the channels of a subscription of either kind: prefixes, single channels, privileges.

use v5.36;
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf());
my ($admin, $sender, $other) = map { connect_to($node) } 1 .. 3;
$admin->query(
	'CREATE ROLE app LOGIN; GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app');
my $app = connect_to($node, user => 'app');

sub change ($client, $verb, $channel, $prefix = 'false')
{
	return $client->query("SELECT fastnotify_${verb}_channel('s', '$channel', $prefix)");
}

sub send_on (@channels)
{
	send_each($sender, $_, $_) for @channels;
	return;
}

sub for_both_kinds ($title, $code)
{
	for my $kind (qw(plain durable))
	{
		subtest "$title ($kind)" => sub { $code->($kind) };
		$admin->query("SELECT fastnotify_unsubscribe('s')");
	}
	return;
}

for_both_kinds prefixes => sub ($kind) {
	my $durable = $kind eq 'durable' ? 'true' : 'false';
	my $sql =
	  "SELECT fastnotify_subscribe('s', '{t.a}', durable => $durable, prefixes => '{t.,t.ab,v}')";
	is($app->sqlstate($sql), '42501', 'need the privilege of a prefix listen');
	$admin->query($sql);
	send_on(qw(t t. t.a t.aa t.abc t.b u v vv w));
	is(take($admin, 's'), 't. t.a t.aa t.abc t.b v vv', 'overlapping ones deliver once');
	is(view_of($admin, 's', 'channels, prefixes'), '{t.a}|{t.,t.ab,v}', 'the view has them');
	is(change($admin, add => '', 'true'), 't', 'the empty one');
	$sender->query("SELECT count(pg_notify('c' || n, n::text)) FROM generate_series(1, 100) n");
	is(take($admin, 's'), join(' ', 1 .. 100), 'hears all');
};

for_both_kinds 'single channels' => sub ($kind) {
	subscribe_as($kind, $app, 's', 'a');
	is(change($app, add => 'b') . change($app, add => 'b'), 'tf', 'adding tells if it was new');
	send_on(qw(a b c));
	is(change($app, remove => 'a') . change($app, remove => 'a'), 'tf', 'so does removing');
	send_on(qw(a b));
	is(take($app, 's'), 'a b b', 'a removed channel keeps its backlog, and gets no more');

	$app->query('BEGIN');
	change($app, $_ => 'b') for qw(remove add remove);
	send_on('b');
	$app->query('ROLLBACK');
	send_on('b');
	is(take($app, 's'), 'b b', 'a removal that is rolled back misses nothing');

	$app->query("SELECT fastnotify_subscribe('s', resume => true)");
	is(view_of($app, 's', 'channels'), '{b}', 'resuming without a list keeps the channels');
	is($app->sqlstate("SELECT fastnotify_add_channel('s', 'p', true)"),
		'42501', 'a prefix is guarded');
	is($app->sqlstate("SELECT fastnotify_add_channel('s', $_)"), '22023', "channel $_")
	  for 'NULL', "''", "repeat('x', 256)";
	is($app->sqlstate("SELECT fastnotify_add_channel('nothing', 'a')"), 'FN001', 'no subscription');

	$app->query(
		"SELECT count(fastnotify_add_channel('s', 'c' || n)) FROM generate_series(1, 5000) n");
	$sender->query("SELECT count(pg_notify('c' || n, n::text)) FROM generate_series(4901, 9000) n");
	is(take($app, 's', 1000), join(' ', 4901 .. 5000), 'thousands of them');

	change($admin, add => 'p', 'true');
	$sender->query("SELECT count(pg_notify(CASE n WHEN 3000 THEN 'p1' ELSE 'x' || n END, n::text))"
		  . ' FROM generate_series(1, 3000) n');
	is(take($app, 's'), 3000, 'and a prefix among them');
};

for_both_kinds 'it hears from its statement on' => sub ($kind) {
	send_on('a');
	$app->query('BEGIN');
	subscribe_as($kind, $app, 's', 'a');
	send_on('a');
	$app->query('COMMIT');
	is(take($app, 's'), 'a', 'a new subscription');

	$app->query('BEGIN');
	change($app, add => 'b');
	send_on(qw(a b a));
	is(take($other, 's'), 'a', 'readers stop at a channel that is not committed');
	$other->start("SELECT fastnotify_wait('s', NULL, '1h')");
	$app->query('COMMIT');
	is($other->finish_query, 't', 'until it is');
	is(view_of($app, 's', 'pending'), 2, 'the view counts it then');
	is(take($app, 's'), 'b a', 'a new channel');

	$app->query('BEGIN');
	change($app, add => 'c');
	send_on(qw(c a c));
	$app->query('ROLLBACK');
	is(view_of($app, 's', 'pending'), 1, 'a change that is rolled back');
	is(take($app, 's'), 'a', 'leaves nothing');

	$app->query('BEGIN');
	change($app, add => 'd');
	$app->query('SAVEPOINT s');
	change($app, add => 'e');
	send_on(qw(d e));
	$app->query('ROLLBACK TO s');
	send_on(qw(e d));
	$app->query('COMMIT');
	is(take($app, 's'), 'd d', 'also to a savepoint');
	is(take($app, 's') . view_of($app, 's', 'pending'), 0, 'and nothing stays pending');

	my $held = hold_commit($node, notify(f => 'f'));
	$app->start("SELECT fastnotify_add_channel('s', 'f')");
	wait_for_event($admin, $app, 'virtualxid');
	release_commit($held);
	is($app->finish_query, 't', 'it waits for a sender that has missed it');
};

subtest 'a change that ends while a sender is routing' => sub {
	subscribe_as(durable => $app, 's', 'a');
	for my $end (qw(ROLLBACK COMMIT))
	{
		$app->query('BEGIN');
		change($app, add => 'b');
		my $slow = arm(connect_to($node), pause => 'durable-routed')->start(notify(b => $end));
		wait_paused($node, $slow);
		$app->query($end);
		resume($node, $slow)->finish_query;
	}
	is(take($app, 's'), 'COMMIT', 'counts as it ended');
	$admin->query("SELECT fastnotify_unsubscribe('s')");
};

for_both_kinds 'protected channels' => sub ($kind) {
	my $rule = sub ($verb, $channel) {
		$admin->query("SELECT fastnotify_$verb('listen', '$channel', 'app')");
	};
	$admin->query("SELECT fastnotify_protect('p.', true)");
	like(eval { subscribe_as($kind, $app, 's', 'p.a') } // $@,
		qr/42501/, 'subscribing needs a grant');
	$rule->(grant => 'p.a');
	my $after = subscribe_as($kind, $app, 's', 'p.a');
	is($app->sqlstate("SELECT fastnotify_add_channel('s', 'p.b')"), '42501', 'so does adding');

	send_on('p.a');
	$rule->(revoke => 'p.a');
	is($app->sqlstate($_), '42501', 'once it is lost, a reader is refused')
	  for take_sql('s'), fetch_sql('s', $after), wait_sql('s', $after, 0);
	$rule->(grant => 'p.a');
	is(take($app, 's'), 'p.a', 'and it keeps what it had');

	$rule->(revoke => 'p.a');
	send_on('p.a');
	change($app, remove => 'p.a');
	if ($kind eq 'durable')
	{
		is($app->sqlstate(take_sql('s')), 'FN001', 'a stored row that it cannot have is a gap');
		subscribe_as($kind, $app, 's', 'other');
	}
	is(take($app, 's'), '', 'removing the channel is no way around that');

	$admin->query('GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix TO app');
	change($app, add => 'p', 'true');
	$after = $app->query("SELECT fastnotify_subscribe('s', resume => true)");
	send_on(qw(p.b p.c));
	is($app->query(wait_sql('s', $after, 0)), 'f', 'a prefix leaves protected channels out');
	is(view_of($app, 's', 'pending'), 0, 'and they do not pile up');
	send_on(qw(p.b px p.c));
	is(payloads(fetch($app, 's', $after)), 'px', 'the id stays good');
	$admin->query('REVOKE EXECUTE ON FUNCTION fastnotify_listen_prefix FROM app');
	$admin->query("SELECT fastnotify_unprotect('p.', true), fastnotify_unprotect('p.a')");
};

subtest 'a REVOKE as version 1.0 knew it' => sub {
	subscribe($app, 's', 'a');
	$admin->query(
		'REVOKE ALL ON FUNCTION fastnotify_subscribe(name text, channels text[], resume boolean),'
		  . ' fastnotify_stat_subscriptions FROM PUBLIC');
	is($app->sqlstate($_), '42501', "covers: $_")
	  for "SELECT fastnotify_subscribe('t', '{a}', durable => true)",
	  "SELECT fastnotify_add_channel('s', 'b')", 'TABLE pg_stat_fastnotify_subscriptions';
};

done_testing();
