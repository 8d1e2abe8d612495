# pg_notify() outside a plan is delivered, or else reported; and the view of what bypasses.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);
my $rows = $node->basedir . '/rows';
$admin->query(<<~"SQL" . <<~'SQL');
	COPY (SELECT 1) TO '$rows';
	SQL
	CREATE PROCEDURE p(a text, b text DEFAULT '') LANGUAGE plpgsql AS $$ BEGIN END $$;
	CREATE PROCEDURE defaulted(a text DEFAULT pg_notify('ch', 'x')::text) LANGUAGE sql AS 'SELECT';
	CREATE PROCEDURE committing(a text) LANGUAGE plpgsql AS $$ BEGIN COMMIT; END $$;
	CREATE OPERATOR ==> (leftarg = text, rightarg = text, function = pg_notify);
	CREATE FUNCTION sent() RETURNS boolean LANGUAGE sql AS $$ SELECT PG_NOTIFY('ch', 'x')::text = '' $$;
	CREATE FUNCTION parsed() RETURNS boolean LANGUAGE sql RETURN pg_notify('ch', 'x')::text = '';
	CREATE FUNCTION nested() RETURNS boolean LANGUAGE sql RETURN parsed();
	CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
	CREATE TABLE one AS SELECT 1 AS n;
	CREATE TABLE plain (n int);
	CREATE TABLE wrapped_check (n int CHECK (sent()));
	CREATE TABLE wrapped_default (n int, b boolean DEFAULT nested());
	CREATE TABLE wrapped_when (n int);
	CREATE TRIGGER t AFTER INSERT ON wrapped_when WHEN (parsed()) EXECUTE FUNCTION nothing();
	CREATE TABLE bare_check (n int CHECK (pg_notify('ch', 'x')::text = ''));
	CREATE TABLE bare_default (n int, t text DEFAULT pg_notify('ch', 'x')::text);
	CREATE TABLE bare_when (n int);
	CREATE TRIGGER t AFTER INSERT ON bare_when
		WHEN (pg_notify('ch', 'x')::text = '') EXECUTE FUNCTION nothing();
	CREATE DOMAIN bare_domain AS int CHECK (pg_notify('ch', 'x')::text = '');
	CREATE DOMAIN wrapped_domain AS int CHECK (sent());
	PREPARE e(text) AS SELECT $1
	SQL

my $CALL = "pg_notify('ch', 'x')::text";
my $WARNING = qr/this call of pg_notify\(\) reaches only clients that ran LISTEN/;
my $plain = core_listener_on($node, 'ch');

sub undeliverable () { return $admin->query('SELECT undeliverable FROM pg_stat_fastnotify'); }

