# A connection that listens both ways gets each notification once, also while its
# listens change.

use v5.36;

use List::Util qw(shuffle);
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf());
my $sender = unaccelerated($node);

my $NATIVE = "SELECT fastnotify_listen('ch')";
my $PREFIX = "SELECT fastnotify_listen_prefix('c')";

# Stops the listener's inbox behind a commit in doubt, so that core's copies come first.
sub block_inbox () { return hold_commit($node, notify('gate')); }

sub without_gate (@heard)
{
	return texts(grep { $_->{channel} ne 'gate' } @heard);
}

# Returns how many notifications a listener gets whose inbox is blocked after its
# first step.  The step "send" has another connection send the same through core.
sub scenario ($first, @steps)
{
	my $listener = listener_on($node, 'gate');
	$listener->query($first);
	my $gate = block_inbox();
	for my $step (@steps)
	{
		$sender->query("NOTIFY ch, 'x'") if $step eq 'send';
		$listener->start($step eq 'send' ? '' : $step);

		# An unlisten waits for the copies that it would drop.  Later ones are blocked anew.
		my $waits = is_blocked($sender, $listener);
		release_commit($gate) if $waits;
		$listener->finish_query;
		$gate = block_inbox() if $waits;
	}
	release_commit($gate);
	my $heard = grep { $_->{channel} eq 'ch' } $listener->drain;
	$listener->disconnect;
	return $heard;
}

for my $case (
	[ 3, 'LISTEN ch', $NATIVE, qw(send send send) ],
	[ 2, "LISTEN ch; $PREFIX", 'send', 'UNLISTEN ch', 'send' ],
	[ 2, 'LISTEN ch', $NATIVE, 'send', "SELECT fastnotify_unlisten('ch')", 'send' ],
	[ 2, $NATIVE, 'send', 'LISTEN ch', 'send' ],
	[ 2, 'LISTEN ch', 'send', $NATIVE, 'send' ],

	# A copy from core that has no twin must not be taken for that of a later repeat.
	[ 2, 'LISTEN ch', 'send', 'UNLISTEN ch', $NATIVE, 'send' ],
	[ 2, 'LISTEN ch', 'BEGIN', 'send', "$NATIVE; COMMIT", "UNLISTEN ch; $NATIVE", 'send' ],
	[ 3, 'LISTEN ch', 'send', 'UNLISTEN ch', $NATIVE, 'send', 'LISTEN ch', 'send' ],
	[ 2, 'LISTEN ch', $NATIVE, 'send', 'UNLISTEN ch', $NATIVE, 'send' ])
{
	my ($count, @steps) = @$case;
	is(scenario(@steps), $count, join ' / ', @steps);
}

subtest 'a copy from the inbox that has no twin is forgotten' => sub {
	my $listener = listener_on($node, 'ch', 'gate');
	$listener->query('BEGIN');
	$sender->query("NOTIFY ch, 'x'");
	my $gate = block_inbox();
	$listener->query('LISTEN ch; COMMIT');
	$listener->query("SELECT fastnotify_unlisten('ch')");
	$sender->query("NOTIFY ch, 'x'");
	release_commit($gate);
	is(without_gate($listener->drain), 'ch:x ch:x', 'both arrive');
	$listener->disconnect;
};

subtest 'an inbox that is never empty does not make the backend grow' => sub {
	my $listener = listener_on($node, 'gate');
	$listener->query('LISTEN ch');
	my $gate = block_inbox();
	my @bytes;
	for my $round (1 .. 8)
	{
		$sender->query(
			"SELECT count(pg_notify('ch', '$round.' || n)) FROM generate_series(1, 4000) n");
		$listener->wait_notifications(4000);
		my $next = block_inbox();
		release_commit($gate);
		$listener->wait_notifications(1);
		$gate = $next;
		push @bytes, $listener->query('SELECT sum(total_bytes) FROM pg_backend_memory_contexts');
	}
	cmp_ok($bytes[-1] - $bytes[2], '<', 200_000, 'memory is level');
	release_commit($gate);
	$listener->disconnect;
};

subtest 'in another client encoding' => sub {
	my $listener = connect_to($node, parameters => { client_encoding => 'LATIN1' });
	$listener->query("LISTEN \"\xe9\"; SELECT fastnotify_listen('\xe9')");
	$sender->query("SELECT pg_notify('\xc3\xa9', '\xc3\xbc')");
	is(texts($listener->wait_notifications(1), $listener->drain), "\xe9:\xfc", 'once');
};

# The listener keeps one listen throughout, and adds and ends the others at random,
# while a sender that does not wait for it takes both paths.
my %changes = (
	core => [ 'LISTEN ch', "UNLISTEN ch; $NATIVE" ],
	native => [ $NATIVE, "SELECT fastnotify_unlisten('ch')" ],
	prefix => [ $PREFIX, "SELECT fastnotify_unlisten_prefix('c')" ],
	other => [ 'LISTEN other', 'UNLISTEN other' ],);
my $seed = $ENV{FASTNOTIFY_SEED} // 1;
srand $seed;
for my $kept (qw(core native prefix))
{
	for my $payload ('n::text', q{'same'})
	{
		my @changes = map { @{ $changes{$_} } } grep { $_ ne $kept } sort keys %changes;
		my $listener = connect_to($node);
		$listener->query($changes{$kept}[0]);

		my $count = 1500;
		$sender->start(<<~"SQL");
			DO \$\$ BEGIN
				FOR n IN 1 .. $count LOOP
					PERFORM set_config('fastnotify.accelerate', (n % 5 = 0)::text, true);
					PERFORM pg_notify('ch', $payload);
					COMMIT;
					IF n % 10 = 0 THEN PERFORM pg_sleep(0.001); END IF;
				END LOOP;
			END \$\$
			SQL
		do
		{
			my @steps = (shuffle @changes)[ 0 .. rand 2 ];
			$listener->query($_) for rand() < 0.3 ? ('BEGIN', @steps, 'COMMIT') : @steps;
		} until has_input($sender);
		$sender->finish_query;

		my %times;
		$times{ $_->{payload} }++ for $listener->drain;
		is_deeply(
			\%times,
			$payload eq 'n::text' ? { map { $_ => 1 } 1 .. $count } : { same => $count },
			"each once, keeping the $kept listen, with payload $payload and seed $seed");
		$listener->disconnect;
	}
}

sub has_input ($client)
{
	vec(my $readable = '', fileno $client->handle, 1) = 1;
	return select($readable, undef, undef, 0) > 0;
}

done_testing();
