# A sender that has no time to remove the files of a backlog leaves them to the janitor.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(sleep);

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $CONF = <<~'CONF';
	fastnotify.queue_memory = 1MB
	fastnotify.max_subscription_backlog = 12MB
	fastnotify_faults.pause_at = 'janitor-started'
	CONF

# Makes a sender expire a subscription, and holds it up until its 10 ms for tidying are over.
sub leave_files ($node)
{
	my $sender = connect_to($node);
	subscribe($sender, 'unread', 'a');
	send_series($sender, 'a', 110, width => 100_000);
	arm($sender, pause => 'tidy-begin')->start(series_sql('a', 20, width => 100_000, batch => 20));
	wait_paused($node, $sender);
	sleep 0.02;
	resume($node, $sender)->finish_query;
	is(statistic($sender, 'subscriptions_expired'), 1, 'a sender expires a subscription');
	return cmp_ok(scalar spill_files($node), '>', 0, 'and returns with its files still there');
}

subtest 'with a free worker slot' => sub {
	my $node = faulty_node('main', conf => $CONF);
	leave_files($node);

	my $flag = wait_until('a janitor has started', sub { (glob $node->data_dir . '/paused.*')[0] });
	my ($pid) = $flag =~ /(\d+)$/;
	like(slurp_file("/proc/$pid/cmdline"), qr/fastnotify janitor/, 'the janitor starts');
	unlink $flag;
	ok(wait_until('the janitor has exited', sub { !kill 0, $pid }), 'it exits by itself');
	is(scalar spill_files($node), 0, 'and has removed the files');
	baseline_ok($node, 'then');
};

subtest 'with none' => sub {
	my $node = faulty_node('no_slot', conf => $CONF . 'max_worker_processes = 0');
	leave_files($node);

	my $sender = connect_to($node);
	ok(
		wait_until('the files are gone', sub { $sender->query(notify('b')); !spill_files($node) }),
		'later senders remove them');
	baseline_ok($node, 'then');
};

done_testing();
