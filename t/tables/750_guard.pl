# Whatever anyone does to the extension's tables is refused, or leaves what they hold as it is.

use v5.36;
use Test::More;

use Fastnotify::Scripts;
use Fastnotify::Subscriptions;
use Fastnotify::Tables;
use Fastnotify::Test;

my $node = new_node('main', extension => 0, conf => "max_prepared_transactions = 1\n");
connect_to($node)->query('CREATE ROLE app LOGIN; CREATE ROLE boss LOGIN');

# Version 1.1 stands for the time between the restart and the update.
for my $version ('1.1', newest_version())
{
	my $admin = new_database($node, 'OWNER boss');
	$admin->query(install_by($version));
	my $schema = $version eq '1.1' ? 'public' : 'fastnotify_data';
	my @tables = map { "$schema.$_" } @TABLES;
	my ($rules, undef, $channels, $log) = @tables;
	my $app = same_database($node, $admin, 'app');
	my $cleaner = join '; ', map {
			"ALTER TABLE $_ DISABLE TRIGGER ALL; DELETE FROM $_; TRUNCATE $_ CASCADE;"
		  . "ALTER TABLE $_ ENABLE TRIGGER ALL; DELETE FROM $_; TRUNCATE $_"
	} @tables;

	subtest "$version: a cleaner, while nothing is stored" => sub {
		is($admin->sqlstate($cleaner), '00000', 'succeeds in a new database');
		$admin->query('BEGIN; TRUNCATE ' . join ', ', @tables);
		is($app->sqlstate("SET LOCAL lock_timeout = '10s'; NOTIFY a"),
			'00000', 'holds up no sender');
		$admin->query('COMMIT');
		store_some($admin);
		$admin->query("SELECT fastnotify_unprotect('secret'), fastnotify_unsubscribe('s')");
		is($admin->sqlstate($cleaner), '00000', 'and once the last of each is gone');
		is($app->sqlstate('NOTIFY secret'), '00000', 'which closes no channel');
	};

	store_some($admin);

	subtest "$version: after GRANT ALL" => sub {
		$admin->query("GRANT ALL ON ALL TABLES IN SCHEMA $schema TO app;"
			  . "GRANT ALL ON SCHEMA $schema TO app");
		for my $table (@tables)
		{
			my @states = map { $app->sqlstate($_) } "TRUNCATE $table", "DELETE FROM $table",
			  "INSERT INTO $table DEFAULT VALUES", "COPY $table FROM STDIN",
			  "TABLE $table FOR UPDATE";
			is("@states", '42501 42501 42501 42501 42501', "$table cannot be changed");
		}
		is(
			$admin->sqlstate(
					"ALTER EXTENSION fastnotify DROP TABLE $rules; TRUNCATE $rules;"
				  . "ALTER EXTENSION fastnotify ADD TABLE $rules"),
			'55000',
			'nor outside the extension');
		$admin->query("ANALYZE $log");
		is($app->query("SELECT count(*) FROM pg_stats WHERE attname = 'messages'"),
			0, 'the statistics have no payload')
		  if $version ne '1.1';
		is($app->sqlstate($_), '42501', "no payload from: $_")
		  for "TABLE $log", "COPY $log TO STDOUT",
		  "CREATE TEMP VIEW v AS TABLE $log; TABLE v";
		is(
			$app->sqlstate(
					"CREATE OR REPLACE TRIGGER guard BEFORE UPDATE ON $log FOR EACH ROW"
				  . ' EXECUTE FUNCTION suppress_redundant_updates_trigger()'),
			'55000',
			'the trigger cannot be replaced');
		still_holds($node, $admin);
	};

	subtest "$version: a superuser's cleaner, beside rules and backlog" => sub {
		for my $table (@tables)
		{
			is($admin->sqlstate("ALTER TABLE $table DISABLE TRIGGER ALL; $_ $table"),
				'42501', "$_ $table")
			  for 'TRUNCATE', 'DELETE FROM', 'SET session_replication_role = replica; DELETE FROM';
		}
		still_holds($node, $admin);
	};

	subtest "$version: DDL that would do harm" => sub {
		$admin->query("CREATE SCHEMA elsewhere; CREATE TABLE parent (channel text COLLATE \"C\")");
		is($admin->sqlstate($_), '55000', $_)
		  for "DROP INDEX $schema.fastnotify_durable_channels_name",
		  "DROP INDEX CONCURRENTLY ${log}_key", "DROP INDEX ${rules}_index",
		  "ALTER TABLE $log RENAME TO other", "ALTER TABLE $rules SET SCHEMA elsewhere",
		  "ALTER TABLE $channels ADD COLUMN extra int", "ALTER TABLE $log DROP COLUMN conditions",
		  "ALTER TABLE $channels ALTER name TYPE text COLLATE \"C\" USING name || 'x'",
		  "ALTER TABLE $rules RENAME channel TO topic", "ALTER TABLE $log SET UNLOGGED",
		  "ALTER TABLE $rules ENABLE ROW LEVEL SECURITY",
		  "ALTER TABLE $rules INHERIT parent; DELETE FROM parent; ALTER TABLE $rules NO INHERIT parent",
		  "ALTER TABLE $rules RENAME TO x; DELETE FROM $schema.x; ALTER TABLE $schema.x RENAME TO fastnotify_rule",
		  "CREATE OR REPLACE TRIGGER guard BEFORE UPDATE ON $log EXECUTE FUNCTION fastnotify_durable_guard()",
		  "CREATE TABLE child () INHERITS ($rules)", "ALTER TABLE $log REPLICA IDENTITY FULL",
		  "CREATE RULE r AS ON INSERT TO $rules DO INSTEAD NOTHING", "DROP TRIGGER guard ON $log",
		  "ALTER TABLE $rules DROP CONSTRAINT written_by_manager",
		  "CREATE INDEX ON $log USING brin (upto)", "ALTER EXTENSION fastnotify DROP TABLE $log",
		  "BEGIN; DROP INDEX ${log}_key; PREPARE TRANSACTION 'p'",
		  $schema eq 'public' ? () : "ALTER SCHEMA $schema RENAME TO other";
		still_holds($node, $admin);
	};

	subtest "$version: commands that keep the rows" => sub {
		is($admin->sqlstate($_), '00000', $_)
		  for "ALTER INDEX ${log}_key RENAME TO renamed", "VACUUM FULL @{[ join ', ', @tables ]}",
		  "CLUSTER $log USING renamed", "REINDEX TABLE CONCURRENTLY $log", "REINDEX SCHEMA $schema",
		  "CREATE INDEX ON $channels (change)", "ALTER TABLE $channels OWNER TO boss",
		  "DROP INDEX ${rules}_index; CREATE INDEX ON $rules (channel)", "ANALYZE $log";
		still_holds($node, $admin);
	};

	next unless $version eq '1.1';

	subtest 'the update takes back earlier grants' => sub {
		$admin->query("GRANT SELECT (messages) ON $log TO app WITH GRANT OPTION");
		$admin->query("ALTER TABLE $channels OWNER TO app; ANALYZE $log");
		$admin->query('ALTER EXTENSION fastnotify UPDATE');
		is($admin->query("SELECT count(*) FROM pg_stats WHERE attname = 'messages'"),
			0, 'and statistics of payloads');
		is($admin->query(<<~'SQL'), 'fastnotify_rule|SELECT', 'also those on columns');
			SELECT relname, privilege
			FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) privilege
			WHERE relnamespace = 'fastnotify_data'::regnamespace AND relkind = 'r'
			    AND CASE WHEN privilege IN ('SELECT', 'INSERT', 'UPDATE')
			             THEN has_any_column_privilege('app', oid, privilege)
			             ELSE has_table_privilege('app', oid, privilege) END
			SQL
		still_holds($node, $admin);
	};
}

