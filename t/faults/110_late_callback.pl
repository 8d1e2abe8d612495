# Another library's pre-commit callback, which runs after fastnotify's.

use v5.36;

use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node();
my $listener = listener_on($node, 'a');
my $sender = listener_on($node, 'own');

sub with_callback ($client, $callback, $sql)
{
	return $client->sqlstate(
		"SET LOCAL fastnotify_faults.pre_commit_sql = \$\$$callback\$\$; $sql");
}

for my $late (
	notify('a', 'late'),
	"SELECT pg_notify('a', 'late')",
	"NOTIFY a, 'late'",
	"SELECT fastnotify_listen('b')",
	"SELECT fastnotify_unlisten_all()",
	"SELECT fastnotify_subscribe('s', '{a}')")
{
	is(with_callback($sender, $late, 'SELECT 1'), '25000', "too late: $late");
	is(with_callback($sender, $late, notify('a', 'early')), '25000', '... also after a send');
}
is(texts($listener->drain), '', 'those transactions sent nothing');

my $caught = 'DO $do$ BEGIN PERFORM 1 / 0; EXCEPTION WHEN OTHERS THEN NULL; END $do$;';
is(with_callback($sender, $caught, notify('a', 'kept')), '00000', 'a late subtransaction aborts');
is(texts($listener->wait_notifications), 'a:kept', '... and the transaction is delivered');

$sender->start("SET LOCAL fastnotify_faults.pause_at = 'pre-commit';" . notify('a', 'held'));
wait_paused($node, $sender);
is(texts($listener->drain), '', 'nothing is delivered while the callback runs');
resume($node, $sender)->finish_query;
is(texts($listener->wait_notifications), 'a:held', '... but afterwards');

my $early = new_node('early', preload => 'fastnotify, fastnotify_faults');
$listener = listener_on($early, 'a');
is(with_callback(connect_to($early), notify('a', 2), notify('a', 1)),
	'00000', 'a callback that runs first may send');
is(texts($listener->wait_notifications(2)), 'a:1 a:2', '... after the rest of the transaction');

done_testing;
