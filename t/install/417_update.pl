# long
# The upgrade from each release, in the order of docs/installing.md: the standby's
# library, the primary's, and then ALTER EXTENSION UPDATE.

use v5.36;
use Digest::MD5 qw(md5_hex);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Manual;
use Fastnotify::Released;
use Fastnotify::ReleasedManual;
use Fastnotify::Scripts;
use Fastnotify::Standby;
use Fastnotify::Test;

my %sources_of = map { $_ => release_sources($_) } qw(1.0 1.1);
my $version = newest_version();
my $INSTALLED = "SELECT extversion FROM pg_extension WHERE extname = 'fastnotify'";
my $SEND_LONG_NAME = "SELECT fastnotify_notify(repeat('n', 64))";

# This server has only the version under test.
my $fresh = new_node('fresh');
connect_to($fresh)->query(<<~'SQL');
	CREATE ROLE app LOGIN; CREATE ROLE deputy LOGIN; CREATE ROLE guest LOGIN; CREATE ROLE "Odd role"
	SQL

# The checksum of the library that a server has loaded.  It is an error if the file has since
# been replaced.
sub loaded_library ($node)
{
	return connect_to($node)->query(<<~'SQL');
		SELECT md5(pg_read_binary_file(substring(pg_read_file('/proc/self/maps')
		                                         FROM '(?n)/.*/fastnotify\.so.*')))
		SQL
}

# Returns a connection to a new database with this version and these default privileges.
sub install ($node, $wanted, $defaults)
{
	my $client = new_database($node);
	$client->query("$DEFAULT_PRIVILEGES{$defaults}; " . install_by($wanted));
	return $client;
}

# Listens on a standby in three ways.  Returns code that tests that these same connections hear
# everything, at each step.
sub listen_on_standby ($primary, $standby)
{
	my $reader = connect_to($standby);
	$reader->query('LISTEN orders');
	my $prefix = connect_to($standby);
	$prefix->query("SELECT fastnotify_listen_prefix('cache_')");
	my $after = $prefix->query("SELECT fastnotify_subscribe('mirror', '{orders}')");

	return sub ($step) {
		my $sender = connect_to($primary);
		$sender->query("BEGIN; NOTIFY orders, '$step'; SAVEPOINT s; NOTIFY orders, 'undone'");
		$sender->query("ROLLBACK TO s; SELECT pg_notify('cache_a', '$step'); COMMIT");
		$sender->query("SELECT fastnotify_notify('orders', repeat('x', 1000000))");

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
	};
}

sub backs_out ($primary)
{
	connect_to($primary)->query('CREATE DATABASE leaving TEMPLATE shop');
	my $client = connect_to($primary, database => 'leaving');
	$client->query('DROP SCHEMA public CASCADE');
	must(qw(psql -X -v ON_ERROR_STOP=1 -f fastnotify_backout.sql -d), $primary->connstr('leaving'));
	$client->query(
		q{SELECT "Events".fastnotify_listen('a'), "Events".fastnotify_notify('a', 'core')});
	is(texts($client->wait_notifications), 'a:core', 'the new script backs out of the old version');
	return;
}

sub update_under_use ($primary, @databases)
{
	my $listener = listener_on($primary, 'a');
	my $sender = connect_to($primary);
	my $position = $sender->query("SELECT fastnotify_subscribe('kept', '{a}')");
	$sender->query(<<~'SQL');
		PREPARE send (text) AS SELECT pg_notify('a', $1), fastnotify_subscribe('kept', '{a}');
		PREPARE watch AS SELECT sent > 0 FROM pg_stat_fastnotify;
		EXECUTE send ('before'); EXECUTE watch
		SQL

	is($sender->sqlstate($SEND_LONG_NAME), '22023', 'a connection that is refused a long name');

	my ($update) = grep { $_->{sql} =~ /ALTER EXTENSION/ } sql_blocks('installing.md');
	for my $admin (map { connect_to($primary, database => $_) } @databases)
	{
		$admin->query("BEGIN; $update->{sql}; ROLLBACK");
		$admin->query($update->{sql});
		is($admin->query($INSTALLED), $version, "the extension has version $version");
	}

	is($sender->sqlstate($SEND_LONG_NAME), '00000', 'gets it after the update');
	$sender->query("EXECUTE send ('after')");
	is($sender->query('EXECUTE watch'), 't', 'prepared statements go on');
	is(
		texts($listener->wait_notifications(2), $listener->drain),
		'a:before a:after',
		'so does a listener');
	is($sender->query("SELECT payload FROM fastnotify_fetch('kept', '$position')"),
		"before\nafter", 'and a subscription');
	return;
}

