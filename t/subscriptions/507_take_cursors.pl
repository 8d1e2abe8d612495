# A cursor over a take fails once the take is rolled back, and only then.

use v5.36;
use Test::More;

use Fastnotify::Client;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node();
my $client = connect_to($node);
$client->query(<<~'SQL');
	CREATE TABLE contended (n bigint);
	CREATE FUNCTION looped() RETURNS SETOF text LANGUAGE plpgsql AS $$
	DECLARE p text;
	BEGIN
		FOR p IN SELECT payload FROM fastnotify_take('s') LOOP RETURN NEXT p; END LOOP;
	END $$;
	CREATE FUNCTION guarded(fails bool) RETURNS SETOF text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN QUERY SELECT payload FROM fastnotify_take('s') WHERE payload = '' OR NOT fails;
		ASSERT NOT fails;
	EXCEPTION WHEN assert_failure THEN
		RETURN QUERY VALUES ('x'), ('y');
	END $$;
	CREATE FUNCTION second_row(fails bool) RETURNS text LANGUAGE plpgsql AS $$
	DECLARE c CURSOR FOR SELECT payload FROM fastnotify_take('s'); p text;
	BEGIN
		OPEN c;
		BEGIN FETCH c INTO p; ASSERT NOT fails; EXCEPTION WHEN assert_failure THEN END;
		FETCH c INTO p;
		RETURN p;
	END $$;
	CREATE PROCEDURE ending_each(commits bool) LANGUAGE plpgsql AS $$
	DECLARE p text;
	BEGIN
		FOR p IN SELECT payload FROM fastnotify_take('s') LOOP
			IF commits THEN COMMIT; ELSE ROLLBACK; END IF;
		END LOOP;
	END $$;
	SQL

my $TAKE = "SELECT payload FROM fastnotify_take('s')";
my $AGAIN = '1#2 2#2 3#2';
my %cursors = (
	'a cursor' => "CURSOR FOR $TAKE",
	'WITH HOLD' => "CURSOR WITH HOLD FOR $TAKE",
	'in the select list' => "CURSOR FOR SELECT (fastnotify_take('s')).payload",
	'beside a table scan' => "CURSOR FOR $TAKE, (SELECT FROM pg_class LIMIT 1) scan",
	'a function with a FOR loop' => 'CURSOR FOR SELECT * FROM looped()',
	'a function with an exception block' => 'CURSOR FOR SELECT * FROM guarded(false)');

# Runs the code with three rows waiting, and tests what is left of them.
sub leaves ($left, $what, $code)
{
	return subtest $what => sub {
		send_range($client, 'a', 1, 3);
		$code->();
		is_deeply($client->run('COMMIT; CLOSE ALL')->{error}, undef, 'the transaction ends');
		is(drain_all($client, 's'), $left, 'what is left');
	};
}

# Sends messages of the extended protocol, and returns the first value or the SQLSTATE.
sub exchange (@messages)
{
	my $result = $client->send_bytes(@messages, Fastnotify::Client::sync_message())->finish;
	return $result->{error} ? $result->{error}{sqlstate} : $result->{rows}[0][0];
}

sub open_portal ($name, $sql)
{
	return Fastnotify::Client::parse_message($sql),
	  Fastnotify::Client::message('B', pack 'Z* Z* n n n', $name, '', 0, 0, 0);
}

sub next_row ($name) { return Fastnotify::Client::message('E', pack 'Z* N', $name, 1); }

# Runs a statement without disturbing the unnamed portal.
sub aside ($sql)
{
	return exchange(open_portal('aside', $sql),
		next_row('aside'), Fastnotify::Client::message('C', "Paside\0"));
}

