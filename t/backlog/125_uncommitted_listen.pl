# A listen that has yet to commit makes no sender fail.  It loses its backlog, and cannot commit.

use v5.36;

use File::Path qw(make_path);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Test;

my $node = faulty_node('main', conf => 'fastnotify.max_queue_size = 4MB');
my $sender = connect_to($node);

# Sends more than the queue holds, and returns the SQLSTATE.
sub flood ($channel)
{
	return $sender->sqlstate(series_sql($channel, 6000, batch => 50));
}

sub open_listen ($sql)
{
	my $client = connect_to($node);
	$client->query("BEGIN; $sql");
	return $client;
}

for my $on_full (qw(disconnect error))
{
	reconfigure($node, on_queue_full => $on_full);
	$sender = connect_to($node);
	for my $listen ('LISTEN c', "SELECT fastnotify_listen('c')",
		"SELECT fastnotify_listen_prefix('')")
	{
		my @clients = map { open_listen($listen) } 1, 2;
		is(flood('c'), '00000', "$listen, on_queue_full = $on_full: no sender fails");
		is($_->sqlstate('COMMIT'), '54000', '... but the commit does') for @clients;
		is(texts($clients[0]->drain), '', '... and nothing is heard');
		like(
			slurp_file($node->logfile),
			qr/LOG:  discarded .* PID @{[ $clients[0]->pid ]}\n/,
			'... as the log has said');

		$clients[0]->query($listen);
		$sender->query("NOTIFY c, 'again'");
		is(texts($clients[0]->drain), 'c:again', 'the connection can listen again');
		baseline_ok($node, $listen, @clients);
	}
}

for my $undo ('ROLLBACK TO s', 'UNLISTEN c')
{
	my $client = connect_to($node);
	$client->query('LISTEN old');
	$client->query('BEGIN; LISTEN new; SAVEPOINT s; LISTEN c');
	$sender->query('NOTIFY old');
	is(flood('c'), '00000', 'no sender fails beside other listens');
	$sender->query('NOTIFY new');
	is($client->sqlstate("$undo; COMMIT"), '00000', "... and after $undo the commit works");
	is(texts($client->drain), 'old: new:', '... and the others have lost nothing');
	baseline_ok($node, $undo, $client);
}

{
	my $stuck = stuck_listener($node, 'a');
	my $innocent = open_listen('LISTEN b');
	$sender->query('NOTIFY b');
	is(flood('a'), '54000', 'a committed listen keeps its backlog');
	$innocent->query('COMMIT');
	is(texts($innocent->drain), 'b:', '... and so does an open one that is not in the way');

	my $client = open_listen('LISTEN c');
	is(flood('c'), '00000', 'in the headroom too, an open listen makes no sender fail');
	is($client->sqlstate('COMMIT'), '54000', '... and cannot commit');
	baseline_ok($node, 'beside a laggard', $stuck, $innocent, $client);
}

{
	my $client = arm(open_listen('LISTEN c'), pause => 'pre-commit');
	wait_paused($node, $client->start('COMMIT'));
	my ($accepted) = fill_queue($sender, 'c');
	resume($node, $client)->finish_query;
	series_ok($client, $accepted, 'a listen that has begun to commit loses nothing');
	baseline_ok($node, 'committing', $client);
}

{
	my $directory = spill_directory($node);
	my $client = open_listen('LISTEN c');
	make_path($directory);
	chmod 0500, $directory or BAIL_OUT("could not change $directory: $!");
	is(flood('c'), '00000', 'no sender fails if the backlog cannot be written to disk');
	is($client->sqlstate('COMMIT'), '54000', '... but the commit does');
	chmod 0700, $directory or BAIL_OUT("could not change $directory: $!");
	baseline_ok($node, 'no disk', $client);
}

done_testing();
