# long
# The upgrade from 1.1 as it goes in production: senders, listeners, takers and dumps run all the
# while, and one standby is forgotten.

use v5.36;
use IPC::Run;
use POSIX qw(_exit);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

use Fastnotify::Install;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

plan skip_all => '1.1 does not build on PostgreSQL 19 as it was branched' if server_major() >= 19;

my $UPDATE = 'ALTER EXTENSION fastnotify UPDATE';
my $directory = temporary_directory();

# The primary's installation gets the new version, and its copy keeps the old one.
my ($upgraded, $programs) = stage_release(release_sources('1.1'));
my $forgotten = temporary_directory();
must('cp', '-a', "$upgraded/.", $forgotten);

sub with_programs ($path, $code)
{
	local $ENV{PATH} = "$path:$ENV{PATH}";
	return $code->();
}

my $primary = with_programs($programs, sub { new_primary('primary', 'jobs, rows.*') });
connect_to($primary)->query('CREATE DATABASE shop');
my $standby =
  with_programs($programs =~ s/^\Q$upgraded/$forgotten/r, sub { standby_of($primary, 'standby') });
my $fresh = new_node('fresh');

sub in_shop ($node, @options) { return connect_to($node, database => 'shop', @options); }

connect_to($_)->query('CREATE ROLE app LOGIN; CREATE ROLE guest LOGIN') for $primary, $fresh;
in_shop($primary)->query(<<~'SQL');
	CREATE EXTENSION fastnotify;
	CREATE TABLE orders (sender integer, number integer, PRIMARY KEY (sender, number));
	CREATE TABLE handled (job text);
	CREATE TABLE seen (event text);
	GRANT ALL ON ALL TABLES IN SCHEMA public TO app;
	GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app;
	SELECT fastnotify_grant('listen', 'jobs', 'app'), fastnotify_grant('notify', 'jobs', 'app'),
	       fastnotify_watch('orders', 'rows.{sender}');
	SET ROLE app;
	SELECT fastnotify_subscribe_durable('work', '{jobs}'),
	       fastnotify_subscribe_durable('changes', '{rows.1, rows.2}');
	SQL

my @children;
END { kill KILL => @children; }

# Runs code again and again in a process of its own, with a connection that it renews when the
# server has closed it.  Any other error is written down.
sub keep_doing ($code)
{
	my $pid = fork // die "fork: $!\n";
	return push @children, $pid if $pid;
	local @SIG{qw(__DIE__ PIPE)} = ('DEFAULT', 'IGNORE');
	until (-e "$directory/stop")
	{
		my $client = eval { in_shop($primary, user => 'app') };
		my %state;
		my $stopped = eval {
			while ($client && !-e "$directory/stop") { $code->($client, \%state); sleep 0.01; }
			1;
		};
		append_to_file("$directory/errors", $@)
		  if !$stopped && $@ !~ /57P01|closed|reset by peer|Broken pipe/;
		sleep 0.02;
	}
	return _exit(0);
}

for my $sender (1, 2)
{
	keep_doing(
		sub ($client, $) {
			$client->query(<<~"SQL");
				WITH new AS (INSERT INTO orders SELECT $sender, coalesce(max(number), 0) + 1
				             FROM orders WHERE sender = $sender RETURNING *)
				SELECT pg_notify('jobs', sender || ' ' || number) FROM new
				SQL
		});
}

# Returns a statement that moves some of a subscription's backlog into a table.
sub handle ($table, $name, $count)
{
	return "INSERT INTO $table SELECT payload FROM fastnotify_take('$name', $count)";
}

# The takers send too, as a job that starts another does, and keep their transactions open a little.
for my $work (handle(handled => 'work', 1), handle(handled => 'work', 1),
	handle(seen => 'changes', 3))
{
	keep_doing(
		sub ($client, $) {
			$client->query($_)
			  for "BEGIN; NOTIFY progress; $work", 'SELECT pg_sleep(0.01)', 'COMMIT';
		});
}

