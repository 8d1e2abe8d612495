# Bundles are formed and broken all the time, as listens on a few channels begin and end.

use v5.36;

use IO::Select;
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Test;

my $CHANNELS = 6;
my $node = new_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $admin = connect_to($node);
my @ALL = map { "c$_" } 0 .. $CHANNELS - 1;
srand 1;

# With this backlog, single sends look for a host.
my $laggard = stuck_listener($node, 'big');
send_series($admin, 'big', 1, width => 500_000);

# Each listener sits in a transaction, and at its end begins or ends a listen.
subtest 'against a model' => sub {
	my @listeners =
	  map {
		{ client => stuck_listener($node, @ALL), on => { map { $_ => 1 } @ALL }, due => [] }
	  } 1, 2;
	my ($number, @got, @expected) = (0);

	for (1 .. 1500)
	{
		my @sent =
		  map { { channel => $ALL[ rand @ALL ], payload => ++$number } } 0 .. rand(2) * rand(4);
		$admin->query(join ';', map { "NOTIFY $_->{channel}, '$_->{payload}'" } @sent);
		for my $listener (@listeners)
		{
			my ($client, $on, $due) = @$listener{qw(client on due)};
			push @$due, grep { $on->{ $_->{channel} } } @sent;
			next if rand() > 0.1;

			my $channel = $ALL[ rand @ALL ];
			my $verb = ($on->{$channel} = rand() < 0.7) ? 'listen' : 'unlisten';
			$client->query("SELECT fastnotify_$verb('$channel'); COMMIT");
			push @expected, texts(grep { $on->{ $_->{channel} } } splice @$due);
			push @got, texts($client->drain);
			$client->query('BEGIN');
		}
	}
	is_deeply(\@got, \@expected, 'each gets its own, in order');
	$_->{client}->disconnect for @listeners;
	wait_for_exit($_->{client}) for @listeners;
};

subtest 'bundles that are too large for the memory' => sub {
	my $client = stuck_listener($node, @ALL);
	my $before = spill_files($node);
	send_series($admin, "'c' || n % $CHANNELS", 200 * 70, batch => 70);
	cmp_ok(spill_files($node) - $before, '<', 100, 'do not keep a small file each');
	$client->query('COMMIT');
	series_ok($client, 200 * 70, 'all arrive');
	$client->disconnect;
	wait_for_exit($client);
};

subtest 'beside senders' => sub {
	my $COUNT = 12_000;
	my ($steady, $changing) = (stuck_listener($node, @ALL), listener_on($node, @ALL[ 1 .. $#ALL ]));
	my @senders = map {
		connect_to($node)
		  ->start(series_sql("'c' || n % $CHANNELS", $COUNT, width => 40, batch => $_))
	} 1, 3, 200;
	my @heard;

	# It keeps c4 and c5 throughout, and never has c0.
	until (@senders == (() = IO::Select->new(map { $_->handle } @senders)->can_read(0)))
	{
		$changing->query("SELECT fastnotify_$_('c" . (1 + int rand 3) . "')")
		  for qw(unlisten listen);
		push @heard, $changing->take_notifications;
	}
	$_->finish_query for @senders;
	push @heard, $changing->drain;
	$steady->query('COMMIT');
	my @all = $steady->drain;

	for my $sender (@senders)
	{
		is(
			join(' ', map { $_->{payload} =~ tr/.//dr } grep { $_->{pid} == $sender->pid } @all),
			join(' ', 1 .. $COUNT),
			'a steady listener gets all of a sender, in order');
	}
	my $on_steady_channels = sub (@notifications) {
		return join ' ',
		  map { "$_->{pid}:$_->{payload}" } grep { $_->{channel} =~ /c[45]/ } @notifications;
	};
	ok(
		$on_steady_channels->(@heard) eq $on_steady_channels->(@all),
		'a changing one gets the same on the channels that it keeps');
	is(scalar(grep { $_->{channel} eq 'c0' } @heard), 0,
		'... and nothing on one that it never had');
	baseline_ok($node, 'it', $steady, $changing, $laggard);
};

# Each transaction has a quarter of the channels, so its hosts are among the others.  Those that only
# the changing listener has are freed and made again all the time.
subtest 'wide transactions beside changing listens' => sub {
	my ($WIDTH, $COUNT) = (256, 40_000);
	my $call = sub ($verb, $condition) {
		return "SELECT count(fastnotify_$verb(rpad('w' || c, 60 + c % 8, '.')))
		  FROM generate_series(0, $WIDTH - 1) c WHERE $condition;";
	};
	my ($changing, @steady) = map { connect_to($node) } 0 .. 2;
	$steady[$_]->query($call->(listen => "c >> $_ & 1 = 1")) for 0, 1;
	$changing->query($call->(listen => 'c % 3 = 0'));
	my @senders = map {
		connect_to($node)->start(
			series_sql(
				"rpad('w' || n % $WIDTH, 60 + n % 8, '.')", $COUNT,
				width => 8,
				batch => $_))
	} 64, 70;

	# It keeps a third of the channels, has another at times, and never commits a listen on the last.
	until (@senders == (() = IO::Select->new(map { $_->handle } @senders)->can_read(0)))
	{
		my $some = 'c / 32 = ' . int(rand $WIDTH / 32) . ' AND c % 3 = ';
		$changing->query($_)
		  for 'BEGIN; SAVEPOINT s;' . $call->(listen => "$some 2"),
		  'ROLLBACK TO s;' . $call->(rand() < 0.5 ? 'listen' : 'unlisten', "$some 1"), 'COMMIT';
	}
	$_->finish_query for @senders;

	my $check = sub ($name, $must, $may, $client) {
		my @heard = $client->drain;
		for my $sender (@senders)
		{
			my @got = map { $_->{payload} =~ tr/.//dr } grep { $_->{pid} == $sender->pid } @heard;
			my %extra = map { $_ => 1 } grep { $may->($_ % $WIDTH) } @got;
			ok("@got" eq join(' ', grep { $extra{$_} || $must->($_ % $WIDTH) } 1 .. $COUNT),
				"$name listener gets its own, once and in order");
		}
	};
	for my $bit (0, 1)
	{
		$check->('a steady', sub ($c) { $c >> $bit & 1 }, sub ($c) { 0 }, $steady[$bit]);
	}
	$check->('the changing', sub ($c) { $c % 3 == 0 }, sub ($c) { $c % 3 == 1 }, $changing);
	baseline_ok($node, 'it', $changing, @steady);
};

done_testing;
