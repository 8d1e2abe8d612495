# Worker groups: who gets a job, and who may join.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

my $node = new_node('main', conf => holding_conf() . <<~'CONF');
	fastnotify.max_worker_groups = 8
	fastnotify.queue_memory = 1MB
	CONF
my $admin = connect_to($node);

sub counts (@lists)
{
	return join ' ', map { scalar @$_ } @lists;
}

sub dismiss (@workers)
{
	$_->query('UNLISTEN *') for @workers;
	return;
}

subtest 'one job at a time' => sub {
	my @workers = workers_on($node, 'a', 5);
	my @got = map { [] } @workers;
	$admin->query('SELECT fastnotify_stats_reset()');
	for my $job (1 .. 50)
	{
		wait_for_query($admin, "SELECT bool_and(state = 'idle') FROM pg_stat_fastnotify_listeners");
		send_each($admin, 'a', $job);
		my @new = collect_jobs(1, @workers);
		push @{ $got[$_] }, @{ $new[$_] } for keys @workers;
	}
	is(counts(@got), '10 10 10 10 10', 'goes to each member in turn');
	is(all_jobs(@got), "@{[1 .. 50]}", 'and to one only');
	is($admin->query('SELECT wakeups, wakeups_saved FROM pg_stat_fastnotify'),
		'50|0', 'with one wakeup');
	dismiss(@workers);
};

subtest 'a burst' => sub {
	my @workers = workers_on($node, 'a', 4);
	send_range($admin, 'a', 1, 1000);
	my @got = collect_jobs(1000, @workers);
	is(counts(@got), '250 250 250 250', 'is divided evenly');
	is(all_jobs(@got), "@{[1 .. 1000]}", 'with each job once');
	is("@$_", all_jobs($_), 'a member gets its jobs in order') for @got;
	dismiss(@workers);
};

subtest 'beside other listeners' => sub {
	my @crew = workers_on($node, 'a', 2);
	my ($rival) = workers_on($node, 'a', 1, 'rivals');
	my ($namesake) = workers_on($node, 'b', 1);
	my @plain = (listener_on($node, 'a'), connect_to($node));
	$plain[1]->query('LISTEN a');

	$admin->query($_)
	  for notify(a => 1), "NOTIFY a, '2'", "SELECT pg_notify('a', '3')",
	  "SET LOCAL fastnotify.accelerate = on; NOTIFY a, '4'; SELECT pg_notify('a', '5')";
	is(all_jobs(collect_jobs(5, @crew)), '1 2 3 4 5', 'every kind of sender feeds a group');
	my @jobs = $rival->wait_notifications(5);
	is(payloads(@jobs), '1 2 3 4 5', 'and each other group');
	is($jobs[0]{pid}, $admin->pid, 'with the sender\'s pid');
	is(all_jobs(collect_jobs(5, $_)), '1 2 3 4 5', 'and each plain listener') for @plain;
	is(scalar(map { $_->drain } @crew, $rival, $namesake), 0, 'and no more');

	$rival->query("SELECT fastnotify_listen('a', 'rivals'), fastnotify_listen('a')");
	is($rival->query('SELECT fastnotify_listening_channels()'), 'a', 'the channel is listed once');
	send_each($rival, 'a', 'x');
	is(payloads($rival->drain), 'x x', 'a member that also listens gets a job and a copy');
	dismiss(@crew, $rival, $namesake, @plain);
};

