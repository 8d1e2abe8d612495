# fastnotify_seek() moves what is acknowledged, with its transaction.

use v5.36;
use Test::More;

use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::Faults;
use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main', conf => "max_prepared_transactions = 1\n");
my ($client, $other, $third) = map { connect_to($node) } 1 .. 3;
my $DAY = "retain => '1 day'";

sub now () { return $client->query('SELECT clock_timestamp()'); }

my $before = now();
my $start = position_of($client, outbox($client, 'jobs', $DAY));

subtest 'back and forward' => sub {
	send_keyed($client, 'jobs', qw(a1 b1));
	my $between = now();
	send_keyed($client, 'jobs', qw(a2 b2));
	take($client, 'jobs', 3);

	is(seek_to($client, 'jobs', $start), $start, 'a seek returns its id');
	is(retained($client, 'jobs'), '4|0', 'and what follows is pending');
	is(take($client, 'jobs', 1), 'a1', 'it can be taken again');
	my $id = seek_to($client, 'jobs', $between);
	is($id, id_of($client, 'jobs', $start, 'b1'), 'a time stands for the id before it');
	is(payloads(fetch($client, 'jobs', $id)), 'a2 b2', 'from which a fetch goes on');
	is(seek_to($client, 'jobs', 'infinity'), position_of($client, 'jobs'), 'infinity is the end');
	is(take($client, 'jobs') . retained($client, 'jobs'), '0|4', 'and empties the backlog');
	is(seek_to($client, 'jobs', $_), $start, 'an early time is the start') for $before, '-infinity';
	is(drain_all($client, 'jobs'), 'a1 b1 a2 b2', 'with all that follows');
};

subtest 'without history' => sub {
	my $first = position_of($client, outbox($client, 'bare'));
	send_keyed($client, 'bare', qw(a1 a2 a3 a4));
	take($client, 'bare', 1);
	is($client->sqlstate(seek_sql('bare', $_)), 'FN001', 'there is no way back')
	  for $first, $before;
	my $id = $client->query("SELECT fastnotify_subscribe('bare', resume => true)");
	seek_to($client, 'bare', id_of($client, 'bare', $id, 'a2'));
	is(take($client, 'bare', 1), 'a3', 'but one forward');
	seek_to($client, 'bare', 'infinity');
	is(take($client, 'bare') . retained($client, 'bare'), '0|0', 'and to the end');
	configure($client, 'bare', $DAY);
	is($client->sqlstate(seek_sql('bare', $before)), 'FN001', 'retain brings nothing back');
};

subtest 'its transaction' => sub {
	my $back = seek_sql('jobs', $start);
	$client->query($_)
	  for "BEGIN; $back; ROLLBACK", "BEGIN; SAVEPOINT s; $back; ROLLBACK TO s; COMMIT";
	is(take($client, 'jobs'), '', 'can roll it back');
	is($client->sqlstate("BEGIN; $back; PREPARE TRANSACTION 'p'"), '0A000', 'cannot be prepared');
	is($client->sqlstate("$back; " . take_sql('jobs')), '55000', 'cannot take');
	is($client->sqlstate("SELECT fastnotify_configure('jobs', retain => '0'); $back"),
		'FN001', 'cannot use history that it drops');
	my $forward = seek_sql('jobs', id_of($client, 'jobs', $start, 'a2'));
	$client->query("BEGIN; $forward; SAVEPOINT s; $back; ROLLBACK TO s; COMMIT");
	is(retained($client, 'jobs'), '1|3', 'keeps an earlier seek');
	is($client->sqlstate(take_sql('jobs') . "; $back"), '55000', 'must hold nothing');
	$client->query("$back; " . seek_sql('jobs', 'infinity'));
	is(retained($client, 'jobs'), '0|4', 'and its last seek counts');
};

subtest 'open readers' => sub {
	for my $kind (qw(taker fetcher))
	{
		seek_to($client, 'jobs', $start);
		my $use =
		  $kind eq 'taker'
		  ? take_sql('jobs', 1)
		  : fetch_sql('jobs', id_of($client, 'jobs', $start, 'a1'));
		$other->query("BEGIN; $use");
		$client->start(seek_sql('jobs', $start));
		wait_for_event($node, $client, 'virtualxid');
		$client->cancel;
		is($client->finish->{error}{sqlstate}, '57014', "waiting for a $kind can be cancelled");

		$client->start('BEGIN; ' . seek_sql('jobs', $start));
		wait_for_event($node, $client, 'virtualxid');
		$other->query('COMMIT');
		$client->finish_query;
		$third->start($kind eq 'taker' ? take_sql('jobs') : fetch_sql('jobs', $start));
		wait_for_event($node, $third, 'advisory');
		$client->query('COMMIT');
		like($third->finish_query, qr/a1.*b1.*a2.*b2/s, 'a new one waits, and finds it done');
	}
};

