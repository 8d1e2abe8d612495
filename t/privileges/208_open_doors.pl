# How the extension was installed makes no difference to who may call what.

use v5.36;

use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Test;

my $node = new_node('main', start => 0);
IPC::Run::run(
	[ qw(postgres --single -D), $node->data_dir, 'postgres' ],
	\"CREATE EXTENSION fastnotify\n",
	'>&', \my $output) or die "single-user mode failed\n";
$node->start;
my $admin = connect_to($node);
$admin->query('CREATE ROLE app LOGIN; CREATE ROLE "Trusted" LOGIN');

subtest 'after an install in single-user mode' => sub {
	cmp_ok($admin->query("SELECT 'fastnotify_pg_notify'::regproc::oid"), '<', 16384,
		'OIDs are low');
	my $app = connect_to($node, user => 'app');
	$admin->query("SELECT fastnotify_protect('closed')");
	is($app->sqlstate("SELECT pg_notify('ch', '')"), '00000', 'pg_notify() works');
	is($app->sqlstate('NOTIFY closed'), '42501', 'rules hold');
	$admin->query('REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC');
	is($app->sqlstate("SELECT pg_notify('ch', '')"), '42501', 'and so does a REVOKE');
};

my @closed = (
	"SELECT fastnotify_listen_prefix('a')",
	'SELECT fastnotify_stats_reset()',
	"SELECT fastnotify_subscribe_durable('s', '{a}')",
	'TRUNCATE fastnotify_data.fastnotify_rule',
	'CREATE TRIGGER t BEFORE INSERT ON fastnotify_data.fastnotify_rule FOR EACH ROW'
	  . ' EXECUTE FUNCTION suppress_redundant_updates_trigger()');

sub generous_database ($name)
{
	$admin->query("CREATE DATABASE $name");
	my $client = connect_to($node, database => $name);
	$client->query("ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO app") for qw(FUNCTIONS TABLES);
	return $client;
}

subtest 'default privileges open nothing' => sub {
	generous_database('fresh')->query('CREATE EXTENSION fastnotify');
	my $app = connect_to($node, database => 'fresh', user => 'app');
	is($app->sqlstate($_), '42501', $_) for @closed;
};

subtest 'an update closes what they opened, and keeps what was granted' => sub {
	generous_database('updated')->query(<<~'SQL');
		CREATE EXTENSION fastnotify VERSION '1.0';
		GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix TO "Trusted"
		SQL
	connect_to($node, database => 'updated')->query('ALTER EXTENSION fastnotify UPDATE');
	my ($app, $trusted) =
	  map { connect_to($node, database => 'updated', user => $_) } qw(app Trusted);
	is($app->sqlstate($_), '42501', $_) for @closed;
	is($trusted->sqlstate($closed[0]), '00000', 'the grant holds');

	my ($dump) = run_command([ 'pg_dump', $node->connstr('updated') ]);
	like($dump, qr/^GRANT ALL ON FUNCTION \S+listen_prefix\(.*\) TO "Trusted"/m, 'and is dumped');
	is(
		connect_to($node, database => 'updated')->sqlstate(
			'REVOKE ALL ON FUNCTION fastnotify_listen_prefix FROM "Trusted"; DROP ROLE "Trusted"'),
		'00000',
		'and leaves nothing behind');
};

subtest 'before the update, a table that only looks like the rules is ignored' => sub {
	$admin->query('CREATE DATABASE old');
	connect_to($node, database => 'old')->query(<<~'SQL');
		CREATE EXTENSION fastnotify VERSION '1.0';
		CREATE TABLE fastnotify_rule AS
		SELECT ''::text AS channel, true AS is_prefix, NULL::text AS privilege, NULL::oid AS grantee
		SQL
	is(connect_to($node, database => 'old', user => 'app')->sqlstate('NOTIFY ch'), '00000', 'open');
};

done_testing();
