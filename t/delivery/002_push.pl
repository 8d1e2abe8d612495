# Notifications are pushed to idle clients, by latch, and only their listeners are woken.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() . 'autovacuum = off');
my $sender = connect_to($node);

subtest 'an idle client' => sub {
	my $listener = listener_on($node, 'idle');
	for my $payload (1 .. 3)
	{
		wait_for_idle($sender, $listener);
		$sender->query(notify(idle => $payload));
		is_deeply(
			[ $listener->wait_notifications(1) ],
			[ { pid => $sender->pid, channel => 'idle', payload => $payload } ],
			"notification $payload comes unasked, with the sender's pid");
	}
	is($sender->query('SELECT wakeups > 0, wakeups_by_signal FROM pg_stat_fastnotify'),
		't|0', 'woken by its latch');
};

subtest 'nothing arrives inside a transaction' => sub {
	my $listener = listener_on($node, 'busy');
	$listener->query('BEGIN');
	$sender->query(notify(busy => 1));
	is($listener->run('SELECT 1')->{types}, 'TDCZ', 'open transaction');
	is($listener->run('COMMIT AND CHAIN')->{types}, 'CZ', 'chained transaction');
	is($listener->run('SELECT 1/0')->{types}, 'EZ', 'failing transaction');
	is($listener->run('SELECT 1')->{types}, 'EZ', 'failed transaction');
	is($listener->run('ROLLBACK')->{types}, 'CAZ', 'it comes before the next idle ReadyForQuery');

	$sender->query('SELECT pg_advisory_lock(1)');
	$listener->start('SELECT pg_advisory_xact_lock(1)');
	wait_for_event($sender, $listener, 'advisory');
	$sender->query(notify(busy => 2));
	$sender->query('SELECT pg_advisory_unlock(1)');
	is($listener->finish->{types}, 'TDCAZ', 'a running query finishes first');
};

subtest "a sender's own notifications" => sub {
	my $client = listener_on($node, 'own');
	is($client->run(notify(own => 1))->{types}, 'TDCAZ', 'arrive before its ReadyForQuery');
	is(($client->take_notifications)[0]{pid}, $client->pid, 'with its own pid');

	my $earlier = hold_commit($node, notify(own => 'earlier'));
	ok(is_blocked($sender, $client->start(notify(own => 2))), 'it waits for a commit in progress');
	release_commit($earlier);
	is($client->finish->{types}, 'TDCAAZ', 'so that they arrive in time there too');
	is(texts($client->take_notifications), 'own:earlier own:2', 'and follow that one');
};

subtest 'who is woken' => sub {
	my @listeners = map { listener_on($node, 'wide') } 1 .. 20;
	my $bystander = listener_on($node, 'other');
	my $occupied = listener_on($node, 'wide');
	$_->query('SELECT pg_stat_force_next_flush()') for $bystander, $occupied;
	$occupied->query('BEGIN');
	wait_asleep($_) for $bystander, $occupied;
	my @before = map { times_woken($_) } $bystander, $occupied;

	$sender->query(notify(wide => $_)) for 1 .. 200;
	my $expected = join ' ', map { "wide:$_" } 1 .. 200;
	is((grep { texts($_->wait_notifications(200)) eq $expected } @listeners),
		20, "all of the channel's listeners");
	is(times_woken($bystander) - $before[0], 0, 'no listener on another channel');
	cmp_ok(times_woken($occupied) - $before[1], '<=', 1, 'one that is not idle, at most once');
};

subtest 'no wakeup is lost' => sub {
	my $slow = listener_on($node, 'slow');
	$sender->query(
		"SELECT fastnotify_notify('slow', lpad(g::text, 4000))
		FROM generate_series(1, 1000) g");
	wait_for_event($sender, $slow, 'ClientWrite');
	$sender->query(notify(slow => 'last'));
	is(($slow->wait_notifications(1001))[-1]{payload}, 'last', 'while the listener delivers');

	# Each send races with the other side's return to its wait, and nothing else would wake it.
	my @players = map { listener_on($node, "to$_") } 0, 1;
	my $returned = 0;
	for my $round (1 .. 2000)
	{
		my $to = $round % 2;
		$players[ 1 - $to ]->start(notify("to$to" => "$round.$_")) for 1, 2;
		$returned++
		  if texts($players[$to]->wait_notifications(2)) eq "to$to:$round.1 to$to:$round.2";
		$players[ 1 - $to ]->finish_query for 1, 2;
	}
	is($returned, 2000, 'in a long rally');
};

done_testing();
