# A restart without the library, while the extension is still installed.

use v5.36;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my $node = new_node('main', conf => "fastnotify.queue_memory = 1MB\n");
my $client = connect_to($node);
$client->query(<<~'SQL');
	CREATE VIEW stored AS SELECT pg_notify('a', 'view')::text;
	SELECT fastnotify_subscribe('s', '{a}');
	SQL
$client->query("SELECT fastnotify_notify('a', repeat('x', 1000000))");

sub queue_files () { return must('find', $node->data_dir, qw(-path *.fastnotify/*)); }
isnt(queue_files(), '', 'backlog is on disk');

sub restart_with ($libraries)
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	$node->start;
	return connect_to($node);
}

$node->stop('immediate');
$client = restart_with('');
is(queue_files(), '', 'the server removes it by itself');

# What a restore or the removal of a watch needs works without it.
my $functions = $client->rows(<<~'SQL');
	SELECT format('SELECT %s(%s)', oid::regproc, array_to_string(array_fill('NULL'::text, ARRAY[pronargs]), ', '))
	FROM pg_proc WHERE proname ~ '^fastnotify_(?!grantee_|rule_|durable_|unwatch|drop_watch)' AND NOT proisstrict
	  AND prorettype <> 'trigger'::regtype ORDER BY 1
	SQL
cmp_ok(scalar @$functions, '>=', 21, 'the functions are there');
for my $sql (
	(map { @$_ } @$functions),
	'TABLE pg_stat_fastnotify',
	"SELECT fastnotify_has_privilege('pg_monitor', 'a', 'listen')")
{
	my $error = $client->error($sql);
	like("$error->{sqlstate} $error->{message}", qr/^55000 .*"shared_preload_libraries"/, $sql);
}

my $listener = connect_to($node);
$listener->query('LISTEN a');
$client->query("NOTIFY a, 'statement'; SELECT pg_notify('a', 'function'); TABLE stored");
is(texts($listener->wait_notifications(3)), 'a:statement a:function a:view', 'core works');

is($client->sqlstate('DROP EXTENSION fastnotify; CREATE EXTENSION fastnotify'),
	'00000', 'the extension can be dropped and created');

$node->stop;
$client = restart_with('fastnotify');
$listener = listener_on($node, 'a');
$client->query('TABLE stored');
is(texts($listener->wait_notifications), 'a:view', 'with the library, all is back');

$node->stop;
done_testing();
