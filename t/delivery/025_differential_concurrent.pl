# Random scripts with slow commits, unlistens, open transactions and wide sends have the same
# outcomes on a stock server and with fastnotify.
#
# A slow commit is held until some step has to wait for it.  In core that is the next sender, so
# commits end one by one.  With fastnotify they pile up, and notifications arrive later.  So what
# is compared is what a client can rely on: each step's error and warnings, that it has heard itself
# and the channels that it has left, and in the end all that it has heard, in order.
#
# FASTNOTIFY_SEEDS, such as "7" or "1 2 3", replaces the usual seeds.

use v5.36;

use List::Util qw(any uniq);
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $CONNECTIONS = 4;
my $STEPS = 200;
my @CHANNELS = map { "a_channel_with_a_name_as_long_as_a_uuid_$_" } 1 .. 3;

my $stock = new_node('stock', preload => '', extension => 0, conf => holding_conf());
my $node = new_node('main', conf => holding_conf() . 'fastnotify.max_queue_size = 8MB');

sub pick (@choices) { return $choices[ rand @choices ]; }

# A send on one channel, or on all and on 150 more.
sub send_sql ($channel, $payload)
{
	return "NOTIFY $channel, '$payload'" if $channel ne 'wide';
	return "SELECT count(pg_notify('@{[ $CHANNELS[0] =~ s/1$//r ]}' || n, '$payload'))"
	  . ' FROM generate_series(1, 150) n';
}

# A step is { who, sql }.  If it has "slow", another connection is then in the middle of
# committing that, and this one sends on the same channels.
sub random_script ($seed)
{
	srand $seed;
	my (@script, @in_block);
	for my $n (1 .. $STEPS)
	{
		my $who = int rand $CONNECTIONS;
		my $channel = pick(@CHANNELS, 'wide');
		my $listened = pick(@CHANNELS);
		my $sql = pick(
			("LISTEN $listened") x 6,
			("UNLISTEN $listened") x 3,
			(send_sql($channel, "step $n")) x 6,
			'UNLISTEN *',
			'SELECT 1',
			$in_block[$who] ? (('COMMIT') x 6, 'ROLLBACK', 'SELECT 1/0') : ('BEGIN') x 2,
			'DISCARD ALL');
		my $step = { who => $who, sql => $sql };
		$step->{slow} = send_sql($channel, "before $n")
		  if !$in_block[$who] && $sql =~ /step/ && rand() < 0.7;
		$in_block[$who] = $sql eq 'BEGIN' if $sql =~ /^(BEGIN|COMMIT|ROLLBACK)$/;
		push @script, $step;
	}
	return @script, map { { who => $_, sql => 'COMMIT' } } grep { $in_block[$_] } keys @in_block;
}

# Runs a statement to its end, and for that lets go of the slow commits if it must.
sub run_beside ($run, $client, $sql)
{
	$client->start($sql);
	if (@{ $run->{held} } && is_blocked($run->{observer}, $client))
	{
		$run->{waits}{ $sql =~ /NOTIFY|pg_notify/ ? 'send' : $sql =~ s/ .*//r }++;
		release_commit($_) for splice @{ $run->{held} };
	}
	return $client->finish;
}

# Returns what a connection has heard, with these.  Left out is what was sent while it did not listen,
# such as during the transaction of its LISTEN, which core may or may not deliver.
sub heard ($run, $who, @new)
{
	my $heard = $run->{heard}[$who] //= [];
	push @$heard, grep { $run->{listened}{ $_->{payload} }[$who]{ $_->{channel} } } @new;
	return @$heard;
}

sub run_step ($run, $step)
{
	my ($who, $client) = ($step->{who}, $run->{clients}[ $step->{who} ]);
	push @{ $run->{held} }, hold_commit($run->{server}, $step->{slow}) if $step->{slow};
	push @{ $run->{sent}[$who] }, "$step->{sql} @{[ $step->{slow} // '' ]}" =~ /'(\w+ \d+)'/g;

	my $result = run_beside($run, $client, $step->{sql});

	# From PostgreSQL 19 on, core can be a moment late if the sender before had yet to signal.
	my @in_time = $run->{server} == $stock ? $client->drain : $client->take_notifications;
	if ($result->{status} eq 'I')
	{
		$run->{listens}[$who] =
		  { map { $_ => 1 } split /\n/, $client->query('SELECT pg_listening_channels()') };
		$run->{listened}{$_} = [ @{ $run->{listens} } ] for splice @{ $run->{sent}[$who] };
	}
	my @due = grep { $_->{pid} == $client->pid || !$run->{listens}[$who]{ $_->{channel} } }
	  heard($run, $who, @in_time);
	my @sqlstates = map { $_->{sqlstate} } $result->{error} // (), @{ $result->{notices} };
	return join ' ', $result->{status}, @sqlstates, texts(@due);
}

# Returns the outcome of each step and what each connection has heard, and which statements waited.
sub run_script ($server, @script)
{
	my $run = { server => $server, observer => connect_to($server), held => [], waits => {} };
	$run->{clients} = [ map { connect_to($server) } 1 .. $CONNECTIONS ];
	$run->{listens} = [ map { {} } 1 .. $CONNECTIONS ];

	my @outcomes = map { "$_->{who}: $_->{sql}: " . run_step($run, $_) } @script;
	release_commit($_) for @{ $run->{held} };
	push @outcomes,
	  map { texts(heard($run, $_, $run->{clients}[$_]->drain)) } 0 .. $CONNECTIONS - 1;
	return \@outcomes, $run->{waits};
}

my (@expected, %waits);
for my $seed (split ' ', $ENV{FASTNOTIFY_SEEDS} // '1 2')
{
	my @script = random_script($seed);
	my ($expected) = run_script($stock, @script);
	my ($got, $waits) = run_script($node, @script);
	is_deeply($got, $expected, "seed $seed");
	push @expected, @$expected;
	$waits{$_} += $waits->{$_} for keys %$waits;
}
ok((any { /: [IE] \d{5}/ } @expected), 'some steps fail');
ok($waits{send} && $waits{UNLISTEN}, 'some senders and unlistens wait') or diag explain \%waits;
is($waits{$_}, undef, "$_ never waits") for qw(SELECT BEGIN);

# Returns the SQLSTATEs of sends of three times the queue's size, beside listens that never commit.
sub refusals ($server)
{
	my @forgetful = map { connect_to($server) } @CHANNELS;
	$forgetful[$_]->query("BEGIN; LISTEN $CHANNELS[$_]") for keys @CHANNELS;
	my $sender = connect_to($server);
	return uniq map {
		$sender->sqlstate("SELECT count(pg_notify('$CHANNELS[$_ % 3]', rpad(n::text, 7000)))"
			  . ' FROM generate_series(1, 30) n')
	} 1 .. 120;
}
is_deeply([ refusals($node) ], [ refusals($stock) ], 'open transactions cause no refusal');

done_testing();
