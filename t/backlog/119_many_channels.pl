# Backlog that is spread over many channels is read about once, and in few calls.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Test;

my $node = new_node('main', conf => 'fastnotify.queue_memory = 4MB');
my $sender = connect_to($node);

# The bytes that a backend has read from files, and the calls for that.
sub reads ($client)
{
	return slurp_file('/proc/' . $client->pid . '/io') =~ /^(?:rchar|syscr): (\d+)/mg;
}

sub window_memory ($client)
{
	return $client->query(
		"SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'fastnotify windows'"
	);
}

sub listen_every ($client, $step, $channels)
{
	return $client->query(
		"SELECT count(fastnotify_listen('c' || g)) FROM generate_series(0, $channels - 1, $step) g"
	);
}

# Each case: the channels, the notifications, how many of them one read must bring, and the series.
my @cases = (
	[ 'many transactions', 300, 60_000, 10, width => 100, batch => 1000 ],
	[ 'one transaction', 300, 36_000, 10, width => 100, batch => 36_000 ],
	[ 'more channels than read ahead', 5000, 60_000, 4, width => 100, batch => 60_000 ],
	[ 'one for each channel', 20_000, 40_000, 20, width => 100, batch => 20_000 ],
	[ 'large payloads', 1500, 3000, 0.25, width => 7900, batch => 750 ]);

# Listens that are not committed keep their channels out of bundles.
my $singly = [ 'single sends', 3000, 60_000, 10, width => 100, batch => 1 ];
for my $case ((map { [ 1, @$_ ] } @cases[ 0, 2 ], $singly), map { [ 0, @$_ ] } @cases)
{
	my ($in_bundles, $name, $channels, $count, $per_read, %series) = @$case;
	my ($all, $some) = map { connect_to($node) } 1, 2;
	$name .= ', in bundles' if $in_bundles;
	$_->query('BEGIN') for $all, $some;
	listen_every($all, 1, $channels);
	listen_every($some, 10, $channels);
	$_->query('COMMIT; BEGIN') for $in_bundles ? ($all, $some) : ();
	send_series($sender, "'c' || n % $channels", $count, %series);

	for my $reader ([ $some, 10 ], [ $all, 1 ])
	{
		my ($client, $step) = @$reader;
		my @before = reads($client);
		$client->start('COMMIT')->next_message;
		next_series_ok(
			$client, $count / $step, "$name: a listener on 1 in $step gets its own", %series,
			from => $step,
			step => $step);
		my ($bytes, $calls) = map { $_ - shift @before } reads($client);
		my $delivered = $count / $step * $series{width};
		note "$bytes bytes in $calls calls for $delivered";
		cmp_ok($bytes, '>', $delivered / 4, '... from disk');
		cmp_ok($bytes, '<=', 2 * $delivered, '... reads at most twice that');
		cmp_ok($calls, '<=', $count / $per_read, '... in few calls') if $step == 1;
		$client->finish;
		cmp_ok(window_memory($client), '<=', 16 * 1024, '... and keeps no memory');
	}
	baseline_ok($node, $name, $all, $some);
}

# Listener i has the channels whose number has bit i.  That makes 63 kinds of channel, of which a
# transaction has one or two each.  Their backlog must still end up in about one stream for each kind.
{
	my @clients = map { connect_to($node) } 0 .. 5;
	$clients[$_]->query(
		"SELECT count(fastnotify_listen('c' || g)) FROM generate_series(0, 12799) g
		  WHERE g >> $_ & 1 = 1") for 0 .. 5;
	$_->query('BEGIN') for @clients;
	send_series($sender, "'c' || n % 12800", 100_000, width => 100, batch => 100);

	my (undef, $before) = reads($clients[0]);
	$clients[0]->start('COMMIT')->next_message;
	next_series_ok($clients[0], 50_000, 'overlapping listeners', width => 100, step => 2);
	cmp_ok((reads($clients[0]))[1] - $before, '<=', 50_000 / 20, '... read in few calls');
	$clients[0]->finish;
	baseline_ok($node, 'overlapping listeners', @clients);
}

# Gives subscriptions a backlog of 100 bytes a row, on so many channels, in transactions of a size.
sub subscriptions_with_backlog ($channels, $batch, @names)
{
	$sender->query(
		"SELECT fastnotify_subscribe('$_', array(SELECT 'c' || generate_series(0, $channels - 1)))")
	  for @names;

	# Single sends are to stay on their own channels.
	my $bystander = connect_to($node);
	$bystander->query('BEGIN');
	listen_every($bystander, 1, $channels) if $batch == 1;
	send_series($sender, "'c' || n % $channels", 60_000, width => 100, batch => $batch);
	$bystander->query('ROLLBACK');
	return @names;
}

# Lets each client take from each subscription in turn, and returns the bytes read for one delivered.
sub take_in_turn ($clients, $names, $rows, $rounds)
{
	my $ratio = 0;
	my $delivered = 0;
	$ratio -= (reads($_))[0] for @$clients;
	for my $client ((@$clients) x $rounds)
	{
		$delivered += 100 * $client->query("SELECT count(*) FROM fastnotify_take('$_', $rows)")
		  for @$names;
	}
	$ratio += (reads($_))[0] for @$clients;
	note "$ratio bytes for $delivered";
	return $ratio / $delivered;
}

{
	my @names = subscriptions_with_backlog(300, 1, map { "s$_" } 1 .. 12);
	my $reader = connect_to($node);
	cmp_ok(take_in_turn([$reader], \@names, 300, 150),
		'<=', 2, 'twelve subscriptions in turn are read at most twice');

	$sender->query("SELECT fastnotify_unsubscribe('$_')") for @names[ 2 .. $#names ];
	$sender->query("SELECT count(*) FROM fastnotify_take('s2', 10000)") for 1 .. 3;
	$reader->query("SELECT count(*) FROM fastnotify_take('s1', 10000)") for 1 .. 3;
	cmp_ok(window_memory($reader), '<=', 16 * 1024, '... and ended or emptied ones keep no memory');
	$sender->query("SELECT fastnotify_unsubscribe('$_')") for qw(s1 s2);
}

for my $case ([ 300, 60_000, 30 ], [ 300, 1, 300 ], [ 30, 1, 600 ])
{
	my ($channels, $batch, $rows) = @$case;
	my @names = subscriptions_with_backlog($channels, $batch, 'shared');
	my @takers = map { connect_to($node) } 1 .. 8;
	$_->query("SELECT count(*) FROM fastnotify_take('shared', 1)") for @takers;
	cmp_ok(take_in_turn(\@takers, \@names, $rows, 12), '<=', 2,
		"eight takers of $rows rows on $channels channels, sent $batch at a time, read at most twice"
	);
	$sender->query("SELECT fastnotify_unsubscribe('shared')");
}

done_testing;
