# Listening to every channel that starts with a prefix.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf());
my $sender = connect_to($node);
my $listener = connect_to($node);

sub listen_prefix ($prefix) { return "SELECT fastnotify_listen_prefix('$prefix');"; }
sub unlisten_prefix ($prefix) { return "SELECT fastnotify_unlisten_prefix('$prefix');"; }

# Sends on each channel, and returns those that the listener heard.
sub heard (@channels)
{
	$sender->query(join ';', map { notify($_) } @channels);
	return join ' ', map { $_->{channel} } $listener->drain;
}

subtest 'matching' => sub {
	my $longest = 'x' x 255;
	$listener->query(join '', map { listen_prefix($_) } 'ab', '%', '_*', "\xc3\xa9", $longest);
	is(heard(qw(a ab abc Ab xab ab.c)), 'ab abc ab.c', 'the prefix itself, and anything longer');
	is(heard(qw(%1 z* _*1 _1)), '%1 _*1', 'no character is special');
	is(heard("\xc3\xa9a", "\xc3\xa8a"), "\xc3\xa9a", 'characters of several bytes');
	is(heard('x' x 254, $longest), $longest, 'the longest prefix');
	is($listener->query('SELECT fastnotify_listening_channels()'), '', 'a prefix is not a channel');
	is($listener->sqlstate("SELECT fastnotify_$_"), '22023', $_)
	  for map { ("listen_prefix($_)", "unlisten_prefix($_)") } 'NULL', "repeat('x', 256)";
	$listener->query(listen_prefix(''));
	is(heard(qw(a abc z)), 'a abc z', 'the empty prefix has all channels, each once');
	$listener->query(unlisten_prefix(''));

	send_each($sender, 'abc', 'idle');
	is(texts($listener->wait_notifications(1)), 'abc:idle', 'is pushed');

	$sender->query('CREATE DATABASE other');
	connect_to($node, database => 'other')->query('CREATE EXTENSION fastnotify;' . notify('abc'));
	is(texts($listener->drain), '', 'within one database');
	$listener->query('UNLISTEN *');
};

for my $overlap ('', listen_prefix('a') . "SELECT fastnotify_listen('abc')", 'LISTEN abc')
{
	$listener->query(listen_prefix('ab') x 2 . $overlap);
	$sender->query(notify(abc => 'native'));
	$sender->query("SET LOCAL fastnotify.accelerate = $_; NOTIFY abc, 'statement $_';"
		  . "SELECT pg_notify('abc', 'function $_')")
	  for qw(on off);

	# What core carries is not ordered against the rest.
	my @got = sort map { $_->{payload} } $listener->wait_notifications(5), $listener->drain;
	is(
		"@got",
		'function off function on native statement off statement on',
		"each kind of send arrives once, beside \"$overlap\"");
	$listener->query('UNLISTEN *');
}

subtest 'unlistening' => sub {
	$listener->query(listen_prefix('a') . listen_prefix('ab') . "SELECT fastnotify_listen('a')");
	$listener->query(unlisten_prefix('a') . unlisten_prefix('unknown'));
	is(heard(qw(a ax abx)), 'a abx', 'ends only that prefix');
	$listener->query("SELECT fastnotify_unlisten('ab'); UNLISTEN ab");
	is(heard('ab'), 'ab', 'unlistening a channel does not end one');

	for my $all ('SELECT fastnotify_unlisten_all()', 'UNLISTEN *', 'DISCARD ALL')
	{
		$listener->query($_) for listen_prefix('a'), $all;
		is(heard('ab'), '', "$all does");
	}

	$listener->query('BEGIN;'
		  . listen_prefix('a')
		  . 'SAVEPOINT s;'
		  . listen_prefix('b')
		  . unlisten_prefix('a')
		  . 'ROLLBACK TO s; COMMIT');
	is(heard(qw(a1 b1)), 'a1', 'both follow savepoints');

	$listener->query(listen_prefix('ab'));
	$listener->query('BEGIN');
	send_each($sender, $_, 'pending') for qw(ab1 ac1 ad1);
	$listener->query(unlisten_prefix('a') . listen_prefix('ac') . 'COMMIT');
	is(
		texts($listener->drain),
		'ab1:pending ac1:pending',
		'what is pending stays if a remaining listen covers it');
	$listener->query('UNLISTEN *');
};

