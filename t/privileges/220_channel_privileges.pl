# Rules on channels: who manages them, what they mean, and that every sender is checked.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', conf => 'max_prepared_transactions = 1');
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE boss LOGIN;
	CREATE ROLE team;
	CREATE ROLE ann LOGIN IN ROLE team;
	CREATE ROLE bob LOGIN;
	CREATE ROLE aloof LOGIN NOINHERIT IN ROLE team;
	CREATE ROLE writer LOGIN IN ROLE pg_write_all_data, pg_read_all_data;
	ALTER DATABASE postgres OWNER TO boss
	SQL
my ($boss, $ann, $bob, $writer) = map { connect_to($node, user => $_) } qw(boss ann bob writer);

sub rules () { return $bob->query('SELECT * FROM fastnotify_privileges ORDER BY 1, 2, 3, 4'); }

sub clear ()
{
	return $admin->query(
		'SELECT fastnotify_unprotect(channel, is_prefix) FROM fastnotify_privileges');
}

# Which of the channels the client may notify on.
sub sendable ($client, @channels)
{
	return join ' ', grep { $client->sqlstate(qq{NOTIFY "$_"}) eq '00000' } @channels;
}

subtest 'managing' => sub {
	my @calls = (
		"fastnotify_protect('a')",
		"fastnotify_grant('listen', 'a', 'ann')",
		"fastnotify_grant('NOTIFY', '', '-', true)");
	$boss->query("SELECT $_") for @calls, @calls;
	my $expected = "|t|notify|-\n|t||\na|f|listen|ann\na|f||";
	is(rules(), $expected, 'the owner manages, and repeats are harmless');
	is($admin->query('SELECT count(*) FROM fastnotify_data.fastnotify_rule'),
		3, 'and store nothing');

	for my $sql (
		(map { "SELECT $_" } @calls),
		"SELECT fastnotify_unprotect('a')",
		"SELECT fastnotify_revoke('listen', 'a', 'ann')",
		"INSERT INTO fastnotify_data.fastnotify_rule VALUES ('a', false, 'listen', 'bob')",
		"UPDATE fastnotify_data.fastnotify_rule SET channel = 'b'",
		'DELETE FROM fastnotify_data.fastnotify_rule',
		'TRUNCATE fastnotify_data.fastnotify_rule')
	{
		is(join(' ', map { $_->sqlstate($sql) } $ann, $writer), '42501 42501', "others: $sql");
	}
	is(rules(), $expected, 'nothing has changed');

	$boss->query("SELECT fastnotify_unprotect('', true), fastnotify_unprotect('a', true),"
		  . "fastnotify_revoke('listen', 'a', 'ann'), fastnotify_revoke('listen', 'open', 'ann')");
	is(rules(), 'a|f||', 'removing what is not there is harmless too');
	clear();
};

