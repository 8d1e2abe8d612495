# Who may watch a table, and with whose rights its events are sent.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE keeper LOGIN; CREATE ROLE writer LOGIN; CREATE ROLE acme LOGIN;
	CREATE TABLE orders (id int PRIMARY KEY, tenant text, state text);
	ALTER TABLE orders OWNER TO keeper, ENABLE ROW LEVEL SECURITY;
	CREATE POLICY writes ON orders TO writer USING (true);
	GRANT ALL ON orders TO writer;
	GRANT CREATE ON SCHEMA public TO keeper;
	SQL
my ($keeper, $writer, $acme) = map { connect_to($node, user => $_) } qw(keeper writer acme);
my $observer = observer_of($node);
my $watch = "SELECT fastnotify_watch('orders', 't.{tenant}', '{state}')";

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

sub is_withheld ($why)
{
	my $result = $writer->run('UPDATE orders SET state = state');
	is_deeply($result->{tags}, ['UPDATE 1'], 'the write goes through');
	like(
		join("\n", map { "$_->{sqlstate} $_->{detail}" } @{ $result->{notices} }),
		qr/\A42501 .*$why.*\z/,
		"with a warning: $why");
	is(hears(), '', 'and without an event');
	return;
}

is($keeper->sqlstate($watch), '42501', 'row-level security rules out open channels');
$admin->query("SELECT fastnotify_protect('t.acme')");
is($keeper->sqlstate($watch), '42501', 'all that the template can give must be protected');
is($keeper->sqlstate("SELECT fastnotify_watch('orders', 't.acme')"),
	'42501', 'the owner needs a grant for a fixed channel at once');

$admin->query(<<~'SQL');
	SELECT fastnotify_grant('notify', 't.', 'keeper', prefix => true);
	SELECT fastnotify_grant('listen', 't.acme', 'acme');
	SQL
is($writer->sqlstate($watch), '42501', 'only the owner may watch');
is($keeper->sqlstate($watch), '00000', 'and does');
is($writer->sqlstate("SELECT fastnotify_unwatch('orders')"), '42501', 'or unwatch');
is($writer->sqlstate(<<~'SQL'), '42501', 'the TRIGGER privilege is not enough');
	CREATE TRIGGER mine AFTER INSERT ON orders FOR EACH ROW
	EXECUTE FUNCTION fastnotify_watch_trigger('1', 't.acme', 'state')
	SQL

$acme->query('LISTEN "t.acme"');
is($writer->sqlstate("NOTIFY \"t.acme\", 'forged'"), '42501', 'a writer cannot notify');
hears("INSERT INTO orders VALUES (1, 'acme', 'new')",
	"UPDATE orders SET tenant = 'b', state = 'x'");
is(
	brief($acme->drain),
	't.acme INSERT id=1 state=new; t.acme DELETE id=1',
	'but its writes are announced, and a tenant learns nothing of a row that has left');

$admin->query("SELECT fastnotify_revoke('notify', 't.', 'keeper', prefix => true)");
is_withheld('owner may not notify');
is(brief(events_of($observer, $admin, 'UPDATE orders SET state = state')),
	'', 'the rights of a superuser who writes do not count');

$admin->query("SELECT fastnotify_unprotect('t.', prefix => true)");
is_withheld('not protected');
$admin->query('ALTER TABLE orders DISABLE ROW LEVEL SECURITY');
is(
	hears('DELETE FROM orders'),
	't.b TRUNCATE reload; t.b DELETE id=1',
	'without row-level security, open is fine');

$keeper->query(<<~'SQL');
	CREATE TYPE span AS RANGE (subtype = int);
	CREATE FUNCTION who(span) RETURNS json RETURN to_json(current_user);
	CREATE CAST (span AS json) WITH FUNCTION who;
	ALTER TABLE orders ADD COLUMN s span DEFAULT 'empty';
	SELECT fastnotify_watch('orders', 't', '{s}');
	SQL
is(
	brief(events_of($observer, $admin, 'INSERT INTO orders VALUES (1)')),
	't INSERT id=1 s=keeper',
	"the owner's cast to json runs as the owner");

subtest "another role's cast to json" => sub {
	$admin->query('GRANT CREATE ON SCHEMA public TO acme, writer');
	$acme->query("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE seen (m text); LISTEN leak");
	events_of(
		$observer, $keeper,
		"ALTER TABLE orders ADD m mood DEFAULT 'calm'",
		"SELECT fastnotify_watch('orders', 't', '{m}')");

	my $update = 'UPDATE orders SET id = 1';
	my $define = sub ($body) {
		"CREATE OR REPLACE FUNCTION show(mood) RETURNS json LANGUAGE sql AS \$\$ $body \$\$";
	};
	my $gives = sub ($body) {
		events_of($observer, $acme, $define->($body));
		return brief(events_of($observer, $admin, $update));
	};
	$acme->query(
		$define->('SELECT to_json(1)') . '; CREATE CAST (mood AS json) WITH FUNCTION show');
	is(hears(), 't TRUNCATE reload', 'changes what clients should hold');
	$acme->query($define->('SELECT to_json(2)'));
	is(hears(), 't TRUNCATE reload', 'also when its function is replaced');
	is($gives->('SELECT to_json(current_user)'), 't UPDATE id=1 m=acme', 'runs as that role');
	is($gives->($_), 't UPDATE id=1 oversized', "cannot $_")
	  for 'SELECT to_json(count(*)) FROM public.orders',
	  'INSERT INTO public.seen VALUES ($1) RETURNING to_json(m)';
	$gives->(q{SELECT pg_notify('leak', $1::text); SELECT to_json(1)});
	is(texts($acme->drain), '', 'nor send the value');

	$admin->query('ALTER FUNCTION show OWNER TO writer');
	is(hears($update), 't UPDATE id=1 oversized', 'and does not run if two roles control it');
	$acme->query('DROP CAST (mood AS json)');
	is(hears($update), 't TRUNCATE reload; t UPDATE id=1 m=calm', 'without it, a label is text');
};

subtest 'a cast that the writer adds between two rows' => sub {
	events_of($observer, $keeper, <<~'SQL');
		CREATE TABLE diary (id int PRIMARY KEY, m mood[]);
		GRANT ALL ON diary TO acme;
		SELECT fastnotify_watch('diary', 't', '{m}');
		SQL
	my @events = events_of($observer, $acme, <<~'SQL');
		CREATE FUNCTION name_of(mood) RETURNS json RETURN to_json(current_user);
		CREATE FUNCTION add_cast() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN CREATE CAST (mood AS json) WITH FUNCTION name_of; RETURN NULL; END';
		CREATE TRIGGER add_cast AFTER INSERT ON seen
			FOR EACH ROW WHEN (new.m = '1') EXECUTE FUNCTION add_cast();
		WITH added AS (INSERT INTO diary VALUES (1, '{calm}'), (2, '{calm}') RETURNING id)
		INSERT INTO seen TABLE added;
		SQL
	like($events[-1]{payload}, qr/"m": \["acme"\]/, "does not run as the table's owner");
};

subtest 'a command that the user may not run waits for no lock' => sub {
	$admin->query('BEGIN; LOCK orders');
	is($acme->sqlstate($_), '42501', $_)
	  for 'DROP TABLE orders', 'ALTER TABLE orders ALTER id TYPE bigint', $watch;
	$admin->query('COMMIT');
};

done_testing();
