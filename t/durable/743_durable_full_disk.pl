# long
# There is a way out when the log of durable subscriptions has filled the disk.

use v5.36;
use File::Temp qw(tempdir);

# The disk is a small tmpfs, which an ordinary user can mount in namespaces of its own.
BEGIN
{
	if (!$ENV{FASTNOTIFY_SMALL_DISK})
	{
		my $disk = tempdir(CLEANUP => 1);
		my @enter = (
			qw(unshare --map-root-user --mount sh -c),
			'mount -t tmpfs -o size=48m tmpfs "$0" && exec unshare "$@"',
			$disk, "--map-user=$>", '--map-group=' . (0 + $)));
		if (system(@enter, 'true') != 0)
		{
			say '1..0 # SKIP cannot mount a tmpfs in a user namespace';
			exit;
		}
		local $ENV{FASTNOTIFY_SMALL_DISK} = $disk;
		exit(system(@enter, $^X, (map { "-I$_" } @INC), $0) != 0);
	}
}

use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Failures;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $disk = $ENV{FASTNOTIFY_SMALL_DISK};
my $node = new_node('main', extension => 0);
mkdir "$disk/space" or die $!;
connect_to($node)->query($_)
  for "CREATE TABLESPACE small LOCATION '$disk/space'",
  'CREATE DATABASE small TABLESPACE small STRATEGY file_copy';
my $client = connect_to($node, database => 'small');
$client->query('CREATE EXTENSION fastnotify');

# Something else takes whatever is left.
sub fill_rest ()
{
	open my $file, '>>', "$disk/filler" or die $!;
	1 while syswrite $file, 'x' x 4096;
	return close $file;
}

# Sends until that fails, and returns the SQLSTATE.
sub fill_log ()
{
	my $sqlstate;
	unlink "$disk/filler";
	subscribe_as(durable => $client, $_, $_) for qw(unread other);
	send_range($client, 'other', 1, 500);
	do
	{
		$sqlstate = $client->sqlstate(
			"SELECT count(pg_notify('unread', lpad(n::text, 1000))) FROM generate_series(1, 1000) n"
		);
		wait_for_no_worker($client);
	} while ($sqlstate eq '00000');
	fill_rest();
	return $sqlstate;
}

# Takes one at a time, and returns how many attempts have failed.
sub take_singly ($count)
{
	return scalar grep { $client->error(take_sql('other', 1)) } 1 .. $count;
}

sub comes_back ()
{
	return eval { wait_for_small_log($client, 8) && wait_for_no_worker($client) };
}

subtest 'dropping the subscription that has filled it' => sub {
	is(fill_log(), '53100', 'senders fail');
	$client->query("SELECT fastnotify_unsubscribe('unread')");
	ok(comes_back(), 'the space comes back');
	is($client->sqlstate("NOTIFY other, '501'"), '00000', 'senders go on');
	is(drain_all($client, 'other'), join(' ', 1 .. 501), 'and another has lost nothing');
};

subtest 'reading' => sub {
	fill_log();
	is(take_singly(400), 1, 'fails once');
	is($client->sqlstate('NOTIFY unread'), '53100', 'senders leave the rest to readers');

	# A worker finds a little too much left to move, and has to come again.
	discard($client, 'unread', 1000) while view_of($client, 'unread', 'pending') > 3000;
	wait_for_no_worker($client);
	1 while discard($client, 'unread', 1000);
	ok(comes_back(), 'the space comes back');
	is(discard($client, 'other'), 101, 'and nothing is lost');
};

subtest 'reading in more transactions than the reserve has room for' => sub {
	fill_log();
	take_singly(200);
	is(
		$client->sqlstate(
				"DO \$\$ BEGIN FOR i IN 1 .. 29000 LOOP"
			  . " PERFORM fastnotify_take('unread', 1); COMMIT; END LOOP; END \$\$"),
		'00000',
		'goes on');
	$client->query("SELECT fastnotify_unsubscribe('unread'), fastnotify_unsubscribe('other')");
	ok(comes_back(), 'the space comes back');
};

subtest 'with rows that are set aside, and more that are blocked' => sub {
	unlink "$disk/filler";
	my $name = outbox($client, 'hooks', 'ordered => true');
	send_keyed($client, $name, 'a0');
	fail_next($client, $name, "'1h'");
	send_range($client, "$name.a", 1, 15_000);
	take($client, $name);
	wait_for_no_worker($client);
	send_range($client, "$name.a", 15_001, 20_000);
	send_keyed($client, $name, 'b1');
	fill_rest();

	my ($failures, @taken) = (0);
	my $try = sub ($sql) {
		my $result;
		$failures++ until $failures > 5 || defined($result = eval { $client->query($sql) });
		return $result // '';
	};
	like($try->(take_sql($name)), qr/^b1/, 'another channel goes on');
	wait_for_no_worker($client);
	is($try->("SELECT fastnotify_discard('$name', id) FROM fastnotify_failed('$name')"),
		't', 'the waiting row can be dropped');
	while (my $some = $try->(take_sql($name, 10))) { push @taken, $some =~ s/#\d+//gr; }
	ok("@taken" eq join(' ', 1 .. 20_000), 'its channel is worked off in order');
	cmp_ok($failures, '<=', 1, 'with one failure at most');
	ok(comes_back(), 'the space comes back');
	$client->query("SELECT fastnotify_unsubscribe('$name')");
};

subtest 'when something else has taken the reserve too' => sub {

	# The disk has no room for recovery to write the earlier logs too.
	$client->query('CHECKPOINT');
	fill_log();
	take_singly(200);
	fill_rest();
	my $offset = -s $node->logfile;
	$client->query("SELECT fastnotify_unsubscribe('unread')");
	$node->wait_for_log(qr/No space left/, $offset);
	ok(eval { wait_for_no_worker($client) }, 'the worker gives up');
	$client->query("SELECT fastnotify_unsubscribe('other')");
	ok(comes_back(), 'dropping all subscriptions frees the space');

	subscribe_as(durable => $client, 'new', 'new');
	send_each($client, 'new', 1);

	# Recovery writes the old log again before it comes to the truncation.
	unlink "$disk/filler";
	$node->stop('immediate');
	$node->start;
	is(take(connect_to($node, database => 'small'), 'new'), 1, 'and a new one survives a crash');
};

subtest 'with no worker slot' => sub {
	$node->append_conf('postgresql.conf', "max_worker_processes = 0\n");
	$node->restart;
	$client = connect_to($node, database => 'small');
	fill_log();
	$client->query("SELECT fastnotify_unsubscribe('$_')") for qw(new other unread);
	ok(comes_back(), 'other commits free the space once all subscriptions are dropped');
};

done_testing();
