# Each setting's definition, its refusal of wrong values, and its reload.

use v5.36;
use List::Util qw(pairkeys pairvalues sum0);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Test;

# Context, unit, default, minimum, another good value, and a bad one.
my %SETTINGS = (
	accelerate => [ 'user', '', 'on', '', 'off', 'maybe' ],
	couriers => [ 'sighup', '', 1, 0, 2, '1MB' ],
	group_channels => [ 'user', '', '', '', 'jobs, b*', 'n' x 64 ],
	heartbeat => [ 'user', 'ms', 0, 0, '1h', '1MB' ],
	max_durable_backlog => [ 'sighup', 'kB', '8GB', 64, '3MB', '5s' ],
	max_queue_size => [ 'sighup', 'kB', '8GB', 1024, '2MB', '5s' ],
	max_registry_memory => [ 'postmaster', 'kB', '64MB', 64, '1MB', 'lots' ],
	max_subscription_backlog => [ 'sighup', 'kB', '1GB', 64, '3MB', '5s' ],
	max_subscriptions => [ 'postmaster', '', 4096, 1, 7, '1MB' ],
	max_subscriptions_per_role => [ 'sighup', '', 1000, 0, 2, '1MB' ],
	max_worker_groups => [ 'postmaster', '', 4096, 1, 7, '1MB' ],
	on_queue_full => [ 'sighup', '', 'error', '', 'disconnect', 'drop' ],
	queue_memory => [ 'postmaster', 'kB', '64MB', 1024, '2MB', '5s' ],
	replicate_channels => [ 'sighup', '', '', '', 'a, b*', 'n' x 256 ],
	subscription_idle_timeout => [ 'sighup', 's', '1h', 1, '5min', '1MB' ],);

my $node = new_node();
my $admin = connect_to($node);
$admin->query('CREATE ROLE plain LOGIN');
my $plain = connect_to($node, user => 'plain');
my $listener = listener_on($node, 'a');
my $reference = slurp_file('docs/reference.md');

is($admin->query(<<~'SQL'), join("\n", sort keys %SETTINGS), 'these are all the settings');
	SELECT substr(name, 12) FROM pg_settings WHERE name ~ '^fastnotify\.' ORDER BY name COLLATE "C"
	SQL
like(
	$admin->error('SET fastnotify.acelerate = on')->{detail},
	qr/reserved prefix/,
	'a typo is refused');

for my $short (sort keys %SETTINGS)
{
	my ($context, $unit, $default, $minimum, $good, $bad) = @{ $SETTINGS{$short} };
	my $name = "fastnotify.$short";
	my $column =
	  sub ($what) { $admin->query("SELECT $what FROM pg_settings WHERE name = '$name'") };

	subtest $name => sub {
		is($column->('context, unit, min_val'),
			"$context|$unit|$minimum", 'context, unit and minimum');
		is($admin->query("SHOW $name"), $default, 'default');
		like($column->('short_desc'), qr/^[A-Z].{20,}\.$/, 'description');
		my $documented = $default eq '' ? 'none' : $default;
		like($reference, qr/^\| `$short` \| `?$documented`? \|/m, 'the reference has this default');

		my @beyond = $minimum eq '' ? () : ($minimum - 1, $column->('max_val::bigint + 1'));
		for my $value ($bad, @beyond)
		{
			my $error = $admin->error("ALTER SYSTEM SET $name = '$value'");
			like(
				"$error->{sqlstate} $error->{message}",
				qr/^22023 .*"\Q$name\E"/,
				"$value is refused by name");
		}
		is($plain->sqlstate("SET $name = '$good'"), $context eq 'user' ? '00000' : '55P02', 'SET');

		$admin->query("ALTER SYSTEM SET $name = '$good'");
		$node->reload;
		if ($context eq 'postmaster')
		{
			wait_until('a restart is pending', sub { $column->('pending_restart') eq 't' });
			is($listener->query("SHOW $name"), $default, 'a reload leaves it for the restart');
		}
		else
		{
			ok(wait_for_query($listener, "SHOW $name", $good), 'a reload reaches a listener');
		}
		$admin->query("NOTIFY a, '$short'");
		is(texts($listener->wait_notifications, $listener->drain),
			"a:$short", 'the listener still hears');
	};
}