keep_doing(
	sub ($client, $last) {
		$client->query('LISTEN jobs') unless $last->{listens}++;
		for ($client->poll_notifications(0.05))
		{
			my ($sender, $number) = split ' ', $_->{payload};
			die "heard $number after $last->{$sender}\n"
			  if $number != ($last->{$sender} //= $number - 1) + 1;
			$last->{$sender} = $number;
			append_to_file("$directory/heard", '.');
		}
		$client->query('SELECT');
	});

sub work_goes_on ($when)
{
	my $client = in_shop($primary);
	my $heard = -s "$directory/heard" || 0;
	my $goal = $client->query('SELECT count(*) + 40 FROM handled');
	wait_until('the listener hears', sub { (-s "$directory/heard" || 0) > $heard + 20 });
	return ok(wait_for_query($client, "SELECT count(*) >= $goal FROM handled"),
		"work goes on $when");
}

# Tests that each order has been handled once, or is still in the backlog, and that the rule holds.
sub is_whole ($node, $name)
{
	my $app = in_shop($node, user => 'app');
	for my $work (handle(handled => 'work', 10_000), handle(seen => 'changes', 10_000))
	{
		1 while $app->run($work)->{tags}[0] ne 'INSERT 0 0';
	}
	is($app->query(<<~'SQL'), 't|t|t', "$name: each job and each event is there once");
		SELECT count(*) > 0,
		       array_agg(job ORDER BY job) = ARRAY(SELECT job FROM handled ORDER BY 1),
		       array_agg(job ORDER BY job) = ARRAY(SELECT concat(event::json #>> '{key,sender}', ' ',
		                                                         event::json #>> '{key,number}')
		                                           FROM seen ORDER BY 1)
		FROM (SELECT sender || ' ' || number FROM orders) o (job)
		SQL
	is(in_shop($node, user => 'guest')->sqlstate('LISTEN jobs'), '42501', 'and the rule holds');
	return;
}

sub dump_command ($name, @options)
{
	return ('pg_dump', @options, '-f', "$directory/$name", '-d', $primary->connstr('shop'));
}

work_goes_on('with the old library');
must(dump_command('old', '-Fc'));
must(dump_command('old_parallel', '-Fd', '-j3'));

install_over($upgraded);
work_goes_on('with the new files');
with_programs($programs, sub { $primary->restart });
work_goes_on('with the new library');
must(dump_command('between', '-Fd', '-j3'));

for (1 .. 20)
{
	in_shop($primary)->query("BEGIN; $UPDATE; ROLLBACK");
	sleep 0.02;
}
work_goes_on('after updates that were rolled back');

subtest 'the update beside a dump' => sub {
	my ($admin, $observer) = map { in_shop($primary) } 1, 2;

	# This dump stops before it comes to the extension's tables, because nobody reads its output.
	$observer->query('CREATE TABLE bulk AS SELECT generate_series(1, 100000)');
	my $dump =
	  IPC::Run::start([ qw(pg_dump -Fc -Z0 -d), $primary->connstr('shop') ], '>', \my $bytes);
	wait_for_query($admin,
		"SELECT count(*) FROM pg_stat_activity WHERE query ^@ 'COPY public.bulk'", 1);

	$admin->start($UPDATE);
	wait_for_event($observer, $admin, 'virtualxid');
	work_goes_on('while the update waits for the dump');
	ok((attempt(dump_command('beside', '-Fd', '-j3')))[0], 'and so does a parallel dump');

	ok($dump->finish, 'the dump succeeds');
	append_to_file("$directory/during", $bytes);
	is($admin->finish->{error}, undef, 'and then the update');
};

work_goes_on('after the update');
must(dump_command('new', '-Fd', '-j3'));
append_to_file("$directory/stop", '');
waitpid shift @children, 0 while @children;
is(-e "$directory/errors" ? slurp_file("$directory/errors") : '', '', 'no client had an error');
is_whole($primary, 'the primary');

for my $restore (
	[ old => '-1' ],
	[ old_parallel => '-j4' ],
	[ between => '-j4' ],
	[ during => '-j4' ],
	[ new => '-j4' ])
{
	my ($name, $option) = @$restore;
	connect_to($fresh)->query($_)
	  for 'DROP DATABASE IF EXISTS shop WITH (FORCE)', 'CREATE DATABASE shop';
	must('pg_restore', '--exit-on-error', $option, '-d', $fresh->connstr('shop'),
		"$directory/$name");
	is_whole($fresh, "the dump \"$name\", restored with $option");
}

subtest 'a standby that still has 1.1' => sub {
	my $sender = in_shop($primary);
	my $listen = sub ($channel) {
		catch_up($primary, $standby);
		my $listener = in_shop($standby);
		$listener->query(qq{LISTEN "$channel"});
		return $listener;
	};
	is(connect_to($standby)->sqlstate('SHOW fastnotify.heartbeat'), '42704', 'has the old library');

	my $LONG = 'rows.' . 'n' x 100;
	for my $case (
		[ "a watch's event", 'rows.3', 'INSERT INTO orders VALUES (3, 1)' ],
		[ 'a long name', substr($LONG, 0, 63), "SELECT fastnotify_notify('$LONG', 'long')" ])
	{
		my ($what, $channel, $sql) = @$case;
		my $listener = $listen->($channel);
		$sender->query("SELECT pg_notify('$channel', 'plain')");
		is(texts($listener->wait_notifications), "$channel:plain", 'it serves plain notifications');
		$sender->query($sql);
		like(ending($listener), qr/^FATAL 55000 .*resynchronize/, "$what ends its listener");
		is(texts($listener->take_notifications), '', 'which has not been given it');
	}

	my $listener = $listen->('jobs');
	reconfigure($primary, 'fastnotify.replicate_channels', "jobs, $LONG");
	like(ending($listener), qr/^FATAL /, 'so does a long name in the list');
	isnt(in_shop($standby)->sqlstate('LISTEN jobs'), '00000', 'and no new listener is served');

	reconfigure($primary, 'fastnotify.replicate_channels', 'jobs');
	wait_until('a listener is served',
		sub { ($listener = in_shop($standby))->sqlstate('LISTEN jobs') eq '00000' });
	$sender->query("NOTIFY jobs, 'again'");
	is(texts($listener->wait_notifications), 'jobs:again', 'until that name is gone');
	unlike(slurp_file($standby->logfile), qr/terminated by signal|PANIC/, 'nothing has crashed');
};

$_->stop for $standby, $primary, $fresh;
done_testing();
