# Core's statements keep working beside the functions, and end their listens.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $sender = connect_to($node);

my %still_heard = (
	'UNLISTEN a' => 'b:',
	'UNLISTEN *' => '',
	'DISCARD ALL' => '',
	'DISCARD PLANS' => 'a: b:',
	'BEGIN; UNLISTEN *; ROLLBACK' => 'a: b:',
	'DO $$ BEGIN UNLISTEN b; END $$' => 'a:',
	"UNLISTEN *; SELECT fastnotify_listen('b')" => 'b:');

for my $statement (sort keys %still_heard)
{
	my $listener = listener_on($node, qw(a b));
	$listener->query($statement);
	$sender->query(notify('a') . ';' . notify('b'));
	is(texts($listener->drain), $still_heard{$statement}, $statement);
}

my %departures = (
	'a goodbye' => sub ($client) { $client->disconnect },
	'a closed socket' => sub ($client) { close $client->handle },
	'a backlog' => sub ($client) {
		$client->query('BEGIN');
		$sender->query(notify('leaving'));
		close $client->handle;
	});
for my $how (sort keys %departures)
{
	my $listener = listener_on($node, 'leaving');
	$departures{$how}->($listener);
	wait_for_exit($listener);
	is(
		$sender->query(
			"SELECT count(*) FROM pg_stat_fastnotify_channels WHERE channel = 'leaving'"),
		0,
		"a disconnect with $how ends the listen");

	my $successor = listener_on($node, 'other');
	$sender->query(notify('leaving') . ';' . notify('other'));
	is(texts($successor->drain), 'other:', 'and the next connection inherits nothing');
}

subtest 'both kinds on one connection' => sub {
	my $listener = listener_on($node, qw(fast both));
	$listener->query('LISTEN core; LISTEN "both"');

	for my $channel (qw(fast core both))
	{
		for my $send (
			notify($channel => 'x'),
			qq{NOTIFY "$channel", 'x'},
			"SELECT pg_notify('$channel', 'x')")
		{
			wait_for_idle($sender, $listener);
			$sender->query($send);
			is(texts($listener->wait_notifications(1), $listener->drain),
				"$channel:x", "$send is pushed once");
		}
	}

	$listener->query("SELECT fastnotify_unlisten('core'), fastnotify_unlisten_all()");
	is($listener->query('SELECT pg_listening_channels() ORDER BY 1'),
		"both\ncore", 'the functions end only their own kind of listen');
	$sender->query(join ';', map { notify($_) } qw(fast core both));
	is(texts($listener->wait_notifications(2), $listener->drain), 'core: both:', 'as is heard');
};

done_testing();
