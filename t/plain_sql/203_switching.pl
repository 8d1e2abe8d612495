# Cached plans follow the setting, CREATE EXTENSION and DROP EXTENSION.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', extension => 0, conf => 'plan_cache_mode = force_generic_plan');
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE FUNCTION performs(p text) RETURNS void LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_notify('ch', p); END $$;
	CREATE FUNCTION assigns(p text) RETURNS text LANGUAGE plpgsql
		AS $$ BEGIN RETURN pg_notify('ch', p)::text; END $$;
	CREATE FUNCTION notifies() RETURNS void LANGUAGE plpgsql AS $$ BEGIN NOTIFY ch, '4'; END $$;
	CREATE FUNCTION not_inlined(p text) RETURNS void LANGUAGE sql SET work_mem = '1MB'
		AS $$ SELECT pg_notify('ch', p) $$;
	SQL
$admin->query('CREATE DATABASE other');

# The counters are the server's, so another database can show them throughout.
my $observer = connect_to($node, database => 'other');
$observer->query('CREATE EXTENSION fastnotify');

my $plain = core_listener_on($node, 'ch');
my $sender = accelerated($node);
$sender->query("PREPARE p(text) AS SELECT pg_notify('ch', \$1)");

my $SEND = "EXECUTE p('1'); SELECT performs('2'), assigns('3'), notifies(), not_inlined('5')";
my $ALL = 'ch:1 ch:2 ch:3 ch:4 ch:5';

# Runs the cached plans.  $fast of the five must skip core.
sub check ($name, $fast, @listeners)
{
	like(sent_counts($observer, sub { $sender->query($SEND) }), qr/^$fast fast/, "$name: route");
	is(texts($_->wait_notifications(5), $_->drain), $ALL, "$name: heard once") for @listeners;
	return;
}

check('without the extension', 0, $plain);

$admin->query('CREATE EXTENSION fastnotify');
my $native = listener_on($node, 'ch');
check('after CREATE EXTENSION', 5, $plain, $native);

for my $setting (qw(off on))
{
	$sender->query("SET fastnotify.accelerate = $setting");
	check("switched $setting", $setting eq 'on' ? 5 : 0, $plain, $native);
}

$sender->query("BEGIN; DROP EXTENSION fastnotify; $SEND; ROLLBACK");
$admin->query('BEGIN; SAVEPOINT s; DROP EXTENSION fastnotify; ROLLBACK TO s; COMMIT');
check('after drops that were rolled back', 5, $plain, $native);

subtest 'switching under traffic' => sub {
	my $both = core_listener_on($node, 'ch');
	$both->query("SELECT fastnotify_listen('ch')");
	$sender->query(<<~'SQL');
		DO $$ BEGIN
			FOR n IN 1 .. 900 LOOP
				PERFORM set_config('fastnotify.accelerate', (n % 7 < 3)::text, true);
				PERFORM performs(n::text);
				IF n % 2 = 0 THEN COMMIT; END IF;
			END LOOP;
		END $$
		SQL
	my @expected = (1 .. 900);
	is_deeply([ map { $_->{payload} } $native->drain ], \@expected, 'native: all, in order');
	is_deeply([ sort { $a <=> $b } map { $_->{payload} } $_->drain ],
		\@expected, 'LISTEN: all, once')
	  for $plain, $both;
};

subtest 'DROP EXTENSION ends the listeners that it would leave deaf' => sub {
	my %deaf = map { $_ => connect_to($node) } (
		"SELECT fastnotify_listen('a')",
		"SELECT fastnotify_listen_prefix('a')",
		"SELECT fastnotify_listen('a', 'workers')",
		"LISTEN b; SELECT fastnotify_listen('a')");
	$deaf{$_}->query($_) for keys %deaf;
	$native->query('BEGIN');
	$deaf{'in a transaction'} = $native;

	my $both = core_listener_on($node, 'ch');
	$both->query("SELECT fastnotify_listen('ch')");
	my $former = listener_on($node, 'ch');
	$former->query("LISTEN ch; SELECT fastnotify_unlisten('ch')");
	$observer->query("SELECT fastnotify_listen('ch')");
	my $after = $admin->query("SELECT fastnotify_subscribe('sub', '{a}')");

	$plain->query('BEGIN');
	$sender->query($SEND);
	$admin->query('DROP EXTENSION fastnotify');

	for my $kind (sort keys %deaf)
	{
		my $error = $deaf{$kind}->finish->{error};
		is("@{$error}{qw(severity sqlstate message)}",
			'FATAL 55000 terminating connection because extension "fastnotify" was dropped', $kind);
	}
	$plain->query('COMMIT');
	is(texts($_->drain), $ALL, 'LISTEN keeps what was pending') for $plain, $both, $former;
	check('after DROP EXTENSION', 0, $plain, $former);

	# It has NOTIFY by both paths and pg_notify() by one, and the paths have no common order.
	is(texts(sort { $a->{payload} <=> $b->{payload} } $both->drain), $ALL, 'both ways: heard once');
	is($observer->query('SELECT fastnotify_listening_channels()'), 'ch', 'other databases go on');

	$admin->query('CREATE EXTENSION fastnotify');
	check('after creating it again', 5, $plain, $both, $former);
	is($admin->sqlstate("SELECT fastnotify_fetch('sub', '$after')"),
		'FN001', 'a subscription learns of the gap');
};

subtest 'a listen that meets the drop' => sub {
	my ($early, $late) = map { connect_to($node) } 1, 2;
	$early->query("BEGIN; SELECT fastnotify_listen('ch')");
	$admin->start('BEGIN; DROP EXTENSION fastnotify');
	wait_for_event($observer, $admin, 'Lock');
	$early->query('COMMIT');
	$admin->finish_query;

	$late->start("SELECT fastnotify_listen('ch')");
	wait_for_event($observer, $late, 'Lock');
	$admin->query('COMMIT');
	is($early->finish->{error}{sqlstate}, '55000', 'is ended if its statement came first');
	is($late->finish->{error}{sqlstate}, '55000', 'and otherwise fails with a clear error');
};

subtest 'a transaction that spans the change loses nothing' => sub {
	for my $change ('CREATE', 'DROP')
	{
		$sender->query("BEGIN; $SEND");
		$admin->query("$change EXTENSION fastnotify");
		$sender->query("$SEND; COMMIT");
		is(texts($plain->drain), $ALL, "$change EXTENSION");
	}
};

$sender->query("BEGIN; CREATE EXTENSION fastnotify; $SEND; ROLLBACK");
check('after a creation that was rolled back', 0, $plain);

$admin->query('CREATE SCHEMA away; CREATE EXTENSION fastnotify SCHEMA away');
check('in a schema off the search path', 5, $plain);
$admin->query('DROP SCHEMA away CASCADE');
check('after a drop by cascade', 0, $plain);

subtest 'DROP EXTENSION spares a listener that has unlistened in the same transaction' => sub {
	my $other = new_node('unlistened');
	my $client = listener_on($other, 'a');
	$client->query('UNLISTEN *; DROP EXTENSION fastnotify');
	is($client->sqlstate('SELECT'), '00000', 'it stays connected');
};

done_testing();
