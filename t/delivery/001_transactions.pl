# Sending, listening and unlistening take effect at commit and follow savepoints.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $listener = listener_on($node, qw(a b));
my $sender = connect_to($node);

# What the listener gets when the sender runs these statements, one query each.
sub delivered_by (@statements)
{
	$sender->run($_) for @statements;
	return texts($listener->drain);
}

sub in_exception_block ($statement, $ending)
{
	my $body = $statement =~ s/^SELECT/PERFORM/r;
	return "DO \$\$ BEGIN $body; $ending; EXCEPTION WHEN raise_exception THEN END \$\$";
}

subtest 'sending' => sub {
	is(delivered_by('BEGIN', notify(a => 1)), '', 'nothing before the commit');
	is(delivered_by('COMMIT'), 'a:1', 'at the commit');
	is(delivered_by('BEGIN', notify(a => 2), 'ROLLBACK'), '', 'rollback');
	is(delivered_by('BEGIN', notify(a => 3), 'SELECT 1/0', 'COMMIT'), '', 'failed transaction');
	is(delivered_by(notify(a => 4) . '; SELECT 1/0'), '', 'failed query string');
	is(delivered_by('BEGIN READ ONLY', notify(a => 5), 'COMMIT'), 'a:5', 'read-only transaction');
	is(delivered_by('BEGIN', notify(a => 6), 'COMMIT AND CHAIN', notify(a => 7), 'ROLLBACK'),
		'a:6', 'chained transactions');
	is(delivered_by(notify(A => 1), notify('a ' => 1)), '', 'names match exactly');
	is(delivered_by("SELECT fastnotify_notify('a'), fastnotify_notify('b', NULL)"),
		'a: b:', 'a missing or NULL payload is empty');
};

subtest 'savepoints' => sub {
	my @start = ('BEGIN', notify(a => 1), 'SAVEPOINT s', notify(a => 2));
	is(delivered_by(@start, 'ROLLBACK TO s', notify(a => 3), 'COMMIT'), 'a:1 a:3', 'rolled back');
	is(delivered_by(@start, 'RELEASE s', notify(a => 3), 'COMMIT'), 'a:1 a:2 a:3', 'released');
	is(delivered_by(@start, 'COMMIT'), 'a:1 a:2', 'left open');
	is(
		delivered_by(@start, 'SAVEPOINT t', notify(a => 3), 'RELEASE t', 'ROLLBACK TO s', 'COMMIT'),
		'a:1',
		'released into one that is rolled back');
	is(delivered_by(@start, ('SAVEPOINT t') x 100, notify(a => 3), 'ROLLBACK TO t', 'COMMIT'),
		'a:1 a:2', 'deeply nested');
	is(delivered_by(in_exception_block(notify(a => 1), 'NULL')), 'a:1', 'block that ends well');
	is(delivered_by(in_exception_block(notify(a => 1), q{RAISE 'no'})), '', 'block that fails');
};

subtest 'duplicates' => sub {
	is(delivered_by(join ';', map { notify(split /:/) } qw(a:1 b:1 a:2 a:1 b:1)),
		'a:1 b:1 a:2', 'arrive once, at the place of the first');
	is(delivered_by(notify(a => 1), notify(a => 1)), 'a:1 a:1', 'not across transactions');

	my @start = ('BEGIN', notify(a => 1), 'SAVEPOINT s', notify(a => 2), notify(a => 1));
	is(delivered_by(@start, 'RELEASE s', notify(a => 2), 'COMMIT'), 'a:1 a:2', 'across savepoints');
	is(delivered_by(@start, 'ROLLBACK TO s', notify(a => 3), notify(a => 2), 'COMMIT'),
		'a:1 a:3 a:2', 'one that was rolled back is no longer the first');

	my $many = "SELECT fastnotify_notify('a', (g % 1000)::text) FROM generate_series(0, 4999) g";
	is(
		delivered_by('BEGIN', 'SAVEPOINT s', $many, 'ROLLBACK TO s', $many, 'COMMIT'),
		join(' ', map { "a:$_" } 0 .. 999),
		'among thousands');
};

