# long
# Rules and tables that have gone missing close the channels, and say so.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Install;
use Fastnotify::Scripts;
use Fastnotify::Subscriptions;
use Fastnotify::Tables;
use Fastnotify::Test;

my $node = new_node('main', extension => 0);
connect_to($node)->query('CREATE ROLE app LOGIN; CREATE ROLE boss LOGIN');
my $directory = temporary_directory();
my $OPEN_ALL = "SELECT fastnotify_unprotect('', prefix => true)";

sub name_of ($client) { return $client->query('SELECT current_database()'); }

sub with_some (@route)
{
	my $admin = new_database($node, 'OWNER boss');
	$admin->query(install_by(@route));
	store_some($admin);
	return $admin;
}

sub dump_of ($client, @options)
{
	state $count = 0;
	my $file = "$directory/" . ++$count;
	must('pg_dump', '-d', $node->connstr(name_of($client)), '-f', $file, @options);
	return $file;
}

sub restore ($file, $target = new_database($node, 'OWNER boss'), @options)
{
	must(qw(psql -Xq -v ON_ERROR_STOP=1 -f),
		$file, @options, '-d', $node->connstr(name_of($target)));
	return $target;
}

sub outcomes ($client)
{
	my $app = same_database($node, $client, 'app');
	return join ' ', map { $app->sqlstate($_) } 'NOTIFY secret', 'LISTEN secret', 'NOTIFY open';
}

my ($CLOSED, $OPEN) = ('55000 55000 55000', '00000 00000 00000');
my $source = with_some(newest_version());
my $schema_only = dump_of($source, '--schema-only', '--no-comments');

subtest 'a restore without data' => sub {
	my $copy = restore($schema_only);
	is(outcomes($copy), $CLOSED, 'closes all channels');
	like(same_database($node, $copy, 'app')->error('NOTIFY a')->{hint},
		qr/\Q$OPEN_ALL/, 'with a hint');
	$copy->query(
		'DELETE FROM fastnotify_data.fastnotify_rule; TRUNCATE fastnotify_data.fastnotify_rule');
	is(outcomes($copy), $CLOSED, 'a cleaner does not open them');
	is(outcomes(restore(dump_of($copy))), $CLOSED, 'nor does a dump of the copy');
	is($copy->sqlstate('REVOKE ALL ON TYPE fastnotify_grantee FROM app, pg_database_owner'),
		'42501', 'nor a REVOKE');
	like(
		(attempt(qw(psql -X -f fastnotify_backout.sql -d), $node->connstr(name_of($copy))))[1],
		qr/would open the protected/,
		'nor backing out');
	still_holds($node, restore(dump_of($source, '--data-only'), $copy));

	$copy = restore($schema_only);
	my $boss = same_database($node, $copy, 'boss');
	like($boss->run("SELECT fastnotify_protect('other')")->{notices}[0]{hint},
		qr/\Q$OPEN_ALL/, 'a new rule warns');
	is(outcomes($copy), '42501 42501 42501', 'and opens nothing');
	$boss->query("SELECT fastnotify_protect('secret'); $OPEN_ALL");
	is(outcomes($copy), '42501 42501 00000', 'until the owner says that the rules are whole');

	$copy = restore($schema_only);
	same_database($node, $copy, 'boss')->query($OPEN_ALL);
	is(outcomes($copy), $OPEN, 'the owner can go on without rules');
	is(outcomes(restore(dump_of($source, '--schema-only', '--no-privileges'))),
		$OPEN, 'as a dump without privileges does');
};

subtest 'by an owner who is no superuser' => sub {
	my ($empty, $whole) = map { new_database($node, 'OWNER boss') } 1, 2;
	$_->query('CREATE EXTENSION fastnotify') for $empty, $whole;
	my $listener = same_database($node, $empty, 'app');
	$listener->query('LISTEN secret');
	is(outcomes(restore($schema_only, $empty, qw(-U boss))), $CLOSED, 'likewise');
	is($listener->finish->{error}{sqlstate}, '42501', 'and a listener is ended');

	my $granting = with_some(newest_version());
	my $GRANT = 'GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO';
	$granting->query("$GRANT app");
	$whole->query("$GRANT boss WITH GRANT OPTION");
	still_holds($node, restore(dump_of($granting, '--no-comments'), $whole, qw(-U boss)));
	is(
		same_database($node, $whole, 'app')
		  ->sqlstate("SELECT fastnotify_subscribe_durable('own', '{a}')"),
		'00000',
		'with the grants that the owner may pass on');
};

subtest 'the last rule' => sub {
	my $one = with_some(newest_version());
	my $two = same_database($node, $one, 'boss');
	$one->query("SELECT fastnotify_protect('second')");
	$one->query("BEGIN; SELECT fastnotify_unprotect('secret')");
	$two->query("BEGIN; SELECT fastnotify_unprotect('second')");
	$_->query('COMMIT') for $one, $two;
	is(outcomes(restore(dump_of($one, '--schema-only'))), $OPEN, 'can go in two transactions');

	$one->query("SELECT fastnotify_protect('second')");
	$one->query("BEGIN; SELECT fastnotify_protect('secret')");
	is($two->sqlstate("BEGIN; SELECT fastnotify_unprotect('second'); NOTIFY open; COMMIT"),
		'00000', 'opens the channels at once');
	$one->query('COMMIT');
	is(outcomes(restore(dump_of($one, '--schema-only'))), $CLOSED, 'or go beside a new one');
};