subtest 'bad input' => sub {
	my %sqlstates = (
		"fastnotify_protect('')" => '22023',
		'fastnotify_protect(NULL, true)' => '22023',
		"fastnotify_protect('a', NULL)" => '22023',
		"fastnotify_protect(repeat('x', 256), true)" => '22023',
		"fastnotify_grant('all', 'a', 'ann')" => '22023',
		"fastnotify_grant(NULL, 'a', 'ann')" => '22023',
		"fastnotify_grant('listen', 'a', NULL)" => '22023',
		"fastnotify_grant('listen', 'a', '4000000000')" => '42704',
		"fastnotify_has_privilege('ann', 'a', 'read')" => '22023',
		"fastnotify_has_privilege('ann', '', 'listen')" => '22023',);
	is($boss->sqlstate("SELECT $_"), $sqlstates{$_}, $_) for sort keys %sqlstates;
	is(rules(), '', 'no rule came of it');

	$boss->execute(q{SELECT fastnotify_grant('notify', $1, 'ann')}, q{%s'; --_});
	is(
		join('/', map { sendable($_, q{%s'; --_}, q{%s'; --x}) } $ann, $bob),
		q{%s'; --_ %s'; --x/%s'; --x},
		'a name is only text');
	clear();
};

subtest 'who has a right' => sub {
	my @channels = qw(open t t. t.a t.a.1 t.b);
	$boss->query(
			"SELECT fastnotify_protect('t.', true), fastnotify_grant('listen', 't.', 'bob', true),"
		  . "fastnotify_grant('notify', 't.a', 'team', true), fastnotify_grant('notify', 't.b', 'bob')"
	);
	is(sendable($ann, @channels), 'open t t.a t.a.1', 'a member, by a prefix');
	is(sendable($bob, @channels), 'open t t.b', 'by a name; listening is not notifying');
	is(sendable(connect_to($node, user => 'aloof'), @channels), 'open t', 'not without INHERIT');
	is(sendable($boss, @channels), 'open t', 'not the owner');
	is(sendable($admin, @channels), "@channels", 'a superuser');

	$admin->query('SET ROLE bob');
	is(sendable($admin, @channels), 'open t t.b', 'current_user counts');
	$admin->query(<<~'SQL');
		RESET ROLE;
		CREATE FUNCTION as_ann() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'NOTIFY "t.a"';
		ALTER FUNCTION as_ann OWNER TO ann
		SQL
	is($bob->sqlstate('SELECT as_ann()'), '00000', 'also in a function');

	$ann->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_notify($$t.a$$, NULL)');
	$admin->query('REVOKE team FROM ann');
	is($ann->sqlstate('NOTIFY "t.a"'), '42501',
		'an open transaction sees the loss of a membership');
	$ann->query('ROLLBACK');

	$boss->query(
		"SELECT fastnotify_revoke('notify', 't.b', 'bob'), fastnotify_unprotect('t.', true)");
	is(sendable($bob, @channels), 'open t t.', 'the last revoke leaves a channel closed');
	$admin->query('DROP ROLE team; CREATE ROLE team ROLE ann');
	is(sendable($ann, @channels), 'open t t.', 'and so does dropping the grantee');
	is(rules(), "t.a|t||\nt.b|f||", 'as the view says');

	$boss->query("SELECT fastnotify_protect('', true), fastnotify_grant('notify', 't', '-')");
	is(sendable($ann, @channels), 't', 'the empty prefix closes all, and "-" is everybody');
	clear();
};

subtest 'rules are transactional' => sub {
	$boss->query("BEGIN; SELECT fastnotify_protect('a'); SAVEPOINT s");
	is($boss->sqlstate('NOTIFY a'), '42501', 'the transaction sees its own rule');
	is(sendable($ann, 'a'), 'a', 'others do not');
	$boss->query("ROLLBACK TO s; SELECT fastnotify_unprotect('a'); NOTIFY a; ROLLBACK TO s");
	is($boss->sqlstate('NOTIFY a'), '42501', 'savepoints');
	$boss->query('ROLLBACK');
	is(sendable($boss, 'a'), 'a', 'a rollback');

	$boss->query("BEGIN; SELECT fastnotify_protect('a'); PREPARE TRANSACTION 'p'");
	is(sendable($ann, 'a'), 'a', 'a prepared rule');
	$boss->query("COMMIT PREPARED 'p'");
	is(sendable($ann, 'a'), '', 'holds once it is committed');

	$boss->query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$admin->query("SELECT fastnotify_grant('notify', 'a', 'ann')");
	$boss->query("SELECT fastnotify_revoke('notify', 'a', 'ann'); COMMIT");
	is(sendable($ann, 'a'), '', 'a revoke removes a grant that its snapshot does not show');
	clear();
};

subtest 'every form of sending' => sub {
	my $listener = core_listener_on($node, 'ch');
	$admin->query(<<~'SQL');
		SELECT fastnotify_grant('notify', 'ch', 'ann');
		CREATE PROCEDURE p(text) LANGUAGE sql AS 'SELECT';
		CREATE TABLE checked (n int CHECK (pg_notify('ch', 'x')::text = ''));
		GRANT INSERT ON checked TO PUBLIC
		SQL
	$_->query('PREPARE e(text) AS SELECT $1') for $ann, $bob;
	for my $accelerate (qw(on off))
	{
		$_->query("SET fastnotify.accelerate = $accelerate") for $ann, $bob;
		for my $sql (
			"NOTIFY ch, 'x'",
			"SELECT pg_notify('ch', 'x')",
			"SELECT fastnotify_pg_notify('ch', 'x')",
			"DO \$\$ DECLARE t text := pg_notify('ch', 'x'); BEGIN END \$\$",
			"CALL p(pg_notify('ch', 'x')::text)",
			"EXECUTE e(pg_notify('ch', 'x')::text)",)
		{
			is(
				join(' ', $bob->sqlstate($sql), $ann->sqlstate($sql), texts($listener->drain)),
				'42501 00000 ch:x',
				"$accelerate: $sql");
		}
	}
	is($ann->sqlstate('INSERT INTO checked VALUES (1)'), '42501', 'a constraint is refused');
	is(call_by_protocol($ann, 'ch', 'x')->{error}{sqlstate}, '42501', 'and a FunctionCall');
	$admin->query('INSERT INTO checked VALUES (1)');
	is(texts($listener->drain), 'ch:x', 'but not to a superuser');
	clear();
};

subtest 'the index and the cache agree with a model' => sub {
	srand 17;
	my $name = sub ($shortest) {
		join '', map { (qw(a b c))[ rand 3 ] } 1 .. $shortest + rand 4;
	};
	my @rules = map { [ $name->(2), rand() < 0.3 ? 1 : 0, (qw(ann bob))[ rand 2 ] ] } 1 .. 40;
	$boss->query("SELECT fastnotify_grant('notify', '$_->[0]', '$_->[2]', $_->[1]::bool)")
	  for @rules;
	$boss->query(
		"SELECT fastnotify_grant('notify', 'z' || i, 'ann') FROM generate_series(1, 10000) i");

	my @channels = map { $name->(1) } 1 .. 200;
	my @expected = grep {
		my $channel = $_;
		my @matches = grep { $_->[1] ? index($channel, $_->[0]) == 0 : $channel eq $_->[0] } @rules;
		!@matches || grep { $_->[2] eq 'ann' } @matches
	} @channels;
	cmp_ok(scalar @expected, '<', 190, 'some are closed');

	my $copies = "SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'fastnotify rules'";
	my $client = connect_to($node);
	my $may = sub {
		$client->query("SELECT fastnotify_has_privilege('ann', '$_', 'notify')") eq 't';
	};
	is($may->(), 1, 'a first question') for 'z1';
	is($client->query($copies), 0, 'copies no rules');
	is_deeply([ grep { $may->() } @channels ], \@expected, 'many questions');
	is($client->query($copies), 1, 'do');
	is(sendable($ann, @channels), "@expected", 'sending agrees');
	$ann->query("SELECT fastnotify_notify('z' || i % 10000 + 1) FROM generate_series(1, 30000) i");
	is(sendable($ann, @channels), "@expected", 'also after more sends than there are rules');
};

subtest 'a role that has sent on every protected channel' => sub {
	my $all = "SELECT fastnotify_notify('n' || i % 20) FROM generate_series(1, 100) i";
	clear();
	$boss->query(
		"SELECT fastnotify_grant('notify', 'n' || i, 'ann') FROM generate_series(0, 19) i");
	is($ann->sqlstate($all), '00000', 'sends on all channels');
	is($ann->sqlstate('LISTEN n1'), '42501', 'but has no other privilege');
	is($ann->query("SELECT fastnotify_has_privilege('bob', 'n1', 'notify')"), 'f',
		'and lends none');
	for my $prefix (qw(false true))
	{
		$ann->query($all);
		$boss->query("SELECT fastnotify_protect('x', $prefix)");
		is($ann->sqlstate($_), '42501', "nor passes a new rule: $_")
		  for 'NOTIFY x', "$all; NOTIFY x";
		$boss->query("SELECT fastnotify_unprotect('x', $prefix)");
	}
};

done_testing();
