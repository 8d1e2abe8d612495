# Channels belong to a database, and nothing outlives the server.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);
$admin->query('CREATE DATABASE other');
$admin->query('CREATE ROLE visitor LOGIN');

my $there = connect_to($node, database => 'other');
$there->query("CREATE EXTENSION fastnotify; SELECT fastnotify_listen('a')");
my $here = connect_to($node, user => 'visitor');
$here->query("SELECT fastnotify_listen('a')");

$admin->query(notify(a => 'here'));
$there->query(notify(a => 'there'));
is(texts($here->drain), 'a:here', 'a channel is shared by the roles of a database');
is(texts($there->drain), 'a:there', 'and not between databases');

$there->query('SELECT fastnotify_unlisten_all()');
$admin->query(notify(a => 'again'));
is(texts($here->drain), 'a:again', 'nor is unlistening');

for my $mode (qw(fast immediate))
{
	my $stuck = listener_on($node, 'a');
	$stuck->query('BEGIN');
	connect_to($node)->query(notify(a => 'before'));
	$node->stop($mode);
	$node->start;

	my $client = connect_to($node);
	is($client->query('SELECT count(*) FROM pg_stat_fastnotify_channels'),
		0, "no channel is left after a stop in $mode mode");
	$client->query("SELECT fastnotify_listen('a');" . notify(a => 'after'));
	is(texts($client->drain), 'a:after', 'and no notification');
}

done_testing();
