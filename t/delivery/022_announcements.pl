# What a new listen waits for: one commit at most, and only on its own channels, however many
# channels the senders have.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

# Segments of this type are files in pg_dynshmem, so none can be made without that directory.
my $node = new_node('main', conf => holding_conf() . 'dynamic_shared_memory_type = mmap');
my $admin = connect_to($node);

sub wide_send ($count, $lead = '')
{
	return "SELECT count(pg_notify('$lead' || md5(n::text), '')) FROM generate_series(1, $count) n";
}

subtest 'a listen does not wait for commits that began after it' => sub {
	my @senders = map { connect_to($node) } 1 .. 4;
	my $hold = sub ($sender) {
		$sender->start('SET LOCAL synchronous_commit = on; NOTIFY busy;'
			  . "SELECT pg_logical_emit_message(true, 'write some WAL', '')");
		wait_for_event($admin, $sender, 'SyncRep');
	};

	# The order in which the listener looks at the senders is not known, so each is first once.
	for my $first (@senders)
	{
		my $listener = connect_to($node, parameters => { lock_timeout => '5s' });
		my @later = grep { $_ != $first } @senders;
		$hold->($first);
		wait_for_event($admin, $listener->start('LISTEN busy'), 'virtualxid');
		$hold->($_) for @later;
		release_commit($first);
		is($listener->finish->{error}, undef, 'it returns while they are committing');
		release_commit($_) for @later;
		is(scalar(grep { $_->{pid} != $first->pid } $listener->drain), 3, '... and hears them');
	}
};

subtest 'a send on many channels needs no dynamic shared memory' => sub {
	my $directory = $node->data_dir . '/pg_dynshmem';
	my $listener = listener_on($node, $admin->query("SELECT md5('7')"));
	rename $directory, "$directory.away" or BAIL_OUT("could not rename $directory: $!");
	is($admin->sqlstate(wide_send($_)), '00000', "$_ channels") for 120, 5000;
	rename "$directory.away", $directory or BAIL_OUT("could not restore $directory: $!");
	is(scalar(() = $listener->drain), 2, 'and they are heard');
};

# Returns how many listens had to wait, of those on these of the channels of wide_send().
sub waits ($lead, @numbers)
{
	my $client = connect_to($node, parameters => { lock_timeout => '1ms' });
	return
	  scalar grep { $client->error("SELECT fastnotify_listen('$lead' || md5('$_'))") } @numbers;
}

for my $count (120, 700, 20_000)
{
	my $held = hold_commit($node, wide_send($count, 'job.'));
	is(waits('job.', 1 .. 20, $count), 21,
		"beside a commit on $count channels, its listeners wait");
	is(waits('job.', $count + 1 .. $count + 200), 0, '... and not those on similar channels');

	my $client = connect_to($node, parameters => { lock_timeout => '1ms' });
	is($client->sqlstate("SELECT fastnotify_listen_prefix('$_->[0]')"), $_->[1], "prefix $_->[0]")
	  for [ 'log.', '00000' ], [ 'job.x', '00000' ], [ '', '55P03' ], [ 'job.c4ca', '55P03' ];
	release_commit($held);
}

subtest 'more wide senders than there are large digests' => sub {
	my @held = map { hold_commit($node, wide_send(1000, "$_.")) } 1 .. 18;
	is(waits("$_.", 1, 1000), 2, "the listeners of sender $_ wait") for 1, 16 .. 18;
	is(waits('other.', 1 .. 50), 0, 'and others do not');
	release_commit($_) for @held;

	my $held = hold_commit($node, wide_send(20_000));
	is(waits('', 20_001 .. 20_050), 0, 'the large digests are free again afterwards');
	release_commit($held);
};

done_testing();