subtest 'DROP EXTENSION, under an event trigger that notifies' => sub {
	my $admin = new_database($node);
	$admin->query(<<~'SQL');
		CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql
		    AS $$ BEGIN PERFORM pg_notify('ddl', tg_tag); END $$;
		CREATE EVENT TRIGGER tell ON ddl_command_end EXECUTE FUNCTION tell()
		SQL
	$admin->query(install_by('1.0', newest_version()));
	store_some($admin);
	is($admin->sqlstate('DROP EXTENSION fastnotify'),
		'00000', 'works beside a durable subscription');
};

subtest 'a schema of that name' => sub {
	my $admin = new_database($node, 'OWNER boss');
	my $boss = same_database($node, $admin, 'boss');
	$boss->query('CREATE SCHEMA fastnotify_data CREATE TABLE mine ()');
	is($admin->sqlstate('CREATE EXTENSION fastnotify'), '2BP01', 'that is in use is left alone');
	$boss->query('DROP TABLE fastnotify_data.mine');
	$admin->query('CREATE EXTENSION fastnotify');
	is($boss->sqlstate('CREATE TABLE fastnotify_data.mine ()'), '42501',
		'an empty one is replaced');
	is($boss->sqlstate('CREATE SCHEMA fastnotify_data'), '00000',
		'and a tool may ask for it again');
};

done_testing();