# Beyond a few messages, a repeat is found only when the next step of the transaction comes.
subtest 'duplicates, savepoints and kept repeats at random' => sub {
	srand 1;
	my (@got, @expected);
	for (1 .. 60)
	{
		my (@statements, @sent, @savepoints);
		for (1 .. 5 + rand 150)
		{
			my ($choice, $payload) = (rand, int rand 40);
			if ($choice < 0.1)
			{
				push @statements, 'SAVEPOINT s';
				push @savepoints, scalar @sent;
			}
			elsif ($choice < 0.2 && @savepoints)
			{
				push @statements, 'ROLLBACK TO s' if $choice < 0.15;
				splice @sent, $savepoints[-1] if $choice < 0.15;
				push @statements, 'RELEASE s';
				pop @savepoints;
			}
			else
			{
				my $deduplicates = $choice < 0.9 ? 'true' : 'false';
				push @statements, "SELECT fastnotify_notify('a', '$payload', $deduplicates)";
				push @sent, "a:$payload"
				  if $deduplicates eq 'false' || !grep { $_ eq "a:$payload" } @sent;
			}
		}
		push @got, delivered_by(join ';', 'BEGIN', @statements, 'COMMIT');
		push @expected, "@sent";
	}
	is_deeply(\@got, \@expected, 'each transaction delivers what a simple list would');
};

# The channels that reach a new listener on "a" after it has run these statements.
sub heard_after (@statements)
{
	my $client = listener_on($node, 'a');
	$client->run($_) for @statements;
	$sender->query(notify('a') . ';' . notify('b'));
	return join ' ', map { $_->{channel} } $client->drain;
}

subtest 'listening' => sub {
	my ($listen, $unlisten) = ("SELECT fastnotify_listen('b')", "SELECT fastnotify_unlisten('a')");
	my $all = 'SELECT fastnotify_unlisten_all()';

	is(heard_after($listen, $listen), 'a b', 'listening twice is listening once');
	is(heard_after($unlisten, $unlisten), '', 'unlistening twice is harmless');
	is(heard_after('BEGIN', $listen, $unlisten, 'COMMIT'), 'b', 'commit');
	is(heard_after('BEGIN', $listen, $unlisten, 'ROLLBACK'), 'a', 'rollback');
	is(heard_after('BEGIN', 'SAVEPOINT s', $listen, $all, 'ROLLBACK TO s', 'COMMIT'),
		'a', 'savepoint');
	is(heard_after("$listen; $all"), '', 'unlisten_all ends an earlier listen');
	is(heard_after("$all; $listen"), 'b', 'but not a later one');
	is(heard_after(in_exception_block($listen, 'NULL')), 'a b', 'block that ends well');
	is(heard_after(in_exception_block($unlisten, q{RAISE 'no'})), 'a', 'block that fails');
};

subtest 'what is pending when a transaction ends' => sub {
	my %expected = (
		"SELECT fastnotify_unlisten('a'); COMMIT" => 'b:2',
		"SELECT fastnotify_unlisten('a'); ROLLBACK" => 'a:1 b:2',
		"SELECT fastnotify_unlisten('a'), fastnotify_listen('a'); COMMIT" => 'a:1 b:2',
		"SELECT fastnotify_unlisten_all(), fastnotify_listen('a'); COMMIT" => 'a:1',
		'SELECT fastnotify_unlisten_all(); COMMIT' => '');
	for my $ending (sort keys %expected)
	{
		my $client = listener_on($node, qw(a b));
		$client->query('BEGIN');
		$sender->query(notify(a => 1) . ';' . notify(b => 2));
		$client->query($ending);
		is(texts($client->drain), $expected{$ending}, $ending);
	}
};

subtest 'listening and sending in one transaction' => sub {
	$sender->query(notify(c => 1) . "; SELECT fastnotify_listen('c')");
	is(texts($sender->take_notifications), 'c:1', 'a later listen hears it');
	$sender->query(notify(c => 2) . "; SELECT fastnotify_unlisten('c')");
	is(texts($sender->drain), '', 'a later unlisten does not');
};

done_testing();
