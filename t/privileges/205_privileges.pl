# Only the built-in functions' own privileges decide who may call them, and
# nothing that is stored mentions fastnotify.

use v5.36;

use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', extension => 0);
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE app LOGIN;
	CREATE FUNCTION performs() RETURNS void LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_notify('ch', 'x'); END $$;
	CREATE FUNCTION definer() RETURNS void LANGUAGE sql SECURITY DEFINER
		AS $$ SELECT pg_notify('ch', 'x') $$;
	ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;
	CREATE SCHEMA closed;
	CREATE EXTENSION fastnotify SCHEMA closed;
	REVOKE ALL ON ALL FUNCTIONS IN SCHEMA closed FROM PUBLIC;
	SET search_path = public, closed
	SQL

my $app = connect_to($node, user => 'app');
$app->query("LISTEN ch; PREPARE p AS SELECT pg_notify('ch', 'x')");
my @calls = (
	"SELECT pg_notify('ch', 'x')",
	"SELECT * FROM pg_notify('ch', 'x')",
	'EXECUTE p',
	'SELECT performs()');

sub sends ($sql, $name)
{
	my $route = sent_counts($admin, sub { $app->query($sql) });
	return is("$route, " . texts($app->drain), '1 fast, 0 core, ch:x', "$name: $sql");
}

sub refusal ($sql)
{
	my $error = $app->error($sql) // return 'allowed';
	return "$error->{sqlstate} $error->{message}";
}

sends($_, "without access to the extension's schema") for @calls;
is($app->query('SELECT pg_listening_channels(), pg_notification_queue_usage()'),
	'ch|0', 'the other built-in functions work too');

$admin->query('REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC');
for my $setting (qw(off on))
{
	$app->query("SET fastnotify.accelerate = $setting");
	is(refusal($_), '42501 permission denied for function pg_notify', "revoked, $setting: $_")
	  for @calls, "SELECT fastnotify_pg_notify('ch', 'x')";
}
is(texts($app->drain), '', 'and nothing was sent');
sends($_, 'revoked') for 'SELECT definer()', "NOTIFY ch, 'x'";

$admin->query('GRANT EXECUTE ON FUNCTION pg_notify TO app');
sends($_, 'granted') for @calls;

for my $function (qw(pg_listening_channels pg_notification_queue_usage))
{
	$admin->query("REVOKE EXECUTE ON FUNCTION $function FROM PUBLIC");
	is(refusal("SELECT $function()"), "42501 permission denied for function $function", $function);
}

subtest 'stored objects do not mention fastnotify' => sub {
	$admin->query(<<~'SQL');
		CREATE TABLE t (d text DEFAULT pg_notify('ch', 'default')::text);
		CREATE VIEW v AS SELECT pg_notify('ch', 'view')::text AS a, pg_listening_channels() AS b,
			pg_notification_queue_usage() AS c;
		CREATE MATERIALIZED VIEW m AS SELECT pg_notify('ch', 'matview')::text;
		CREATE RULE r AS ON DELETE TO t DO ALSO SELECT pg_notify('ch', 'rule');
		CREATE FUNCTION atomic() RETURNS void BEGIN ATOMIC SELECT pg_notify('ch', 'atomic'); END;
		INSERT INTO t DEFAULT VALUES;
		SELECT * FROM v;
		DELETE FROM t;
		SELECT atomic();
		REFRESH MATERIALIZED VIEW m
		SQL
	is(texts($app->drain), 'ch:matview ch:default ch:view ch:rule ch:atomic', 'all have run');

	my ($dump) = run_command([ 'pg_dump', '--schema=public', $node->connstr('postgres') ]);
	is(scalar(() = $dump =~ /\bpg_notify\('ch'::text/g), 5, 'the dump has their calls');
	unlike($dump, qr/fastnotify/, 'and no more');
	is($admin->sqlstate('DROP EXTENSION fastnotify'), '00000', 'none depends on the extension');
};

done_testing();