subtest 'a reader that the seek waits for' => sub {
	for my $first (0, 1)
	{
		my @uses = (take_sql('jobs', 1), fetch_sql('jobs', $start, 0));
		seek_to($client, 'jobs', $start);
		$other->query("BEGIN; $uses[$first]");
		$client->start(seek_sql('jobs', $start));
		wait_for_event($node, $client, 'virtualxid');
		is($other->sqlstate($uses[ 1 - $first ]), '00000', 'may both take and fetch');
		$other->query('COMMIT');
		is($client->finish->{error}, undef, 'with no deadlock');
	}

	$other->query('BEGIN; SAVEPOINT s; ' . take_sql('jobs', 1));
	$client->start(seek_sql('jobs', $start));
	wait_for_event($node, $client, 'virtualxid');
	$other->query('ROLLBACK TO s');
	is(take($other, 'jobs', 1), 'a1#2', 'may take again after a rollback to a savepoint');
	$other->query('COMMIT');
	is($client->finish->{error}, undef, 'with no deadlock either');
};

subtest 'minus infinity' => sub {
	outbox($client, 'blocked', 'true', "'1h'", 1);
	send_keyed($client, 'blocked', qw(a1 a2));
	fail_next($client, 'blocked');
	my $all = seek_sql('blocked', '-infinity');
	is($client->sqlstate($all), '55000', 'is refused for a dead row that is not retained');
	is(failed($client, 'blocked'), 'a1#1:dead', 'which stays');
	act_on($client, 'blocked', discard => 'a1');
	is(take($client, 'blocked'), 'a2', 'with the row behind it');
	is($client->sqlstate($all), '00000', 'and is accepted once they are gone');
};

subtest 'a seek back to after a dead row' => sub {
	my $first = position_of($client, outbox($client, 'late', $DAY, 'max_attempts => 1'));
	send_keyed($client, 'late', qw(a1 b1));
	fail_next($client, 'late');
	take($client, 'late');
	my $back = seek_sql('late', id_of($client, 'late', $first, 'a1'));
	is($client->sqlstate($back) . failed($client, 'late'), '55000a1#1:dead', 'is refused');
	$client->query($_) for seek_sql('late', 'infinity'), $back;
	is(take($client, 'late'), 'b1', 'until a seek forward has dropped that row');
};

subtest 'on the way to history_only' => sub {
	my $only = "SELECT fastnotify_configure('live', history_only => true)";
	my $first = position_of($client, outbox($client, 'live', $DAY));
	my $skip = seek_sql('live', 'infinity');
	send_keyed($client, 'live', 'a1');
	is($client->sqlstate("$skip; $only; " . seek_sql('live', $first)),
		'55000', 'no seek may leave a backlog');
	$client->query("SELECT fastnotify_configure('live', history_only => false)");

	my $seeker = arm(connect_to($node), pause => 'seek-placed');
	send_keyed($client, 'live', 'a2');
	$seeker->start("$skip; $only");
	wait_paused($node, $seeker);
	send_keyed($client, 'live', 'a3');
	is(resume($node, $seeker)->finish->{error}, undef, 'a sender is no obstacle');
	is(retained($client, 'live'), '0|3', 'and its notification is history');

	$other->query("BEGIN; SELECT fastnotify_configure('live', history_only => false)");
	my $end = position_of($client, 'live');
	send_keyed($client, 'live', 'a4');
	$third->start(fetch_sql('live', $end));
	wait_for_event($node, $third, 'advisory');
	$other->query('ROLLBACK');
	is($third->finish->{error}{sqlstate}, 'FN001', 'a fetch waits to see if it is switched off');
};

subtest 'a seek back to more than the limit' => sub {
	my $first = position_of($client, outbox($client, 'large', $DAY));
	send_range($client, 'large.a', 1, 6, 100_000);
	discard($client, 'large');
	reconfigure($node, max_durable_backlog => '1MB');
	my $result = $client->run('BEGIN; ' . seek_sql('large', $first));
	like($result->{notices}[0]{message}, qr/more than half full/, 'warns from half of it');
	send_range($other, 'large.a', 7, 11, 100_000);
	is($client->sqlstate(seek_sql('large', $first)), '54000', 'and is refused beyond it');
	$client->query('ROLLBACK');
	reconfigure($node, max_durable_backlog => '8GB');
};

for my $ordered (qw(true false))
{
	subtest "failed rows, with ordered $ordered" => sub {
		my $name = outbox($client, "is_$ordered", $ordered, "'1h'", 2, $DAY);
		my $first = position_of($client, $name);
		send_keyed($client, $name, qw(a1 b1 c1 a2 b2));
		fail_next($client, $name) for 1, 2;
		fail_next($client, $name, "'1h'");
		rolled_back($client, $name, 1);
		is(failed($client, $name), 'a1#2:dead b1#1', 'one is dead, and one is waiting');
		seek_to($client, $name, $first);
		is(view_of($client, $name, 'pending, waiting, dead'), '5|0|0', 'a seek clears both');
		is(fail_next($client, $name, "'1h'"), 'a1', 'and the attempts');
	};
}

$client->query('BEGIN; ' . seek_sql('is_true', 'infinity'));
seek_to($other, 'jobs', id_of($other, 'jobs', $start, 'b1'));
$node->stop('immediate');
$node->start;
$client = connect_to($node);
is(retained($client, 'jobs') . drain_all($client, 'jobs'), '2|2a2 b2', 'a seek survives a crash');
is(failed($client, "is_$_") . ' ' . view_of($client, "is_$_", 'pending, waiting, dead'),
	'a1#1 5|1|0', 'with only the failures since')
  for qw(true false);
is(drain_all($client, 'is_true'), 'b1 c1 b2', 'and one that was open does not');

done_testing();