subtest 'joining and leaving' => sub {
	my $worker = connect_to($node);
	my $join = "SELECT fastnotify_listen('a', worker_group => 'crew')";
	my $is_member = sub { send_each($admin, 'a', 'x'); return scalar(() = $worker->drain) };

	$worker->query("BEGIN; $join; ROLLBACK; BEGIN; SAVEPOINT s; $join; ROLLBACK TO s; COMMIT");
	is($is_member->(), 0, 'a join can be rolled back');
	$worker->query("$join; SELECT fastnotify_unlisten('a')");
	is($is_member->(), 0, 'or taken back');
	$worker->query("$join; " . notify(a => 'own'));
	is(payloads($worker->take_notifications), 'own', 'a member can get its own job');
	$worker->query($_)
	  for 'BEGIN; UNLISTEN *; ROLLBACK', "UNLISTEN *; $join", 'UNLISTEN b',
	  "SELECT fastnotify_unlisten_prefix('a')";
	is($is_member->(), 1, 'what does not end the membership');

	for my $leave (
		"SELECT fastnotify_unlisten('a')",
		'SELECT fastnotify_unlisten_all()',
		'UNLISTEN a',
		'UNLISTEN *',
		'DISCARD ALL')
	{
		$worker->query($_) for $join, $leave;
		is($is_member->(), 0, "$leave does");
	}
	is($worker->sqlstate("SELECT fastnotify_listen('a', $_)"), '22023', 'a bad name')
	  for "''", "repeat('x', 64)";
};

subtest 'the backlog' => sub {
	my ($first) = workers_on($node, 'a', 1);
	$first->query('BEGIN');
	send_range($admin, 'a', 10 * $_ + 1, 10 * $_ + 10, 1000) for 0 .. 199;
	is($admin->query('SELECT disk_bytes > 1e6 FROM pg_stat_fastnotify'), 't', 'can go to disk');
	my @late = map { connect_to($node) } 1 .. 2;
	$_->query("SELECT fastnotify_listen('a', 'crew')") for @late;
	is(all_jobs(collect_jobs(2000, @late)), "@{[1 .. 2000]}", 'goes to members that join later');
	dismiss(@late);

	send_each($admin, 'a', 'lost');
	$first->query('UNLISTEN *; COMMIT');
	$first->query("SELECT fastnotify_listen('a', 'crew')");
	is(texts($first->drain), '', 'and is discarded when the last one leaves');
	dismiss($first);
};

subtest 'a commit in doubt' => sub {
	my @workers = workers_on($node, 'a', 3);
	$_->query('BEGIN') for @workers;
	send_each($admin, 'a', 1);
	my $held = hold_commit($node, notify(a => 2));
	send_each($admin, 'a', 3, 4);
	$_->query('COMMIT') for @workers;
	is(payloads(map { $_->drain } @workers), 1, 'holds back the jobs behind it');
	release_commit($held);
	is(all_jobs(collect_jobs(3, @workers)), '2 3 4', 'until it ends');
	dismiss(@workers);
};

subtest 'roles' => sub {
	$admin->query('CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN');
	my ($alice, $bob) = map { connect_to($node, user => $_) } qw(alice bob);
	my $join = "SELECT fastnotify_listen('a', 'hers')";
	$alice->query($join);
	is($bob->sqlstate("$join, fastnotify_listen('b', 'his'), fastnotify_listen('c')"),
		'42501', 'a stranger cannot join');
	is($bob->query('SELECT fastnotify_listening_channels()'), '', 'and is left with nothing');
	is($admin->sqlstate($join), '42501', 'nor can a superuser');
	my $deputy = connect_to($node);
	is($deputy->sqlstate("SET ROLE alice; $join"), '00000', 'except as that role');
	dismiss($alice, $deputy);
	is($bob->sqlstate($join), '00000', 'the name is free once the group is gone');
	dismiss($bob);

	my $many = "SELECT fastnotify_listen('a', 'g' || n) FROM generate_series(1, %d) n";
	my $error = $alice->error(sprintf $many, 7);
	is($error->{sqlstate}, '54000', 'one role cannot have all the groups');
	like($error->{hint}, qr/fastnotify\.max_worker_groups/, 'the hint names the setting');
	$alice->query(sprintf $many, 6);
	is($bob->sqlstate($join), '00000', 'which leaves room for another');
	send_each($admin, 'a', 'x');
	is(scalar(() = $alice->wait_notifications(6)), 6, 'a member of six groups gets six jobs');
};

done_testing();