subtest 'listening while a sender commits' => sub {
	$sender->query('CREATE TABLE t ()');
	my $held = hold_commit($node, 'INSERT INTO t DEFAULT VALUES;' . notify('late.1'));
	$listener->start(listen_prefix('late.'));
	wait_for_event($sender, $listener, 'virtualxid');
	release_commit($held);
	$listener->finish_query;
	is($listener->query('SELECT count(*) FROM t'), 1, 'waits, and then sees its rows');
};

subtest 'one listen takes over from another, with notifications pending' => sub {
	for my $case (
		[ "listen('ab')", "listen_prefix('a')", "unlisten('ab')", 'ab:x' ],
		[ "listen_prefix('a')", "listen('ab')", "unlisten_prefix('a')", 'ab:x' ],
		[ "listen_prefix('ab')", "listen_prefix('a')", "unlisten_prefix('ab')", 'ab:x' ],
		[ "listen_prefix('a')", "listen('ac')", "unlisten_prefix('a')", '' ])
	{
		my ($old, $new, $end, $expected) = @$case;
		my $client = connect_to($node);
		$client->query("SELECT fastnotify_$old");
		$client->query('BEGIN');
		$sender->query("SELECT fastnotify_notify('ab', 'x')");
		$client->query("SELECT fastnotify_$new, fastnotify_$end; COMMIT");
		is(texts($client->drain), $expected, "from $old to $new");
	}
};

subtest 'what is pending survives overlapping listens, but not a break in them' => sub {
	for my $case (
		[ '', "listen_prefix('a')", "unlisten_prefix('a')", "listen('ab')" ],
		[ '', "listen_prefix('a')", "unlisten_prefix('a')", "listen_prefix('a')" ],
		[ '', "listen('ab'), fastnotify_listen_prefix('b')", "unlisten('ab')", "listen('ab')" ],
		[
			'ab:x ', "listen('ab')",
			"listen_prefix('a')", "unlisten('ab')",
			"listen('ab')", "unlisten_prefix('a')",
			"listen_prefix('ab')", "unlisten('ab')"
		])
	{
		my ($expected, $first, @changes) = @$case;
		my $client = listener_on($node, 'z');

		# Nothing is delivered between the commits of one DO statement.
		my @calls = ($first, "notify('ab', 'x'), fastnotify_notify('z', 'x')", @changes);
		$client->query(
			'DO $$ BEGIN ' . join('', map { "PERFORM fastnotify_$_; COMMIT; " } @calls) . 'END $$');
		is(texts($client->drain), "${expected}z:x", join ', ', $first, @changes);
	}
};

subtest 'many prefixes' => sub {
	$listener->query(
		"SELECT count(fastnotify_listen_prefix(n || '.')) FROM generate_series(1, 20000) n");
	is(heard(qw(1.a 20000.b 20001.c 12 777.)), '1.a 20000.b 777.', 'match exactly');
	$listener->query(
		"SELECT count(fastnotify_unlisten_prefix(n || '.')) FROM generate_series(2, 20000) n");
	is(heard(qw(1.a 2.b)), '1.a', 'and go one by one');
};

subtest 'privileges' => sub {
	$sender->query('CREATE ROLE plain LOGIN');
	$listener = connect_to($node, user => 'plain');
	is($listener->sqlstate(listen_prefix('p')), '42501', 'a plain role may not');
	$sender->query('GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix TO plain');
	$listener->query(listen_prefix('p'));
	is(heard('p1'), 'p1', 'until it is granted');
	$listener->query(unlisten_prefix('p'));
	is(heard('p1'), '', 'unlistening needs no grant');
};

done_testing();
