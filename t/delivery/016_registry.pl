# The registry's capacity, its limit, and fairness between roles.

use v5.36;

use List::Util qw(min);
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);
$admin->query('CREATE ROLE greedy LOGIN; CREATE ROLE modest LOGIN');

my $USAGE = 'SELECT registry_bytes FROM pg_stat_fastnotify';

# Names are as long as those of LISTEN can be.
sub name ($number) { return sprintf '%063d', $number; }

sub listen_range ($first, $last)
{
	return "SELECT count(fastnotify_listen(lpad(g::text, 63, '0')))"
	  . " FROM generate_series($first, $last) g";
}

sub channel_count ($client)
{
	return $client->query('SELECT count(*) FROM fastnotify_listening_channels()');
}

# The least CPU time that a backend needs for 300 listens and unlistens.
sub churn_cost ($client)
{
	my @costs;
	for (1 .. 3)
	{
		my $before = cpu_seconds($client);
		$client->query(<<~'SQL');
			DO $$ BEGIN FOR i IN 1..300 LOOP
				PERFORM fastnotify_listen('churn' || i); COMMIT;
				PERFORM fastnotify_unlisten('churn' || i); COMMIT;
			END LOOP; END $$
			SQL
		wait_asleep($client);
		push @costs, cpu_seconds($client) - $before;
	}
	return min @costs;
}

my $empty = $admin->query($USAGE);

subtest '100,000 channels on one connection' => sub {
	my $client = connect_to($node, user => 'greedy');
	$client->query(listen_range(1, 10));
	my $cost_at_ten = churn_cost($client);

	$client->query(listen_range(11, 100_000));
	is(channel_count($client), 100_000, 'fit by default');
	$admin->query(join ';', map { notify(name($_)) } 1, 100_000, 100_001);
	is(texts($client->drain), name(1) . ': ' . name(100_000) . ':', 'and are heard');

	# Any work for each channel would cost a hundred times as much.
	cmp_ok(churn_cost($client), '<', 10 * $cost_at_ten, 'listening costs what it did at ten');

	$client->query('SELECT fastnotify_unlisten_all()');
	is($admin->query($USAGE), $empty, 'all memory is given back');
};

subtest '100,000 channels across connections' => sub {
	my @clients = map { connect_to($node, user => 'greedy') } 0 .. 19;
	$clients[$_]->query(listen_range($_ * 5000, $_ * 5000 + 4999)) for keys @clients;
	$admin->query(join ';', map { notify(name($_ * 5000)) } keys @clients);
	is_deeply(
		[ map { texts($_->drain) } @clients ],
		[ map { name($_ * 5000) . ':' } keys @clients ],
		'each hears its own');

	$_->disconnect for @clients;
	wait_for_exit($_) for @clients;
	is($admin->query($USAGE), $empty, 'all memory is given back');
};

subtest '250,000 listens of one role, two to a channel' => sub {
	my @clients = map { connect_to($node, user => 'greedy') } 1, 2;
	is($_->sqlstate(listen_range(1, 125_000)), '00000', 'half of them fit') for @clients;
	$admin->query(notify(name(125_000)));
	is(texts($_->drain), name(125_000) . ':', 'and are heard') for @clients;

	my $first = shift @clients;
	$first->query('SELECT fastnotify_unlisten_all()');
	is($admin->query($USAGE) - $empty, 125_000 * 256, 'channels count after their first listener');
	$clients[0]->query('SELECT fastnotify_unlisten_all()');
	is($admin->query($USAGE), $empty, 'all memory is given back');
};

subtest 'an entry goes with its last listener' => sub {
	my @clients = map { listener_on($node, 'shared') } 1 .. 3;
	my @counts;
	for my $client (@clients)
	{
		$client->query("SELECT fastnotify_unlisten('shared')");
		push @counts, $admin->query('SELECT listeners FROM pg_stat_fastnotify_channels');
	}
	is_deeply(\@counts, [ 2, 1, '' ], 'and not before');
};

