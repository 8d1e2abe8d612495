# Backlog costs what it holds when listeners have a shared channel and one of their own.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $MB = 1024 * 1024;
my $node = new_node('main', conf => 'max_connections = 220');
my $sender = connect_to($node);

sub held () { return statistic($sender, 'memory_bytes') + spill_bytes($node); }

sub from_proc ($client, $file, $field)
{
	return (slurp_file('/proc/' . $client->pid . "/$file") =~ /^$field:\s+(\d+)/m)[0];
}

sub subscribe_all ($count)
{
	$sender->query(<<~"SQL");
		CREATE TABLE ids AS SELECT g, fastnotify_subscribe('s' || g, ARRAY['everyone', 'user' || g]) id
		FROM generate_series(1, $count) g
		SQL
	return;
}

sub unsubscribe_all ($name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$sender->query("SELECT fastnotify_unsubscribe('s' || g) FROM ids; DROP TABLE ids");
	return baseline_ok($node, $name);
}

sub to_each_user ($count, $payload)
{
	return "SELECT count(pg_notify('user' || g, '$payload')) FROM generate_series(1, $count) g;";
}

{
	subscribe_all(1000);
	for my $round (1 .. 3)
	{
		$sender->query("NOTIFY everyone, '$_'") for 1 .. 101;
		$sender->query(to_each_user(1000, 'own'));
	}
	cmp_ok(held(), '<', 2 * $MB, '1,000 subscriptions hold tiny broadcasts once');
	is($sender->query(<<~'SQL'), 1000, 'each gets its own in their places among them');
		SELECT count(*) FROM ids
		WHERE repeat((SELECT string_agg(n || ' ', '') FROM generate_series(1, 101) n) || 'own ', 3) =
			(SELECT string_agg(payload || ' ', '') FROM fastnotify_fetch('s' || g, id))
		SQL
	unsubscribe_all('tiny broadcasts');
}

{
	subscribe_all(1000);
	my $wide = connect_to($node);
	$wide->query("NOTIFY warm; SELECT fastnotify_notify('unheard', repeat('x', $MB))");
	my $before = from_proc($wide, 'status', 'VmHWM');
	$wide->query(
		"SELECT fastnotify_notify('everyone', repeat('x', $MB));" . to_each_user(1000, ''));
	cmp_ok(held(), '<', 2 * $MB, 'a large broadcast is stored once, beside a message for each');
	cmp_ok(from_proc($wide, 'status', 'VmHWM') - $before, '<', 16 * 1024, '... also in its sender');
	is($sender->query("SELECT length(payload) FROM ids, fastnotify_fetch('s7', id) WHERE g = 7"),
		"$MB\n0", '... and arrives');
	unsubscribe_all('a large broadcast');
}

{
	my @stuck = map { connect_to($node) } 1 .. 200;
	$stuck[ $_ - 1 ]->query("LISTEN everyone; LISTEN user$_; COMMIT; BEGIN") for 1 .. 200;
	for my $round (0 .. 23)
	{
		send_series($sender, 'everyone', 500, from => 1 + 500 * $round, width => 4000);
		$sender->query(to_each_user(200, $round));
	}
	cmp_ok(held(), '<', 1.1 * 12_000 * 4000, '200 LISTEN clients hold 48 MB of broadcasts once');

	my $first = shift @stuck;
	$first->start('COMMIT')->next_message;
	for my $round (0 .. 23)
	{
		next_series_ok(
			$first, 500, "round $round arrives",
			from => 1 + 500 * $round,
			width => 4000);
		is(texts($first->wait_notifications), "user1:$round", '... and then its own');
	}
	baseline_ok($node, 'stuck clients', $first, @stuck);
}

{
	my %after = map { $_ => subscribe($sender, $_, 'bulk') } qw(ahead behind);
	send_range($sender, 'bulk', 1, 200_000, 100);
	my $reader = connect_to($node);
	my $next = sub ($name) {
		$after{$name} = $reader->query(
			"SELECT (array_agg(id))[1000] FROM fastnotify_fetch('$name', '$after{$name}', 1000)");
	};
	$next->('ahead') for 1, 2;
	my $before = from_proc($reader, 'io', 'rchar');
	for (1 .. 198) { $next->($_) for qw(ahead behind); }
	cmp_ok(
		from_proc($reader, 'io', 'rchar') - $before,
		'<',
		3 * 40 * $MB,
		'two readers at different places read each byte about once');
	$sender->query("SELECT fastnotify_unsubscribe('$_')") for keys %after;

	my %seconds;
	for my $count (5000, 50_000)
	{
		my $id = subscribe($sender, 'singly', map { "c$_" } 0 .. 999);
		$sender->query(
			"SELECT count(fastnotify_notify('c' || n % 1000, n::text)) FROM generate_series(1, $count) n"
		);
		my $start = cpu_seconds($reader);
		$reader->query(<<~"SQL");
			DO \$\$ DECLARE after text := '$id'; got int; BEGIN
				FOR n IN 1 .. $count LOOP
					SELECT id, payload INTO after, got FROM fastnotify_fetch('singly', after, 1);
					ASSERT got = n;
				END LOOP;
			END \$\$
			SQL
		$seconds{$count} = cpu_seconds($reader) - $start;
		$sender->query("SELECT fastnotify_unsubscribe('singly')");
	}
	cmp_ok($seconds{50_000}, '<', 40 * $seconds{5000}, 'fetching one at a time is linear');
	baseline_ok($node, 'readers');
}

{
	my @stuck = map { stuck_listener($node, "c$_") } 0 .. 11;
	my $healthy = listener_on($node, 'healthy');
	for my $round (0 .. 9)
	{
		send_series($sender, q{'c' || n % 12}, 1200, width => 8300);
		send_series($sender, 'healthy', 200, width => 20 + 90 * $round);
		$healthy->wait_notifications(200);
	}
	cmp_ok(statistic($sender, 'memory_bytes'),
		'<=', 64 * $MB, 'stalled listeners keep to the memory');
	baseline_ok($node, 'full memory', @stuck, $healthy);

	my @later = map { stuck_listener($node, "c$_") } 0 .. 7;
	send_series($sender, q{'c' || n % 8}, 40, width => $MB);
	is(spill_bytes($node), 0, 'afterwards the memory takes large notifications again');
	baseline_ok($node, 'as good as new', @later);
}

done_testing;