my $old = with_some('1.1');
$old->query('GRANT ALL ON ALL TABLES IN SCHEMA public TO app');
$old->query('SET client_min_messages = error; CREATE PUBLICATION p FOR TABLE fastnotify_rule');
my $old_dump = dump_of($old);

subtest 'from version 1.1' => sub {
	like(slurp_file($old_dump), qr/^COPY public\.fastnotify_rule/m, 'a dump has the old names');
	my $copy = restore($old_dump);
	still_holds($node, $copy);
	is(
		$copy->query(
			"SELECT has_table_privilege('app', 'fastnotify_data.fastnotify_rule', 'TRIGGER')"),
		'f',
		'its grants on the tables are left out');

	$copy = new_database($node, 'OWNER boss');
	$copy->query(install_by('1.1'));
	restore(dump_of($old, '--inserts'), $copy)->query('ALTER EXTENSION fastnotify UPDATE');
	still_holds($node, $copy);

	$old->query('ALTER EXTENSION fastnotify UPDATE');
	is(outcomes(restore(dump_of($old, '--schema-only'))), $CLOSED, 'the update keeps the mark');
};

subtest 'backing out' => sub {
	my $client = with_some(newest_version());
	my @script = (qw(psql -X -v ON_ERROR_STOP=1 -d), $node->connstr(name_of($client)));
	$client->query("SELECT fastnotify_unsubscribe('s')");
	like((attempt(@script, qw(-f fastnotify_backout.sql)))[1], qr/would open the protected/,
		'asks');
	must(@script, '-c', 'SET fastnotify_backout.discard_rules = on', qw(-f fastnotify_backout.sql));
	is(outcomes($client), $OPEN, 'before it drops the rules');
	is($client->query("SELECT to_regnamespace('fastnotify_data')"), '', 'and leaves no schema');
};

# Each is damage that only a server without the library allows, and its repair.
my $DATA = 'fastnotify_data.fastnotify';
my @damages = (
	[ "TRUNCATE ${DATA}_rule", "SELECT fastnotify_protect('secret'); $OPEN_ALL" ],
	[ "DROP INDEX ${DATA}_rule_index", "CREATE INDEX ON ${DATA}_rule (channel)" ],
	[
		"DROP INDEX ${DATA}_durable_log_0_key",
		"CREATE INDEX ON ${DATA}_durable_log_0 (kind, subscription, upto)"
	],
	[
		"ALTER TABLE ${DATA}_durable_channels RENAME TO fastnotify",
		"ALTER TABLE $DATA RENAME TO fastnotify_durable_channels"
	],
	map { [ "ALTER TABLE ${DATA}_$_ ADD extra text", "ALTER TABLE ${DATA}_$_ DROP extra" ] }
	  qw(rule durable_subscriptions durable_channels durable_log_1));
my @names = map { name_of(with_some(newest_version())) } @damages, 'to drop';
my $blanket = name_of(with_some('1.1'));
my $unloaded = name_of(new_database($node, 'OWNER boss'));

sub restart_with ($libraries)
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	return $node->restart;
}

restart_with('');
connect_to($node, database => $names[$_])->query($damages[$_][0]) for keys @damages;
connect_to($node, database => $names[-1])->query($damages[3][0]);
is(connect_to($node, database => $names[1])->sqlstate("DELETE FROM ${DATA}_$_"),
	'42501', "without the library, a trigger guards $_")
  for qw(rule durable_log_0);
is(connect_to($node, database => $names[2])->sqlstate("UPDATE ${DATA}_rule SET channel = 'z'"),
	'42501', 'also against UPDATE');
connect_to($node, database => $blanket)
  ->query(
	'ALTER TABLE fastnotify_rule ENABLE ROW LEVEL SECURITY; ALTER TABLE fastnotify_durable_log_0 REPLICA IDENTITY FULL'
  );
restore($old_dump, connect_to($node, database => $unloaded));
restart_with('fastnotify');

is(
	outcomes(connect_to($node, database => $unloaded)),
	'42501 42501 00000',
	'an old dump is restored there too');

is(
	connect_to($node, database => $blanket)->sqlstate(
		'GRANT SELECT ON ALL TABLES IN SCHEMA public TO app; ALTER EXTENSION fastnotify UPDATE'),
	'00000',
	'the update undoes what was set for all tables of a schema');

for my $i (keys @damages)
{
	my ($damage, $repair) = @{ $damages[$i] };
	subtest $damage => sub {
		my $admin = connect_to($node, database => $names[$i]);
		is(same_database($node, $admin, 'app')->sqlstate('NOTIFY a'), '55000', 'refuses a sender');
		is($admin->sqlstate('CREATE TABLE unrelated ()'), '00000', 'but not other DDL');
		$admin->query($repair);
		is($admin->sqlstate(take_sql('s')), 'FN001', 'the repair leaves a gap');
		subscribe($admin, 's', 'a');
		still_holds($node, $admin);
	};
}
is(connect_to($node, database => $names[-1])->sqlstate('DROP EXTENSION fastnotify; NOTIFY a'),
	'00000', 'a damaged extension can be dropped');

done_testing();
