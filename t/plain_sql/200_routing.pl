# Every SQL-level sender reaches every kind of listener once, whatever the setting.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);

my %listeners = (
	'LISTEN' => ['LISTEN ch'],
	'fastnotify_listen' => ["SELECT fastnotify_listen('ch')"],
	'a prefix' => ["SELECT fastnotify_listen_prefix('c')"],
	'a worker group' => ["SELECT fastnotify_listen('ch', 'workers')"],
	'LISTEN, then fastnotify_listen' => [ 'LISTEN ch', "SELECT fastnotify_listen('ch')" ],
	'fastnotify_listen, then LISTEN' => [ "SELECT fastnotify_listen('ch')", 'LISTEN ch' ],
	'both at once' => ["LISTEN ch; SELECT fastnotify_listen('ch')"],
	'LISTEN and a prefix' => [ 'LISTEN ch', "SELECT fastnotify_listen_prefix('c')" ],
	'LISTEN without acceleration' => [ 'SET fastnotify.accelerate = off', 'LISTEN ch' ],);
my %clients;

for my $kind (keys %listeners)
{
	$clients{$kind} = connect_to($node);
	$clients{$kind}->query($_) for @{ $listeners{$kind} };
}
my $after = $admin->query("SELECT fastnotify_subscribe('sub', '{ch}')");

for my $case (
	[ "SELECT fastnotify_notify('ch', 'x')", 'off', '1 fast, 0 core' ],
	[ "SELECT fastnotify_notify('ch', 'x')", 'on', '1 fast, 0 core' ],
	[ "NOTIFY ch, 'x'", 'off', '0 fast, 1 core' ],
	[ "NOTIFY ch, 'x'", 'on', '1 fast, 0 core' ],
	[ "SELECT pg_notify('ch', 'x')", 'off', '0 fast, 1 core' ],
	[ "SELECT pg_notify('ch', 'x')", 'on', '1 fast, 0 core' ])
{
	my ($sql, $setting, $route) = @$case;
	subtest "$sql with acceleration $setting" => sub {
		my $sender = connect_to($node, parameters => { 'fastnotify.accelerate' => $setting });
		is(sent_counts($admin, sub { $sender->query($sql) }), $route, 'route');

		my $expected = [ { pid => $sender->pid, channel => 'ch', payload => 'x' } ];
		for my $kind (sort keys %clients)
		{
			is_deeply([ $clients{$kind}->wait_notifications(1), $clients{$kind}->drain ],
				$expected, "pushed once to $kind");
		}
		my $rows = $admin->rows("SELECT id, payload FROM fastnotify_fetch('sub', '$after')");
		is_deeply([ map { $_->[1] } @$rows ], ['x'], 'a subscription has it once');
		$after = $rows->[-1][0];
	};
}

subtest 'a repeat is folded across the setting and the API' => sub {
	my @sends = (
		"SET LOCAL fastnotify.accelerate = off; NOTIFY ch, 'x'",
		"SET LOCAL fastnotify.accelerate = off; SELECT pg_notify('ch', 'x')",
		"SET LOCAL fastnotify.accelerate = on; NOTIFY ch, 'x'",
		"SELECT fastnotify_notify('ch', 'x')");
	for my $first (@sends)
	{
		for my $second (@sends)
		{
			$admin->query("$first; $second");
			my @heard = map { texts($_->wait_notifications(1), $_->drain) } values %clients;
			is_deeply(\@heard, [ ('ch:x') x @heard ], "$first; $second");
		}
	}
};

subtest 'calls that no hook sees go through core' => sub {
	my $channel = 'tcn';
	my ($plain, $both) = map { core_listener_on($node, $channel) } 1, 2;
	my $native = listener_on($node, $channel);
	$both->query("SELECT fastnotify_listen('$channel')");

	my $sender = accelerated($node);
	$sender->query(<<~'SQL');
		CREATE EXTENSION tcn;
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE TRIGGER t AFTER INSERT OR UPDATE ON t
			FOR EACH ROW EXECUTE FUNCTION triggered_change_notification();
		INSERT INTO t VALUES (1)
		SQL
	$sender->query('UPDATE t SET id = 1') for 1, 2;

	my $expected = join ' ', map { qq{tcn:"t",$_,"id"='1'} } qw(I U U);
	is(texts($plain->wait_notifications(3), $plain->drain), $expected, 'tcn reaches LISTEN');
	is(texts($both->wait_notifications(3), $both->drain), $expected, 'also beside a native listen');
	is(texts($native->drain), '', 'but not a native listen alone');
};

subtest 'by default, a transaction that mixes the functions keeps its order' => sub {
	connect_to($node)
	  ->query("SELECT pg_notify('ch', '1'), fastnotify_notify('ch', '2'), pg_notify('ch', '3')");
	is(texts($clients{$_}->drain), 'ch:1 ch:2 ch:3', $_) for sort keys %clients;
};

subtest 'the setting can come from any level' => sub {
	$admin->query('CREATE ROLE app LOGIN');
	my $route = sub (%options) {
		my $sender = connect_to($node, user => 'app', %options);
		return sent_counts($admin, sub { $sender->query('NOTIFY unheard') });
	};
	is($route->(), '1 fast, 0 core', 'on by default');
	for my $level ('ROLE app', 'DATABASE postgres')
	{
		$admin->query("ALTER $level SET fastnotify.accelerate = off");
		is($route->(), '0 fast, 1 core', $level);
		$admin->query("ALTER $level RESET fastnotify.accelerate");
	}

	$admin->query('ALTER SYSTEM SET fastnotify.accelerate = off');
	$node->reload;
	wait_for_query($admin, 'SHOW fastnotify.accelerate', 'off');
	is($route->(), '0 fast, 1 core', 'the cluster');
	is(
		$route->(parameters => { options => '-c fastnotify.accelerate=on' }),
		'1 fast, 0 core',
		'a connection overrides it');
};

done_testing();