subtest 'the memory of shared listens serves for channels later' => sub {
	$node->restart;
	$admin = connect_to($node);
	my @roles = map { "tenant$_" } 1 .. 3;
	$admin->query("CREATE ROLE $_ LOGIN") for @roles;

	# Fill the registry with shared listens, and keep one in each of the allocator's blocks.
	my @sharing = map { connect_to($node, user => $roles[$_]) } (0) x 33, (1) x 9, (2) x 2;
	$_->query(listen_range(1, 10_000)) for @sharing;
	$_->query(<<~'SQL') for @sharing;
		SELECT count(fastnotify_unlisten(lpad(g::text, 63, '0')))
		FROM generate_series(1, 10000) g WHERE g % 200 <> 0
		SQL

	my ($next, @owning) = (100_000);
	for my $role (@roles)
	{
		my $error;
		push @owning, connect_to($node, user => $role);
		$next += 1000 until $error = $owning[-1]->error(listen_range($next, $next + 999));
		is($error->{sqlstate}, '54000', "$role is stopped by its share");
	}
	cmp_ok($admin->query($USAGE), '>', 0.97 * 64 * 1024 * 1024, 'and the whole limit is used');
};

$node->append_conf('postgresql.conf', 'fastnotify.max_registry_memory = 256kB');
$node->restart;
$admin = connect_to($node);

# Listens on one channel after another until that fails, and returns the error.
sub fill ($client, $first)
{
	for my $number ($first .. $first + 20_000)
	{
		my $error = $client->error(listen_range($number, $number));
		return $error if $error;
	}
	return { sqlstate => 'none', hint => '' };
}

subtest 'a full registry' => sub {
	my $client = connect_to($node, user => 'greedy');
	$client->query("SELECT fastnotify_listen('kept')");
	my $before = $admin->query($USAGE);

	my $error = $client->error(
		"SELECT fastnotify_unlisten('kept');" . notify(kept => 1) . ';' . listen_range(1, 20_000));
	is($error->{sqlstate}, '54000', 'is an error');
	like($error->{hint}, qr/fastnotify\.max_registry_memory/, 'whose hint names the setting');
	is($client->query('SELECT fastnotify_listening_channels()'), 'kept', 'nothing is half done');
	is($admin->query($USAGE), $before, 'nothing is leaked');
	$admin->query(notify(name(1)) . ';' . notify(kept => 2));
	is(texts($client->drain), 'kept:2', 'and the old listen works');
};

subtest 'one role cannot lock the others out' => sub {
	my @greedy = map { connect_to($node, user => 'greedy') } 0 .. 3;
	is(fill($greedy[$_], $_ * 100_000)->{sqlstate}, '54000', "its connection $_ is stopped")
	  for keys @greedy;
	is(channel_count($greedy[0]), 768 + 16, 'after three quarters, and its reserved listens');
	cmp_ok($admin->query($USAGE), '<=', 256 * 1024, 'within the limit');

	my $modest = connect_to($node, user => 'modest');
	is($modest->sqlstate(listen_range(900_001, 900_050)), '00000', 'another role can listen');
	$greedy[0]->query(notify(name(900_050)));
	is(texts($modest->wait_notifications(1)), name(900_050) . ':', 'and is heard');

	$greedy[0]->query('SELECT fastnotify_unlisten_all()');
	is($greedy[1]->sqlstate(listen_range(1, 50)), '00000', 'what is given up can be used again');
};

subtest 'a connection always gets 16 listens' => sub {
	my @hogs;
	for my $i (1 .. 12)
	{
		$admin->query("CREATE ROLE hog$i LOGIN");
		push @hogs, connect_to($node, user => "hog$i");
		fill($hogs[-1], 100_000 * $i);
	}
	for my $user (qw(modest hog1))
	{
		my $client = connect_to($node, user => $user);
		is(scalar(grep { $client->error("LISTEN c$_") } 1 .. 16), 0, "$user, in a full registry");
		is($client->sqlstate("SELECT fastnotify_listen('jobs', '$user')"),
			'00000', '... and a group');
		is($client->sqlstate('LISTEN c17'), '54000', '... and no more');
		$admin->query('NOTIFY c16');
		is(texts($client->wait_notifications), 'c16:', '... and they work');
	}
};

done_testing();
