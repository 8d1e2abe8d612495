# long
# The upgrade from the released 1.0, in the order of docs/upgrading.md: the standby's
# library, the primary's, and then ALTER EXTENSION UPDATE.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Manual;
use Fastnotify::Released;
use Fastnotify::Standby;
use Fastnotify::Test;

my $sources = release_sources('1.0');
my ($copy, $old_programs) = stage_release($sources);
my ($version) = slurp_file('fastnotify.control') =~ /^default_version = '(.*)'/m;
my $directory = temporary_directory();
my $INSTALLED = "SELECT extversion FROM pg_extension WHERE extname = 'fastnotify'";
my $IS_NEW_LIBRARY = "SELECT count(*) FROM pg_settings WHERE name = 'fastnotify.couriers'";

# Runs the code with the programs of the primary's installation.
sub on_primary_host ($code)
{
	local $ENV{PATH} = "$old_programs:$ENV{PATH}";
	return $code->();
}

# All that the catalog says about the extension's objects in the database "postgres" or another.
sub description ($node, $database)
{
	return connect_to($node, database => $database)
	  ->rows(slurp_file('t/lib/describe_extension.sql'));
}

sub dump_shop ($node, $name)
{
	must('pg_dump', '-d', $node->connstr('shop'), '-f', "$directory/$name");
	return;
}

is(
	slurp_file('fastnotify--1.0.sql'),
	slurp_file("$sources/fastnotify--1.0.sql"),
	'the script of 1.0 is as released');

my $primary = on_primary_host(sub { new_primary('primary', 'news, cache_*') });
create_old_application($primary);

subtest 'version 1.0' => sub {
	is(connect_to($primary)->query($_->[0]), $_->[1], $_->[0])
	  for [ $INSTALLED, '1.0' ], [ $IS_NEW_LIBRARY, 0 ];
	old_application_works($primary);
	dump_shop($primary, 'before');
};

my $standby = standby_of($primary, 'standby');
my $reader = connect_to($standby);
$reader->query('LISTEN news');
my $prefix = connect_to($standby);
$prefix->query("SELECT fastnotify_listen_prefix('cache_')");
my $after = $prefix->query("SELECT fastnotify_subscribe('mirror', '{news}')");

# The same connections must hear everything, through all the steps.
sub standby_hears ($step)
{
	my $sender = connect_to($primary);
	$sender->query("BEGIN; NOTIFY news, '$step'; SAVEPOINT s; NOTIFY news, 'undone'");
	$sender->query("ROLLBACK TO s; SELECT pg_notify('cache_a', '$step'); COMMIT");
	$sender->query("SELECT fastnotify_notify('news', repeat('x', 1000000))");

	my @heard = ($reader->wait_notifications(2), $reader->drain);
	is(
		join(' ', map { $_->{payload} =~ s/x{9,}/length $&/er } @heard),
		"$step 1000000",
		'LISTEN on the standby');
	is(texts($prefix->wait_notifications, $prefix->drain), "cache_a:$step", 'a prefix there');

	my $rows =
	  $prefix->rows("SELECT id, left(payload, 9) FROM fastnotify_fetch('mirror', '$after')");
	is_deeply([ map { $_->[1] } @$rows ], [ $step, 'x' x 9 ], 'a subscription there');
	$after = $rows->[-1][0];
	return;
}

subtest 'a standby with the new library, and a primary with 1.0' => sub {
	is($reader->query($IS_NEW_LIBRARY), 1, 'the standby has the new library');
	standby_hears('mixed');
};

my $library = must("$old_programs/pg_config", '--pkglibdir') . '/fastnotify.so';
must('cp', $library, $directory);

