# Random scripts give the same messages at the same places on a stock server and
# with fastnotify, both through its functions and as accelerated statements.
#
# FASTNOTIFY_SEEDS, such as "7" or "1 2 3", replaces the usual seeds.

use v5.36;

use List::Util qw(any);
use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Test;

my $CONNECTIONS = 4;
my $STEPS = 500;
my @CHANNELS = qw(a b c A);

my $stock = new_node('stock', preload => '', extension => 0);
my $node = new_node();
connect_to($_)->query('CREATE TABLE doomed (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)')
  for $stock, $node;

sub pick (@choices) { return $choices[ rand @choices ]; }

# Scripts are written for core.  Payloads are TRANSACTION.N, with few N for the sake of duplicates.
sub random_action ($transaction)
{
	my ($channel, $payload) = (pick(@CHANNELS), "$transaction." . pick(1 .. 3));
	return pick(
		(qq{LISTEN "$channel"}) x 6,
		(qq{UNLISTEN "$channel"}) x 2,
		(qq{NOTIFY "$channel", '$payload'}, "SELECT pg_notify('$channel', '$payload')") x 5,
		"SELECT pg_notify('$channel', '$transaction.' || g % 20) FROM generate_series(1, 30) g",
		'UNLISTEN *');
}

sub random_block ($transaction, $depth = 2)
{
	my @body = map {
		$depth && rand() < 0.3
		  ? random_block($transaction, $depth - 1)
		  : random_action($transaction) =~ s/^SELECT/PERFORM/r
	} 1 .. 3;
	return join '; ', "BEGIN $body[0]", @body[ 1, 2 ], pick('NULL', q{RAISE 'undo'}),
	  'EXCEPTION WHEN raise_exception THEN END';
}

sub random_query ($status, $transaction)
{
	return pick('ROLLBACK', 'COMMIT', 'ROLLBACK TO s', 'ROLLBACK TO s', random_action($transaction))
	  if $status eq 'E';

	my @failures = (
		'SELECT 1/0',
		"SELECT pg_notify('', '')",
		"INSERT INTO doomed VALUES ($transaction), ($transaction)");
	my $choice = rand;
	return random_action($transaction) if $choice < 0.4;
	return join '; ', map { random_action($transaction) } 1 .. 3 if $choice < 0.5;
	return 'DO $$ ' . random_block($transaction) . ' $$' if $choice < 0.58;
	return random_action($transaction) . '; ' . pick(@failures) if $choice < 0.63;
	return pick(('BEGIN') x 20, 'DISCARD ALL', 'reconnect') if $status eq 'I';
	return pick(
		('SAVEPOINT s', 'COMMIT') x 4,
		'RELEASE s',
		'ROLLBACK TO s',
		'ROLLBACK TO s',
		'ROLLBACK', 'COMMIT AND CHAIN');
}

sub with_functions ($sql)
{
	my $verb = $sql =~ /^DO/ ? 'PERFORM' : 'SELECT';
	$sql =~ s/UNLISTEN \*/$verb fastnotify_unlisten_all()/g;
	$sql =~ s/((?:UN)?LISTEN) "(\w+)"/$verb fastnotify_\L$1\E('$2')/g;
	$sql =~ s/NOTIFY "(\w+)", ('.*?')/$verb fastnotify_notify('$1', $2)/g;
	$sql =~ s/pg_(notify|listening_channels)/fastnotify_$1/g;
	return $sql;
}

# One run of a script: its clients, and how it spells statements.
sub new_run ($server, $translate, %parameters)
{
	my $run = { server => $server, translate => $translate, parameters => \%parameters };
	reconnect($run, $_) for 0 .. $CONNECTIONS - 1;
	return $run;
}

sub reconnect ($run, $who)
{
	$run->{clients}[$who] = connect_to($run->{server}, parameters => $run->{parameters});
	$run->{who_is}{ $run->{clients}[$who]->pid } = $who;
	return;
}