sub sql_cursors ()
{
	for my $what (sort keys %cursors)
	{
		my $first_read = "BEGIN; DECLARE c $cursors{$what}; SAVEPOINT s; FETCH c";
		leaves $AGAIN, "$what, rolled back", sub {
			is($client->query("$first_read; ROLLBACK TO s"), 1, 'the first row');
			is($client->sqlstate('FETCH c'), '55000', 'is the last');
			is_deeply($client->run('ROLLBACK TO s; COMMIT')->{notices}, [], 'and nothing leaks');
		};
		leaves '', "$what, released", sub {
			$client->query("$first_read; RELEASE s; SAVEPOINT t; FETCH c; ROLLBACK TO t");
			is($client->query('FETCH c'), 3, 'goes on, also after a later read is rolled back');
		};
	}
	leaves $AGAIN, 'released into a savepoint that is rolled back', sub {
		$client->query(
			"BEGIN; DECLARE c CURSOR FOR $TAKE; DECLARE other CURSOR FOR VALUES (7), (8)");
		$client->query('SAVEPOINT s; SAVEPOINT t; FETCH c; FETCH other; RELEASE t; ROLLBACK TO s');
		is($client->query('FETCH other'), 8, 'another cursor goes on');
		is($client->sqlstate('FETCH c'), '55000', 'but this one fails');
	};
	leaves $AGAIN, 'a function that rolls back its own take', sub {
		$client->query('BEGIN; DECLARE c CURSOR FOR SELECT * FROM guarded(true)');
		is($client->query('SAVEPOINT s; FETCH c; ROLLBACK TO s; FETCH c'), "x\ny", 'goes on');
	};
	leaves $AGAIN, 'WITH HOLD, when the commit fails', sub {
		$client->query("BEGIN ISOLATION LEVEL SERIALIZABLE; DECLARE c CURSOR WITH HOLD FOR $TAKE");
		my @both = ($client, connect_to($node));
		$both[1]->query('BEGIN ISOLATION LEVEL SERIALIZABLE');
		$_->query('INSERT INTO contended SELECT count(*) FROM contended') for @both;
		$both[1]->query('COMMIT');
		is($client->sqlstate('COMMIT'), '40001', 'after it has stored the rows');
		is($client->sqlstate('FETCH c'), '55000', 'the cursor fails');
	};
	leaves '', 'WITH HOLD, after the commit', sub {
		$client->query("DECLARE c CURSOR WITH HOLD FOR $TAKE");
		is($client->query('BEGIN; FETCH c; ROLLBACK; FETCH c'), "1\n2", 'goes on');
	};
	return;
}

sub other_cursors ()
{
	leaves $AGAIN, 'PL/pgSQL, rolled back',
	  sub { is($client->sqlstate('SELECT second_row(true)'), '55000', 'fails') };
	leaves '', 'PL/pgSQL, released',
	  sub { is($client->query('SELECT second_row(false)'), 2, 'goes on') };
	leaves $AGAIN, 'a loop that rolls back',
	  sub { is($client->sqlstate('CALL ending_each(false)'), '55000', 'fails') };
	leaves '', 'a loop that commits',
	  sub { is($client->sqlstate('CALL ending_each(true)'), '00000', 'goes on') };

	for my $name ('named', '')
	{
		for my $case ([ 'ROLLBACK TO', '55000', $AGAIN ], [ 'RELEASE', 2, '' ])
		{
			my ($ending, $next, $left) = @$case;
			leaves $left, "the protocol's portal \"$name\", $ending", sub {
				$client->query('BEGIN');
				exchange(open_portal($name, 'SELECT * FROM looped()'));
				aside('SAVEPOINT s');
				is(exchange(next_row($name)), 1, 'the first row');
				aside("$ending s");
				is(exchange(next_row($name)), $next, 'and what follows');
			};
		}
	}
	return;
}

for my $kind (qw(plain durable))
{
	subscribe_as($kind, $client, 's', 'a');
	subtest "$kind: SQL cursors" => \&sql_cursors;
	subtest "$kind: other cursors" => \&other_cursors;
	$client->query("SELECT fastnotify_unsubscribe('s')");
}

done_testing();
