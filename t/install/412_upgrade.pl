# long
# pg_upgrade from 15 to the server under test.

use v5.36;
use Test::More;

use Fastnotify::Application;
use Fastnotify::Install;
use Fastnotify::Test;

plan skip_all => 'the upgrade starts from this version' if server_major() == 15;

my (undef, $old_programs) = copy_debian_server();
must('make', '-C', clone_checkout(), @QUICK_BUILD, "PG_CONFIG=$old_programs/pg_config", 'install');

# The default for checksums depends on the version, and both sides must agree.
my @options = (extension => 0, initdb => ['--data-checksums']);

my ($old, $position);
{
	local $ENV{PATH} = "$old_programs:$ENV{PATH}";
	$old = new_node('old', @options);
	create_application($old);

	my $admin = connect_to($old);
	like($admin->query('SHOW server_version'), qr/^15\./, 'the old server is 15');
	$position = $admin->query("SELECT events.fastnotify_subscribe('s', '{a}')");
	$admin->query("SELECT events.fastnotify_notify('a', repeat('x', 1000000))");

	$admin->query('CREATE DATABASE backed_out');
	connect_to($old, database => 'backed_out')->query('CREATE EXTENSION fastnotify');
	must(qw(psql -X -v ON_ERROR_STOP=1 -f fastnotify_backout.sql -d), $old->connstr('backed_out'));
	forget_column_versions($old);
	$old->stop;
}

for my $preload ('fastnotify', '')
{
	subtest "upgraded with shared_preload_libraries = '$preload'" => sub {
		my $new = new_node("new_$preload", @options, preload => $preload, start => 0);
		must(
			'env', '-C', $new->basedir, 'pg_upgrade', '--no-sync',
			'--old-bindir' => $old_programs,
			'--old-datadir' => $old->data_dir,
			'--old-port' => $old->port,
			'--new-datadir' => $new->data_dir,
			'--new-port' => $new->port,
			'--socketdir' => $new->host);

		$new->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
		$new->start;
		check_application($new, $preload);
		is(connect_to($new)->sqlstate("SELECT events.fastnotify_fetch('s', '$position')"),
			'FN001', "a subscription's reader learns of the gap");
		unlike(
			must('pg_dump', '-d', $new->connstr('postgres')),
			qr/fastnotify_pg_|fastnotify_stat/,
			'a later dump names no stand-in and no view');

		my $client = connect_to($new, database => 'backed_out');
		$client->query("SELECT fastnotify_listen('a'), fastnotify_notify('a', 'x')");
		is(texts($client->wait_notifications), 'a:x', 'a database that has backed out works too');
		$new->stop;
	};
}

done_testing();