# Runs a step and says what came of it.  A client that is due so many
# notifications must get them unasked; a round trip then finds any others.
sub run_step ($run, $step, @due)
{
	my ($who, $sql) = ($step->{who}, $step->{sql});
	if ($sql eq 'reconnect')
	{
		reconnect($run, $who);
		$sql = '';
	}
	my $actor = $run->{clients}[$who];
	$sql = $run->{translate}->($sql);
	$actor->send_bytes(
		$step->{extended} ? statement_messages($sql) . sync_message() : query_message($sql));
	my $result = $actor->finish;

	my %outcome = (status => $result->{status}, sqlstate => $result->{error}{sqlstate});
	$outcome{misplaced} = $result->{types} =~ /A[^AZ]/;
	for my $i (0 .. $CONNECTIONS - 1)
	{
		my $client = $run->{clients}[$i];
		my @heard = $client->take_notifications;
		push @heard, $client->wait_notifications($due[$i] // 0), $client->drain if $i != $who;
		$outcome{heard}[$i] = [ map { texts($_) . " from $run->{who_is}{ $_->{pid} }" } @heard ];
	}
	$outcome{channels} =
	  $actor->query($run->{translate}->('SELECT pg_listening_channels() ORDER BY 1'))
	  if $result->{status} ne 'E';
	$outcome{late} = texts($actor->take_notifications);
	return \%outcome;
}

# Makes a script by running it on the stock server.
#
# Core decides what a backend listens to only when it delivers, so it may add
# what was sent before a LISTEN committed.  fastnotify adds what was sent after
# the statement.  Hence a notification is expected only where its channel was
# listened to all the way from its commit: $owed{receiver}{channel}{transaction}.
# One that came while a LISTEN was open is left out of the comparison.
sub record_script ($seed)
{
	srand $seed;
	my $run = new_run($stock, sub ($sql) { $sql });
	my @status = ('I') x $CONNECTIONS;
	my @transaction = 1 .. $CONNECTIONS;
	my $last_transaction = $CONNECTIONS;
	my (@script, %owed, %open_listens, %during_listen);

	for (1 .. $STEPS)
	{
		my $who = int rand $CONNECTIONS;
		my $sql = random_query($status[$who], $transaction[$who]);
		my $step = { who => $who, sql => $sql, extended => $sql !~ /;/ && rand() < 0.5 };
		my $outcome = $step->{outcome} = run_step($run, $step);
		push @script, $step;
		$status[$who] = $outcome->{status};
		$step->{during_listen} = \%during_listen;
		$open_listens{$who}{$_} = 1 for $sql =~ /\bLISTEN "(\w+)"/g;

		if ($status[$who] eq 'I' || ($status[$who] eq 'T' && $sql =~ /CHAIN/))
		{
			$owed{$who} = { map { $_ => $owed{$who}{$_} // {} } split /\n/, $outcome->{channels} };
			$_->{ $transaction[$who] } = 1 for map { values %$_ } values %owed;
			delete $open_listens{$who};
			for my $i (keys %open_listens)
			{
				$during_listen{"$i $_:$transaction[$who]"} = 1
				  for grep { !$owed{$i}{$_} } keys %{ $open_listens{$i} };
			}
			$transaction[$who] = ++$last_transaction;
		}
		while (my ($i, $heard) = each @{ $outcome->{heard} })
		{
			@$heard = grep { /^(\w+):(\d+)/ && $owed{$i}{$1} && $owed{$i}{$1}{$2} } @$heard;
		}
	}
	return @script;
}

sub replay ($run, $script, $name)
{
	for my $n (keys @$script)
	{
		my $expected = $script->[$n]{outcome};
		my @due = map { scalar @$_ } @{ $expected->{heard} };
		note "step $n, connection $script->[$n]{who}: $script->[$n]{sql}";
		my $outcome = run_step($run, $script->[$n], @due);
		while (my ($i, $heard) = each @{ $outcome->{heard} })
		{
			@$heard = grep { !$script->[$n]{during_listen}{ "$i " . s/\..*//r } } @$heard;
		}
		return is_deeply($outcome, $expected, "$name, step $n: $script->[$n]{sql}")
		  unless eq_hash($outcome, $expected);
	}
	return pass($name);
}

for my $seed (split ' ', $ENV{FASTNOTIFY_SEEDS} // '1 2 3')
{
	my @script = record_script($seed);
	my @outcomes = map { $_->{outcome} } @script;
	cmp_ok(scalar(map { @$_ } map { @{ $_->{heard} } } @outcomes), '>', 200, "seed $seed delivers");
	ok((any { $_->{sqlstate} } @outcomes), 'and fails');

	replay(new_run($node, \&with_functions), \@script, "seed $seed with the functions");
	replay(new_run($node, sub ($sql) { $sql }, 'fastnotify.accelerate' => 'on'),
		\@script, "seed $seed, accelerated");
}
is(connect_to($node)->query('SELECT sent > 0, sent_through_core FROM pg_stat_fastnotify'),
	't|0', 'all of it took the fast path');

done_testing();
