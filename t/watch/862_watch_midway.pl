# A watch changes while a statement or another command is under way, or between a writer's statements.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my ($writer, $other) = map { connect_to($node) } 1 .. 2;
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

hears(<<~'SQL');
	CREATE TABLE t (id int PRIMARY KEY, tenant text, a int NOT NULL, b int);
	SELECT fastnotify_watch('t', 't.{tenant}', '{a}');
	INSERT INTO t VALUES (1, '7', 1, 2);
	SQL

$other->query("SELECT fastnotify_watch('t', 't.{tenant}', '{b}')");
is(
	hears('UPDATE t SET b = 3'),
	't.7 TRUNCATE reload; t.7 UPDATE id=1 b=3',
	"a writer follows another session's change");
hears("BEGIN; SELECT fastnotify_watch('t', 't.{tenant}', '{a}'); UPDATE t SET b = 4; ROLLBACK");
is(hears('UPDATE t SET b = 5'), 't.7 UPDATE id=1 b=5', 'and a rollback of its own');

hears(<<~'SQL');
	CREATE FUNCTION rename_b() RETURNS int LANGUAGE sql AS 'ALTER TABLE t RENAME b TO c; SELECT 6';
	UPDATE t SET b = rename_b();
	SQL
is(hears('UPDATE t SET c = 7'), 't.7 UPDATE id=1 c=7', 'and a rename in the middle of a write');

# The cast writes while the watch of the outer table is in use.
hears(<<~'SQL');
	CREATE TYPE mood AS ENUM ('glad');
	CREATE TABLE moods (id int PRIMARY KEY, m mood, n mood, z text);
	CREATE TEMP TABLE log (id int PRIMARY KEY);
	CREATE FUNCTION logged(mood) RETURNS json LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO pg_temp.log VALUES (1);
		RETURN '"logged"';
	END $$;
	CREATE CAST (mood AS json) WITH FUNCTION logged;
	SELECT fastnotify_watch('moods', 't', '{m,n,z}'), fastnotify_watch('log', 'log');
	SQL
is(
	hears("INSERT INTO moods VALUES (1, 'glad', 'glad', 'z')"),
	't INSERT id=1 m=logged n=logged z=z',
	'a cast may write to a watched temporary table');

hears(<<~'SQL');
	CREATE FUNCTION retype() RETURNS event_trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF (SELECT pg_typeof(tenant) FROM t) = 'text'::regtype THEN
			ALTER TABLE t ALTER tenant TYPE int USING tenant::int + 1;
		END IF;
	END $$;
	CREATE EVENT TRIGGER retype ON ddl_command_end EXECUTE FUNCTION retype();
	SQL
like(
	hears('ALTER TABLE t ADD d int'),
	qr/^t.7 TRUNCATE reload; t.8 TRUNCATE reload/,
	"an event trigger may retype the template's column");

done_testing();