# Runs SQL or code, and says how many warnings it raised and how many were counted.
sub reports ($what)
{
	my $before = undeliverable();
	my $result = ref $what ? $what->() : $admin->run($what);
	die "failed: $result->{error}{message}\n" if $result->{error};
	my $warnings = grep { $_->{message} =~ $WARNING } @{ $result->{notices} // [] };
	return "$warnings warned, " . (undeliverable() - $before) . ' counted';
}

is(reports('INSERT INTO bare_check VALUES (1)'), '0 warned, 0 counted', 'nobody misses a call');
is(texts($plain->drain), 'ch:x', 'if all listen by LISTEN');

for my $case (
	[ "SELECT fastnotify_subscribe('s', '{a}')", "SELECT fastnotify_unsubscribe('s')" ],
	[ "SELECT fastnotify_listen('a', 'group')", 'UNLISTEN *' ],
	[ "SELECT fastnotify_listen_prefix('a')", 'UNLISTEN *' ])
{
	my $other = connect_to($node);
	$other->query($case->[0]);
	is(reports('SELECT 1::bare_domain'), '1 warned, 1 counted', "after $case->[0]");
	$other->query($case->[1]);
	is(reports('SELECT 1::bare_domain'), '0 warned, 0 counted', 'and no longer');
}
$plain->drain;

my $native = listener_on($node, 'ch');

sub heard ()
{
	return join '/', map { texts($_->drain) } $plain, $native;
}

for my $sql (
	"CALL p($CALL)",
	"CALL p(b => $CALL, a => '')",
	"CALL p(('ch' ==> 'x')::text)",
	'CALL p(sent()::text)',
	'CALL defaulted()',
	"DO \$\$ BEGIN FOR i IN 1 .. 3 LOOP CALL p($CALL); END LOOP; END \$\$",
	"DO \$\$ BEGIN CALL committing($CALL); END \$\$",
	"EXECUTE e($CALL)",
	"EXECUTE e(upper(pg_catalog.$CALL))",
	'EXECUTE e(nested()::text)',
	"EXPLAIN ANALYZE EXECUTE e($CALL)",
	"CREATE TABLE made AS EXECUTE e($CALL)",
	"COPY plain FROM '$rows' WHERE $CALL = ''",
	"ALTER TABLE one ALTER n TYPE bigint USING length($CALL)",
	'ALTER TABLE one ADD COLUMN wrapped boolean DEFAULT sent()',
	'SELECT 1::wrapped_domain',
	'INSERT INTO wrapped_check VALUES (1)',
	'INSERT INTO wrapped_when VALUES (1)',
	"COPY wrapped_default (n) FROM '$rows'",)
{
	is(reports($sql) . ': ' . heard(), '0 warned, 0 counted: ch:x/ch:x', $sql =~ s/'\/.*?'/f/r);
}
$admin->query("CREATE FUNCTION other() RETURNS float8 VOLATILE RETURN random()");
like($admin->query('EXPLAIN VERBOSE SELECT other()'), qr/random/, 'other functions are inlined');

for my $form (
	'INSERT INTO bare_check VALUES (1)',
	'INSERT INTO bare_when VALUES (1)',
	'SELECT 1::bare_domain',
	"COPY bare_default (n) FROM '$rows'",
	"ALTER TABLE one ADD COLUMN bare text DEFAULT $CALL",
	sub { call_by_protocol($admin, 'ch', 'x') })
{
	is(
		reports($form) . ': ' . heard(),
		'1 warned, 1 counted: ch:x/',
		ref $form ? 'FunctionCall' : $form =~ s/'\/.*?'/f/r);
}
is(
	reports("INSERT INTO bare_check VALUES (1); SELECT 1::bare_domain; SELECT $CALL") . ': '
	  . heard(),
	'1 warned, 2 counted: ch:x/ch:x',
	'a transaction is warned once, and a later repeat is still folded');

subtest "somebody else's pg_notify() is left alone" => sub {
	$admin->query(<<~'SQL');
		CREATE FUNCTION public.pg_notify(int, int) RETURNS text LANGUAGE sql RETURN 'mine'
		SQL
	is($admin->query("EXECUTE e($_(1, 2))"), 'mine', $_) for 'pg_notify', 'public.pg_notify';
	$admin->query('DROP FUNCTION public.pg_notify');
};

subtest 'a transaction that is open during CREATE EXTENSION' => sub {
	$admin->query('CREATE DATABASE late');
	my ($installer, $fresh, $cached, $early, $undone) =
	  map { connect_to($node, database => 'late') } 1 .. 5;
	$installer->query(<<~'SQL');
		CREATE FUNCTION performs(p text) RETURNS void LANGUAGE plpgsql
			AS $$ BEGIN PERFORM pg_notify('ch', p); END $$
		SQL
	$_->query("SET plan_cache_mode = force_generic_plan; PREPARE p AS SELECT pg_notify('ch', '2');"
		  . "EXECUTE p; SELECT performs('')")
	  for $fresh, $cached;
	$_->query('BEGIN') for $fresh, $cached, $early, $undone;
	$early->query("SELECT pg_notify('ch', 'early')");
	$undone->query("SAVEPOINT s; SELECT pg_notify('ch', 'undone'); ROLLBACK TO s");

	$installer->query("CREATE EXTENSION fastnotify; SELECT fastnotify_listen('ch')");
	is(reports(sub { $_->[0]->run("$_->[1]; COMMIT") }), '0 warned, 0 counted', $_->[1])
	  for [ $fresh, "SELECT pg_notify('ch', '1')" ], [ $cached, "EXECUTE p; SELECT performs('3')" ],
	  [ $undone, 'SELECT' ];
	is(
		reports(sub { $early->run("SELECT pg_notify('ch', '4'); COMMIT") }),
		'1 warned, 1 counted',
		'a call from before is reported at the commit');
	is(texts($installer->drain), 'ch:1 ch:2 ch:3 ch:4', 'and all later calls arrive');
};

subtest 'the view shows which databases bypass the fast path' => sub {
	my $view = 'SELECT datname, without_extension, not_accelerated, outside_plan,'
	  . " last_bypass > now() - '1 hour'::interval FROM pg_stat_fastnotify_bypasses ORDER BY 1";
	$admin->query($_) for 'CREATE DATABASE bare', 'SELECT fastnotify_stats_reset()';
	$admin->query("NOTIFY ch; SELECT $CALL; CALL p($CALL)");
	is($admin->query($view), '', 'none, as long as all is accelerated');

	my $bare = connect_to($node, database => 'bare');
	$bare->query($_) for "SELECT $CALL", 'NOTIFY ch', "BEGIN; SELECT $CALL; ROLLBACK";
	unaccelerated($node)->query("SELECT $CALL FROM generate_series(1, 3)");
	$admin->query('SELECT 1::bare_domain');
	is($admin->query($view), "bare|2|0|0|t\npostgres|0|3|1|t", 'each with the reason');

	$admin->query('DROP DATABASE bare WITH (FORCE)');
	is($admin->query($view), 'postgres|0|3|1|t', 'not one that was dropped');
};

done_testing();