subtest 'the shared memory that the reference states' => sub {
	my $plain_node = new_node('plain', start => 0);
	my @sizes = map {
		(
			run_command(
				[
					qw(postgres -C shared_memory_size -D), $plain_node->data_dir,
					'-c', "shared_preload_libraries=$_"
				]))[0]
	} 'fastnotify', '';
	my ($stated) = $reference =~ /reserves about (\d+) MB/;
	cmp_ok(abs($sizes[0] - $sizes[1] - $stated), '<=', 10,
		"@sizes MB with and without the library");
	cmp_ok($sizes[0] - $sizes[1], '<=', 200, '... which differ by 200 MB at most');

	# The mappings for the limits take memory only when they are used.
	$plain_node->start;
	my ($postmaster) = slurp_file($plain_node->data_dir . '/postmaster.pid') =~ /^(\d+)/;
	my @mappings =
	  slurp_file("/proc/$postmaster/smaps") =~
	  m{ rw-s .* /dev/zero.*\nSize: +(\d+) kB(?s:.*?)\nRss: +(\d+)}g;
	my ($mapped, $touched) = (sum0(pairkeys @mappings) / 1024, sum0(pairvalues @mappings) / 1024);
	($stated) = $reference =~ /mappings of their own, about (\d+) MB/;
	cmp_ok(abs($mapped - $sizes[0] - $stated), '<=', 15, "$mapped MB are mapped in all");
	cmp_ok($touched, '<=', 50, '... and little is touched at the start');
	$plain_node->stop;
};

subtest 'the reloaded limits act' => sub {
	wait_for_query($plain, 'SHOW fastnotify.subscription_idle_timeout', '5min');
	is(
		join(' ', map { $plain->sqlstate("SELECT fastnotify_subscribe('$_', '{b}')") } 1 .. 3),
		'00000 00000 54000',
		'max_subscriptions_per_role');

	$listener->query('BEGIN');
	$plain->query("SELECT fastnotify_notify('a', repeat('x', 100000))") for 1 .. 30;
	is($listener->finish->{error}{sqlstate}, '54000', 'max_queue_size and on_queue_full');
};

subtest 'a restart' => sub {
	$node->restart;
	$admin = connect_to($node);
	is($admin->query("SHOW fastnotify.$_"), $SETTINGS{$_}[4], $_) for sort keys %SETTINGS;
	is($admin->query('SELECT memory_limit, registry_limit FROM pg_stat_fastnotify'),
		'2097152|1048576', 'the memory has the new sizes');
};

subtest 'a wrong value in the file' => sub {
	$admin->query('ALTER SYSTEM RESET ALL');
	$node->append_conf('postgresql.conf', 'fastnotify.queue_memory = 1kB');
	$node->restart;
	like(
		slurp_file($node->logfile),
		qr/WARNING: .*range for parameter "fastnotify.queue_memory"/,
		'is logged');
	is(connect_to($node)->query('SHOW fastnotify.queue_memory'), '64MB', 'and the default holds');
};

subtest 'all at their minimum' => sub {
	$node->append_conf('postgresql.conf', "fastnotify.$_ = $SETTINGS{$_}[3]")
	  for grep { $SETTINGS{$_}[3] ne '' } sort keys %SETTINGS;
	$node->restart;
	$listener = listener_on($node, 'a');
	connect_to($node)->query("NOTIFY a, 'small'");
	is(texts($listener->wait_notifications), 'a:small', 'the server starts and delivers');
};

$node->stop;
done_testing();
