# fastnotify_backout.sql, and the functions that it leaves.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my $script = slurp_file('fastnotify_backout.sql');
my $node = new_node('main', extension => 0, conf => qq{search_path = '"Odd name"'});
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE app LOGIN;
	CREATE ROLE guest LOGIN;
	CREATE SCHEMA "Odd name";
	GRANT USAGE ON SCHEMA "Odd name" TO PUBLIC;
	CREATE EXTENSION fastnotify;
	REVOKE EXECUTE ON FUNCTION fastnotify_notify FROM PUBLIC;
	GRANT EXECUTE ON FUNCTION fastnotify_notify TO app;
	CREATE FUNCTION dependent() RETURNS void BEGIN ATOMIC SELECT fastnotify_notify('a', 'dependent'); END;
	SQL

# What an application sees of the basic functions.
sub transcript (%connection)
{
	my $client = connect_to($node, user => 'app', %connection);
	my $channels = 'SELECT c FROM fastnotify_listening_channels() c ORDER BY 1';
	my @lines;
	for my $sql (
		q{SELECT fastnotify_listen('a'), fastnotify_listen(channel => 'B"; --')},
		"SELECT fastnotify_listen(repeat('n', 63))",
		"BEGIN; SELECT fastnotify_listen('undone'); ROLLBACK",
		$channels,
		q{SELECT fastnotify_notify('a'), fastnotify_notify('a', NULL), fastnotify_notify('B"; --', 'x')},
		"SELECT fastnotify_notify('A', 'unheard'), fastnotify_notify('a', repeat('x', 7999))",
		(
			map {
				(
					"SELECT fastnotify_$_(NULL)",
					"SELECT fastnotify_$_('')",
					"SELECT fastnotify_$_(repeat('n', 256))")
			} qw(listen unlisten notify)),
		"SELECT fastnotify_unlisten('a'), fastnotify_unlisten('unknown')",
		$channels,
		'SELECT fastnotify_unlisten_all()',
		$channels)
	{
		my $result = $client->run($sql);
		push @lines, [ $sql, $result->{rows}, $result->{error}{sqlstate}, texts($client->drain) ];
	}
	return \@lines;
}

my $with_extension = transcript();

$admin->query('CREATE VIEW dashboard AS TABLE pg_stat_fastnotify');
like(
	$admin->error($script)->{detail},
	qr/view "Odd name".dashboard depends/,
	'another dependent is named');
$admin->query('ROLLBACK');
is(
	$admin->query("SELECT count(*) FROM pg_proc WHERE proname ~ '^fastnotify' AND probin IS NULL"),
	0, 'and nothing has changed');
$admin->query('DROP VIEW dashboard');

$admin->query(
	"SELECT fastnotify_subscribe_durable(n, '{d}') FROM unnest('{read,unread}'::text[]) n");
$admin->query("SELECT pg_notify('d', n::text) FROM generate_series(1, 2) n");
$admin->query("SELECT fastnotify_take('read'), fastnotify_take('unread', 1)");
like($admin->error($script)->{detail}, qr/notifications: unread\.$/, 'a durable backlog is named');
$admin->query('ROLLBACK');

$admin->query(<<~'SQL');
	CREATE TABLE w (id int PRIMARY KEY) PARTITION BY LIST (id);
	CREATE TABLE w1 PARTITION OF w DEFAULT;
	SELECT fastnotify_watch('w', 'w'), fastnotify_add_watch('second', 'w', 'w.{id}');
	INSERT INTO w VALUES (1);
	SQL
like(
	$admin->error("SET fastnotify_backout.discard_backlog = on; $script")->{detail},
	qr/watched: "Odd name".w\.$/,
	'so is a watched table');
$admin->query('ROLLBACK');

my $native = listener_on($node, 'a');
my $core = connect_to($node);
$core->query('LISTEN a');
my $sender = connect_to($node, user => 'app');
$sender->query("PREPARE send AS SELECT fastnotify_notify('a', 'prepared'); EXECUTE send");
$_->wait_notifications for $native, $core;
$sender->query("BEGIN; SELECT fastnotify_notify('a', 'under way')");

# The script finds the extension by itself.
my $operator = connect_to($node);
$operator->query(<<~'SQL');
	SET fastnotify_backout.discard_backlog = on;
	SET fastnotify_backout.discard_watches = on;
	SET search_path = public, pg_catalog;
	SQL
$operator->query($script);
is($operator->query('SHOW search_path'), 'public, pg_catalog', 'the script restores the path');
is($admin->query("SELECT count(*) FROM pg_proc WHERE proname ~ '^fastnotify'"),
	5, 'five functions are left');
is($native->finish->{error}{sqlstate}, '55000', 'a native listener is ended');

$sender->query('COMMIT');
is(texts($core->wait_notifications), 'a:under way', 'an open transaction still delivers');
$sender->query('EXECUTE send; SELECT dependent()');
is(
	texts($core->wait_notifications(2)),
	'a:prepared a:dependent',
	'cached plans and dependents go on');
is(connect_to($node, user => 'guest')->sqlstate("SELECT fastnotify_notify('a')"),
	'42501', 'privileges stay');
is_deeply(transcript(), $with_extension, 'the functions behave as before');

is($sender->sqlstate("SELECT fastnotify_listen('a', 'workers')"), '0A000', 'a group is refused');
is($sender->sqlstate("SELECT fastnotify_notify('a', '', false)"), '0A000', 'so is keeping repeats');
is($sender->sqlstate("SELECT fastnotify_notify('a', repeat('x', 8000))"),
	'22023', 'so is a large payload');
is($sender->sqlstate("SELECT fastnotify_$_(repeat('n', 64))"), '22023', "so is a long name: $_")
  for qw(listen unlisten notify);

$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;
is_deeply(transcript(), $with_extension, 'they need no library');

my $dump = must('pg_dump', '-d', $node->connstr('postgres'));
unlike($dump, qr/CREATE EXTENSION|\$libdir/, 'nor does a dump');
like(
	$dump,
	qr/^REVOKE ALL ON FUNCTION "Odd name".fastnotify_notify\(.* FROM PUBLIC;/m,
	'which has their privileges');

connect_to($node)->query('CREATE DATABASE managed OWNER app');
my $owner = connect_to($node, user => 'app', database => 'managed');
$owner->query('CREATE SCHEMA "Odd name"');
$owner->query($script) for 1, 2;
is_deeply(transcript(database => 'managed'),
	$with_extension, 'a plain role can make them from nothing');

$node->stop;
done_testing();
