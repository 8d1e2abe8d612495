# long
# The extension's tables are in the way of no schema tool, grant, publication or pg_repack.

use v5.36;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Scripts;
use Fastnotify::Subscriptions;
use Fastnotify::Tables;
use Fastnotify::Test;

my $node = new_node('main', extension => 0, conf => "wal_level = logical\n");
connect_to($node)->query('CREATE ROLE app LOGIN; CREATE ROLE boss LOGIN CREATEDB');
local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);

sub name_of ($client) { return $client->query('SELECT current_database()'); }

sub application (@route)
{
	my $admin = new_database($node);
	$admin->query(install_by(@route));
	$admin->query('GRANT CREATE ON SCHEMA public TO app; SET ROLE app;'
		  . 'CREATE TABLE orders (id bigint PRIMARY KEY); RESET ROLE');
	store_some($admin);
	return $admin;
}

sub alembic ($client)
{
	local $ENV{PGDATABASE} = name_of($client);
	return must("$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python", '-c', <<~'PYTHON');
		import sqlalchemy as sa
		from alembic.autogenerate import compare_metadata
		from alembic.migration import MigrationContext

		model = sa.MetaData()
		sa.Table("orders", model, sa.Column("id", sa.BigInteger, primary_key=True))
		with sa.create_engine("postgresql+psycopg://").connect() as connection:
		    print(*(d[0] for d in compare_metadata(MigrationContext.configure(connection), model)))
		PYTHON
}

sub rails ($client, $code)
{
	local $ENV{PGDATABASE} = name_of($client);
	return must(qw(ruby -W0 -r active_record -e),
		"ActiveRecord::Base.establish_connection(adapter: 'postgresql'); $code");
}

my $admin = application('1.1');
like(alembic($admin), qr/remove_table/, 'Alembic would drop the tables of version 1.1');
$admin->query('ALTER EXTENSION fastnotify UPDATE');
is(alembic($admin), '', 'and finds nothing to do after the update');

$admin = application(newest_version());
is(alembic($admin), '', 'nor in a new install');

subtest "Rails's schema.rb" => sub {
	my $schema = rails($admin, 'ActiveRecord::SchemaDumper.dump');
	is(join(' ', $schema =~ /create_table "(\w+)"/g), 'orders', "has the application's tables");

	# From 7.1 on, Rails begins it with the schemas.
	$schema =~ s/^(?=  enable_extension "fastnotify")/  create_schema "fastnotify_data"\n/m
	  or die "no extension in: $schema\n";
	my $fresh = new_database($node);
	rails($fresh, $schema);
	store_some($fresh);
	still_holds($node, $fresh);

	# The manual's way for a role that is no superuser.
	my $template = new_database($node);
	my $name = name_of($template);
	$template->query("CREATE EXTENSION fastnotify; ALTER DATABASE $name IS_TEMPLATE true");
	$template->disconnect;
	wait_for_exit($template);
	my $boss = connect_to($node, user => 'boss');
	$boss->query("CREATE DATABASE from_template TEMPLATE $name");
	$boss = connect_to($node, user => 'boss', database => 'from_template');
	local $ENV{PGUSER} = 'boss';
	rails($boss, $schema);
	is(
		$boss->sqlstate(
			join '; ',
			map { "DELETE FROM fastnotify_data.$_; TRUNCATE fastnotify_data.$_" } @TABLES),
		'00000',
		'is loaded into a copy of a template, which its owner can clean');
};

is(
	same_database($node, $admin, 'app')
	  ->sqlstate('GRANT SELECT ON ALL TABLES IN SCHEMA public TO boss'),
	'00000',
	'a role that does not own the database can grant all tables of public');

subtest 'a subscriber without the extension' => sub {
	my $subscriber = new_database($node);
	$subscriber->query('CREATE TABLE orders (id bigint PRIMARY KEY)');
	$admin->query(
		'INSERT INTO orders VALUES (1); CREATE PUBLICATION p FOR TABLES IN SCHEMA public');
	$admin->query("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
	$subscriber->query('CREATE SUBSCRIPTION s CONNECTION $$'
		  . $node->connstr(name_of($admin))
		  . '$$ PUBLICATION p WITH (create_slot = false)');
	$admin->query("SELECT fastnotify_protect('more'); INSERT INTO orders VALUES (2)");
	ok(wait_for_query($subscriber, 'SELECT count(*) FROM orders', 2), 'follows public');
	$subscriber->query('DROP SUBSCRIPTION s');
};

subtest 'a publisher and its subscriber, updated together' => sub {
	my ($publisher, $subscriber) = (application('1.1'), new_database($node));
	$subscriber->query(install_by('1.1') . '; CREATE TABLE orders (id bigint PRIMARY KEY)');
	$publisher->query('CREATE PUBLICATION p FOR ALL TABLES');
	$publisher->query("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
	$subscriber->query('CREATE SUBSCRIPTION s CONNECTION $$'
		  . $node->connstr(name_of($publisher))
		  . '$$ PUBLICATION p WITH (create_slot = false)');
	wait_until(
		'all tables are ready',
		sub {
			# The last step of a table's synchronization needs traffic.
			$publisher->query('INSERT INTO orders VALUES (0); DELETE FROM orders');
			$subscriber->query("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel") eq 't';
		});
	$subscriber->query('ALTER SUBSCRIPTION s DISABLE');
	$_->query('ALTER EXTENSION fastnotify UPDATE') for $publisher, $subscriber;
	$subscriber->query("ALTER SUBSCRIPTION s $_") for 'ENABLE', 'REFRESH PUBLICATION';

	my $app = same_database($node, $subscriber, 'app');
	is($app->sqlstate('NOTIFY secret'), '42501', 'have the rules');
	$subscriber->query('ALTER TABLE fastnotify_data.fastnotify_rule DISABLE TRIGGER ALL');
	$publisher->query("SELECT fastnotify_unprotect('secret')");
	ok(wait_until('the channel opens', sub { $app->sqlstate('NOTIFY secret') eq '00000' }),
		'and follow the last one going, with no trigger');

	store_some($subscriber);
	$publisher->query("SELECT fastnotify_unsubscribe('s')");
	$publisher->query('TRUNCATE orders, ' . join ', ', map { "fastnotify_data.$_" } @TABLES);
	$publisher->query('INSERT INTO orders VALUES (1)');
	ok(
		wait_for_query($subscriber, 'TABLE orders', 1),
		"the publisher's cleaner spares the subscriber");
	still_holds($node, $subscriber);
	$subscriber->query('DROP SUBSCRIPTION s');
};

SKIP:
{
	skip 'Debian has pg_repack for its own server only', 1 unless server_major() == 15;
	subtest 'pg_repack' => sub {
		my $old = application('1.1');
		$_->query('CREATE EXTENSION pg_repack') for $old, $admin;
		my $output = must(qw(pg_repack -d), name_of($admin));
		is(join(' ', $output =~ /repacking table "(.*)"/g), 'public.orders', 'skips the tables');
		still_holds($node, $admin);

		(undef, $output) = attempt(qw(pg_repack -d), name_of($old));
		like($output, qr/must stay as extension/, 'and before the update it is refused');
		still_holds($node, $old);
	};
}

SKIP:
{
	skip 'REPACK is new in PostgreSQL 19', scalar @TABLES unless server_major() >= 19;
	isnt($admin->sqlstate("REPACK (CONCURRENTLY) fastnotify_data.$_"),
		'00000', "no REPACK beside writes to $_")
	  for @TABLES;
}

done_testing();