sub upgrade_from ($release)
{
	my $sources = $sources_of{$release};
	my ($copy, $old_programs) = stage_release($sources);
	my $library = must("$old_programs/pg_config", '--pkglibdir') . '/fastnotify.so';
	my $old_library = md5_hex(slurp_file($library));
	my $directory = temporary_directory();
	must('cp', $library, $directory);

	# The primary runs the programs of an installation of its own.
	my $primary = do
	{
		local $ENV{PATH} = "$old_programs:$ENV{PATH}";
		new_primary("primary_$release", 'orders, cache_*');
	};
	my $restart = sub {
		local $ENV{PATH} = "$old_programs:$ENV{PATH}";
		$primary->restart;
	};

	my @applications = create_old_applications($primary, $release);
	my @templates = prepare_old_manual($primary, $sources);
	my @at_work;
	my $dump = sub ($when) {
		must('pg_dump', '-d', $primary->connstr($_), '-f', "$directory/$when-$_") for @applications;
	};

	connect_to($primary)->query('CREATE ROLE "Odd role"');
	my %database_with;
	subtest 'the release' => sub {
		is(connect_to($primary)->query($INSTALLED), $release, 'the extension is the old one');
		is(loaded_library($primary), $old_library, 'so is the library');
		@at_work = old_applications_work($primary, $release);
		$dump->('before');

		for my $defaults (sort keys %DEFAULT_PRIVILEGES)
		{
			my $released = install($primary, $release, $defaults);
			$database_with{$defaults} = $released->query('SELECT current_database()');
			same_objects(description(install($fresh, $release, $defaults)),
				description($released),
				"today's scripts make the same objects, with default privileges: $defaults");
		}
	};

	my $standby = standby_of($primary, "standby_$release");
	my $standby_hears = listen_on_standby($primary, $standby);
	my $manual_holds = sub {
		local $ENV{PATH} = "$old_programs:$ENV{PATH}";
		old_manual_holds($primary, $standby, $sources, $release);
	};

	subtest 'a standby with the new library, and a primary with the old one' => sub {
		is(loaded_library($standby), loaded_library($fresh), 'the standby has the new library');
		$standby_hears->('mixed');
		$manual_holds->();
	};

	subtest 'the new library, before the update' => sub {
		install_over($copy);
		$restart->();
		is(connect_to($primary)->query($INSTALLED), $release, 'the extension is the old one');
		is(loaded_library($primary), loaded_library($fresh), 'the library is the new one');
		@at_work = old_applications_work($primary, $release);
		$manual_holds->();
		$standby_hears->('restarted');
		like(
			connect_to($primary)->error($SEND_LONG_NAME)->{hint},
			qr/ALTER EXTENSION/,
			'long names wait for the update');
		backs_out($primary);
	};

	subtest 'going back before the update' => sub {
		must('install', "$directory/fastnotify.so", $library);
		$restart->();
		is(loaded_library($primary), $old_library, 'the primary has the old library');
		@at_work = old_applications_work($primary, $release);
		$standby_hears->('back');

		install_over($copy);
		$restart->();
	};

	subtest 'the update' => sub {
		update_under_use($primary, 'postgres', @applications, @templates, values %database_with);
	};

	subtest 'after the update' => sub {
		@at_work = old_applications_work($primary, $release);
		$manual_holds->();
		$standby_hears->('updated');

		my $guest = connect_to($primary, database => 'shop', user => 'guest');
		is($guest->sqlstate(qq{SELECT "Events".fastnotify_$_}),
			'42501', "the old revocation covers $_")
		  for "subscribe('s', prefixes => '{p}')", "subscribe('s', '{a}', durable => true)",
		  "add_channel('s', 'a')";
		$dump->('after');

		same_objects(
			description(connect_to($primary, database => $database_with{$_})),
			description(install($fresh, $version, $_)),
			"the extension equals a new one, with default privileges: $_"
		) for sort keys %database_with;
	};

	for my $when (qw(before after))
	{
		subtest "dumps from $when the upgrade, restored" => sub {
			for my $database (@applications)
			{
				connect_to($fresh)->query($_)
				  for "DROP DATABASE IF EXISTS $database WITH (FORCE)", "CREATE DATABASE $database";
				must(
					qw(psql -Xq -v ON_ERROR_STOP=1 -d),
					$fresh->connstr($database),
					'-f', "$directory/$when-$database");
			}
			old_applications_work($fresh, $release);
		};
	}

	$_->stop for $standby, $primary;
	return;
}

# Version 1.1 does not build on PostgreSQL 19, so nobody upgrades from it there.
delete $sources_of{'1.1'} if server_major() >= 19;
subtest "from $_" => \&upgrade_from, $_ for sort keys %sources_of;

$fresh->stop;
done_testing();
