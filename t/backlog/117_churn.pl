# long
# Connections that connect, listen and leave, over and over, while others send.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Test;

my ($CONNECTIONS, $ROUNDS) = (1000, 3);

# The usual soft limit is 1024 files.
system 'prlimit', '--pid', $$, '--nofile=' . ($CONNECTIONS + 100) . ':';
my $node = new_node('main', conf => <<~"CONF");
	max_connections = @{[ $CONNECTIONS + 20 ]}
	fastnotify.queue_memory = 1MB
	CONF
my $sender = connect_to($node);
my $steady = listener_on($node, 'steady');

my $noise = connect_to($node);
$noise->start(<<~'SQL');
	DO $$ BEGIN
		FOR n IN 0 .. 1000000 LOOP
			PERFORM fastnotify_notify('noise' || n % 100), pg_sleep(0.02);
			COMMIT;
		END LOOP;
	END $$
	SQL

my @LEAVINGS = (
	sub ($client) { $client->disconnect },
	sub ($client) { close $client->handle },
	sub ($client) { kill TERM => $client->pid },
	sub ($client) { $client->start('UNLISTEN *')->disconnect },
	sub ($client) { $client->start('BEGIN')->disconnect });

sub join_in ($i)
{
	my $client = connect_to($node);
	$client->start(
		"SELECT fastnotify_listen(c) FROM unnest('{all, own$i, noise@{[ $i % 100 ]}}'::text[]) c");
	return $client;
}

sub next_signals ($client, $count)
{
	my @got;
	push @got, grep { $_->{channel} !~ /^noise/ } $client->wait_notifications while @got < $count;
	return texts(@got);
}

my @clients;
for my $round (1 .. $ROUNDS)
{
	# A hundred at a time leave with something on its way, and others take their places.
	for (my $first = 0; $first < $CONNECTIONS; $first += 100)
	{
		my @places = $first .. $first + 99;
		my @old = grep { defined } @clients[@places];
		$sender->start("SELECT fastnotify_notify('own' || i, 'stale') "
			  . "FROM generate_series($places[0], $places[-1]) i");
		$LEAVINGS[ $_ % @LEAVINGS ]->($old[$_]) for 0 .. $#old;
		$sender->finish_query;
		wait_for_exit($_) for @old;
		$clients[$_] = join_in($_) for @places;
		$_->finish_query for @clients[@places];
	}
	$sender->query("SELECT fastnotify_notify('all', '$round');"
		  . "SELECT fastnotify_notify('own' || i, '$round') FROM generate_series(0, $#clients) i");
	my @wrong = grep { next_signals($clients[$_], 2) ne "all:$round own$_:$round" } 0 .. $#clients;
	is("@wrong", '', "round $round: each gets its own, and nothing of those before it");

	send_series($sender, 'steady', 10);
	series_ok($steady, 10, 'a listener that stays is served');
}

$noise->cancel;
is($noise->finish->{error}{sqlstate}, '57014', 'the other sender has not failed');
baseline_ok($node, 'all have left', $steady, @clients);

done_testing;
