# Subscriptions that end: what is logged, counted and freed.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(sleep);

use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => <<~'CONF');
	max_prepared_transactions = 1
	fastnotify.max_subscriptions = 8
	fastnotify.max_subscription_backlog = 64kB
	fastnotify.max_registry_memory = 256kB
	CONF
my $admin = connect_to($node);
$admin->query('CREATE ROLE app LOGIN; CREATE ROLE greedy LOGIN');

sub counted ()
{
	return $admin->query('SELECT subscriptions_expired, discarded FROM pg_stat_fastnotify');
}

subtest 'an expiry' => sub {
	my $after = subscribe($admin, 'large', 'a');
	send_range($admin, 'a', 1, 100, 1000);
	like($admin->error(fetch_sql('large', $after))->{detail},
		qr/max_subscription_backlog/, 'tells the reader its cause');
	like($admin->error("SELECT fastnotify_subscribe('large', resume => true)")->{detail},
		qr/max_subscription_backlog/, 'also one that has lost its id');
	like(
		slurp_file($node->logfile),
		qr/subscription "large" .* 100 notifications were discarded\n.*max_subscription_backlog/,
		'is logged');
	is(counted(), '1|100', 'and counted');

	$after = subscribe($admin, 'dropped', 'a');
	send_each($admin, 'a', 1);
	$admin->query("SELECT fastnotify_unsubscribe('dropped')");
	like($admin->error(fetch_sql('dropped', $after))->{detail}, qr/was dropped/, 'unsubscribing');
	is(counted(), '1|100', 'is no loss to count');
};

subtest 'a role that pins ended subscriptions' => sub {
	my $greedy = connect_to($node, user => 'greedy');
	my $sql = "SAVEPOINT s; SELECT fastnotify_subscribe('g', '{a}'), fastnotify_unsubscribe('g')";
	$greedy->query('BEGIN');
	my ($refusal) = grep { $_ ne '00000' } map { $greedy->sqlstate($sql) } 1 .. 8;
	$greedy->query('ROLLBACK TO s');
	is($refusal, '54000', 'is held to its share');
	ok(subscribe(connect_to($node, user => 'app'), 'mine', 'a'), 'so another role gets a slot');
	$greedy->query('ROLLBACK');
};

subtest 'DROP ROLE in a prepared transaction' => sub {
	my $count = "SELECT count(*) FROM pg_stat_fastnotify_subscriptions WHERE name = 'mine'";
	is($admin->query("BEGIN; DROP ROLE app; $count"), 1, 'leaves the subscription');
	is($admin->query("PREPARE TRANSACTION 'x'; $count"), 1, 'while it may be rolled back');
	$admin->query("COMMIT PREPARED 'x'");
	is($admin->query($count), 0, 'and ends it once it has committed');
};

subtest 'an expired subscription makes way in the registry' => sub {
	my $hoarder = connect_to($node);
	subscribe($hoarder, 'idle', 'a');
	my $added = 0;
	$added++ while !$hoarder->error("SELECT fastnotify_add_channel('idle', 'c$added')");
	reconfigure($node, 'fastnotify.subscription_idle_timeout', '1s');
	sleep 1.1;
	my $half = int $added / 2;
	is(
		connect_to($node)
		  ->sqlstate("SELECT count(fastnotify_listen('l' || n)) FROM generate_series(1, $half) n"),
		'00000', 'for listens, without anyone reading a view');
};

done_testing();
