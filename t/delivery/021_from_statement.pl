# A listen hears from its statement on, and waits only for senders on its own channels.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf());
my $sender = connect_to($node);

my %LISTENS = (
	LISTEN => 'LISTEN feed',
	native => "SELECT fastnotify_listen('feed')",
	prefix => "SELECT fastnotify_listen_prefix('fe')",
	group => "SELECT fastnotify_listen('feed', 'crew')");

for my $way (sort keys %LISTENS)
{
	for my $earlier ('SELECT', 'LISTEN earlier')
	{
		for my $accelerate (qw(on off))
		{
			my $name = "$way after $earlier, accelerate = $accelerate";
			my $listen = $LISTENS{$way};
			my $client = connect_to($node);
			$client->query($earlier);
			$sender->query("SET fastnotify.accelerate = $accelerate");

			$client->query("BEGIN; $listen");
			$sender->query("NOTIFY feed, 'rolled back'");
			$client->query("ROLLBACK; BEGIN; SAVEPOINT s; $listen");
			$sender->query("NOTIFY feed, 'rolled back to a savepoint'");
			$client->query('ROLLBACK TO s; COMMIT');
			is(texts($client->drain), '', "$name: one that is rolled back hears nothing");

			$client->query("BEGIN; $listen");
			$sender->query("NOTIFY feed, '$_'") for 1, 2;
			is(texts($client->drain), '', '... nothing arrives before the commit');
			$client->query(
				"SET LOCAL fastnotify.accelerate = $accelerate; NOTIFY feed, '3'; COMMIT");
			$sender->query("NOTIFY feed, '4'");
			is(
				texts($client->wait_notifications(4), $client->drain),
				'feed:1 feed:2 feed:3 feed:4',
				'... and then all since the statement, once');
			baseline_ok($node, $name, $client);
		}
	}
}

{
	my $client = connect_to($node);
	for my $step ('BEGIN; LISTEN same', 'COMMIT AND CHAIN')
	{
		$client->query($step);
		$sender->query('NOTIFY same');
	}
	$client->query('COMMIT');
	is(texts($client->drain),
		'same: same:', 'equal ones from before and after the commit both arrive');
	$client->query('BEGIN');
	$sender->query('NOTIFY same');
	is($sender->query('SELECT max(pending) FROM pg_stat_fastnotify_listeners'),
		0, '... and then only core serves it');
	$client->disconnect;
}

{
	my $client = connect_to($node);
	$client->query('BEGIN; LISTEN a');
	$sender->query("NOTIFY a, '1'");
	$client->query('COMMIT; BEGIN');
	$sender->query("NOTIFY a, '2'");
	arm($client, pause => 'deliver-begin')->start('COMMIT');
	wait_paused($node, $client);
	$sender->query("NOTIFY a, '3'");
	resume($node, $client)->finish_query;
	is(texts($client->drain), 'a:1 a:2 a:3', 'one that comes while core is reading arrives once');
	$client->disconnect;
}

$sender->query('RESET fastnotify.accelerate; COMMIT');
$sender->query('CREATE DATABASE plain');

for my $channels (5, 5000)
{
	my $send = "SELECT count(pg_notify('other' || n, '')) FROM generate_series(1, $channels) n";
	my $held = hold_commit($node, $send);
	my $client = connect_to($node, parameters => { lock_timeout => '100ms' });
	is(scalar(grep { $client->error("LISTEN mine$_") } 1 .. 100),
		0, "beside a commit on $channels channels, no unrelated LISTEN waits");
	is($client->sqlstate("SELECT fastnotify_listen_prefix('mine')"), '00000', '... nor a prefix');
	is($client->sqlstate($_), '55P03', "... but $_ does")
	  for 'LISTEN other1', "LISTEN other$channels", "SELECT fastnotify_listen_prefix('oth')";
	release_commit($held);
}

{
	my ($held, $client) =
	  map { connect_to($node, database => 'plain', parameters => { lock_timeout => '100ms' }) } 1,
	  2;
	$held->start("SET LOCAL synchronous_commit = on; CREATE TABLE t (); NOTIFY busy");
	wait_for_event($node, $held, 'SyncRep');
	is($client->sqlstate('LISTEN busy'),
		'00000', 'without the extension, a LISTEN waits for nobody');
	release_commit($held);
}

{
	my $client = connect_to($node);
	my %seconds;
	for my $count (1500, 15_000)
	{
		my $start = cpu_seconds($client);
		$client->query(<<~"SQL");
			DO \$\$ BEGIN FOR n IN 1 .. $count LOOP
				PERFORM fastnotify_listen('c' || n), fastnotify_unlisten_all();
			END LOOP; END \$\$
			SQL
		$seconds{$count} = cpu_seconds($client) - $start;
	}
	cmp_ok(
		$seconds{15_000}, '<',
		40 * $seconds{1500},
		'ending all listens again and again is linear');
	is($client->query('SELECT fastnotify_listening_channels()'), '', '... and leaves none');
}

done_testing;