subtest 'the new library, before the update' => sub {
	install_over($copy);
	on_primary_host(sub { $primary->restart });
	is(connect_to($primary)->query($_->[0]), $_->[1], $_->[0])
	  for [ $INSTALLED, '1.0' ], [ $IS_NEW_LIBRARY, 1 ];
	old_application_works($primary);
	old_manual_holds($primary, $sources);
	standby_hears('restarted');

	connect_to($primary)->query('CREATE DATABASE leaving TEMPLATE shop');
	my $client = connect_to($primary, database => 'leaving');
	$client->query('DROP SCHEMA public CASCADE');
	must(qw(psql -X -v ON_ERROR_STOP=1 -f fastnotify_backout.sql -d), $primary->connstr('leaving'));
	$client->query(
		q{SELECT "Events".fastnotify_listen('a'), "Events".fastnotify_notify('a', 'core')});
	is(texts($client->wait_notifications), 'a:core', 'the new script backs out of the old version');
};

subtest 'going back before the update' => sub {
	must('install', "$directory/fastnotify.so", $library);
	on_primary_host(sub { $primary->restart });
	is(connect_to($primary)->query($IS_NEW_LIBRARY), 0, 'the primary has the old library');
	old_application_works($primary);
	standby_hears('back');

	install_over($copy);
	on_primary_host(sub { $primary->restart });
};

subtest 'the update' => sub {
	my $listener = listener_on($primary, 'a');
	my $sender = connect_to($primary);
	my $position = $sender->query("SELECT fastnotify_subscribe('kept', '{a}')");
	$sender->query(<<~'SQL');
		PREPARE send (text) AS SELECT pg_notify('a', $1), fastnotify_subscribe('kept', '{a}');
		PREPARE watch AS SELECT sent > 0 FROM pg_stat_fastnotify;
		EXECUTE send ('before'); EXECUTE watch
		SQL

	my ($update) = grep { $_->{sql} =~ /ALTER EXTENSION/ } sql_blocks('upgrading.md');
	for my $admin (map { connect_to($primary, database => $_) } qw(postgres shop))
	{
		$admin->query("BEGIN; $update->{sql}; ROLLBACK");
		$admin->query($update->{sql});
		is($admin->query($INSTALLED), $version, "the extension has version $version");
	}

	$sender->query("EXECUTE send ('after')");
	is($sender->query('EXECUTE watch'), 't', 'prepared statements go on');
	is(
		texts($listener->wait_notifications(2), $listener->drain),
		'a:before a:after',
		'so does a listener');
	is($sender->query("SELECT payload FROM fastnotify_fetch('kept', '$position')"),
		"before\nafter", 'and a subscription');
};

subtest 'after the update' => sub {
	old_application_works($primary);
	old_manual_holds($primary, $sources);
	standby_hears('updated');

	my $guest = connect_to($primary, database => 'shop', user => 'guest');
	is($guest->sqlstate(qq{SELECT "Events".fastnotify_$_}), '42501', "the old revocation covers $_")
	  for "subscribe('s', prefixes => '{p}')", "subscribe('s', '{a}', durable => true)",
	  "add_channel('s', 'a')";
	dump_shop($primary, 'after');
};

my $fresh = new_node('fresh');
my $expected = description($fresh, 'postgres');
cmp_ok(scalar @$expected, '>', 100, 'a fresh extension has its objects');
is_deeply(description($primary, 'postgres'), $expected, 'the updated extension equals it');

my $admin = connect_to($fresh);
$admin->query('CREATE ROLE app LOGIN; CREATE ROLE deputy LOGIN; CREATE ROLE guest LOGIN');
for my $dump (qw(before after))
{
	subtest "a dump from $dump the upgrade, restored" => sub {
		$admin->query($_) for 'DROP DATABASE IF EXISTS shop WITH (FORCE)', 'CREATE DATABASE shop';
		must(qw(psql -Xq -v ON_ERROR_STOP=1 -d), $fresh->connstr('shop'), '-f', "$directory/$dump");
		old_application_works($fresh);
	};
}

$_->stop for $fresh, $standby, $primary;
done_testing();
