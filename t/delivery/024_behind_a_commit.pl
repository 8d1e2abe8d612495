# A committed notification lies behind a sender that is still committing.  Its own sender waits for
# it, and so does an unlisten.  Nothing else does.

use v5.36;

use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = faulty_node('main', conf => holding_conf());
my $admin = connect_to($node);

sub listener ($sql = 'LISTEN c; LISTEN d')
{
	my $client = connect_to($node);
	$client->query($sql);
	return $client;
}

sub waits ($client) { return is_blocked($admin, $client); }

# Returns the sender that is held, with a committed notification behind it.
sub hold_up ($gate = 'c')
{
	my $held = hold_commit($node, "NOTIFY $gate, 'first'");
	$admin->query("NOTIFY c, 'second'");
	return $held;
}

for my $gate (qw(c d))
{
	for my $end (
		['UNLISTEN c'], ['UNLISTEN *'], ['DISCARD ALL'],
		[ 'SELECT 1', 'BEGIN', 'UNLISTEN c', 'COMMIT' ],
		['DO $$ BEGIN COMMIT; UNLISTEN c; END $$'])
	{
		my $client = listener();
		my $held = hold_up($gate);
		$client->query($_) for @$end[ 0 .. $#$end - 1 ];
		ok(waits($client->start($end->[-1])), "@$end, behind a sender on $gate: it waits");
		release_commit($held);
		$client->finish_query;
		is(texts($client->take_notifications), "$gate:first c:second", '... and loses nothing');
		$admin->query('NOTIFY c');
		is(texts($client->drain), '', '... and the listen has ended');
	}

	for my $extended (0, 1)
	{
		my $client = listener();
		my $held = hold_commit($node, "NOTIFY $gate, 'first'");
		my $sql = "NOTIFY c, 'own'";
		$client->send_bytes(
			$extended ? statement_messages($sql) . sync_message() : query_message($sql));
		ok(waits($client), "a sender behind one on $gate waits");
		is($admin->query('SELECT count(*) FROM pg_locks WHERE pid = ' . $client->pid),
			0, '... with no lock');
		my $later = hold_commit($node, "NOTIFY c, 'later'");
		release_commit($held);
		$client->finish_query;
		is(texts($client->take_notifications), "$gate:first c:own", '... and hears itself in time');
		release_commit($later);
		is(texts($client->wait_notifications(1)), 'c:later', '... and is pushed to afterwards');
	}
}

subtest 'nothing else waits' => sub {
	my $client = listener('LISTEN c; LISTEN d; LISTEN e; SET lock_timeout = 1');
	my $held = hold_commit($node, "NOTIFY c, 'first'; NOTIFY e");
	my $runs = sub ($sql) { is($client->run($sql)->{types} =~ tr/EN//, 0, $sql) };
	$runs->('UNLISTEN e');
	$client->query('BEGIN');
	$admin->query("NOTIFY d, 'during the transaction'");
	$runs->('UNLISTEN d; COMMIT; LISTEN d');
	$admin->query("NOTIFY c, 'second'");
	$runs->($_) for 'SELECT 1', 'NOTIFY elsewhere', 'UNLISTEN d', 'BEGIN; UNLISTEN c; ROLLBACK';
	release_commit($held);
	is(texts($client->wait_notifications(2)), 'c:first c:second', 'the rest is pushed');
};

subtest 'an unlisten gets what came before its transaction, and no more' => sub {
	my $client = listener();
	my $held = hold_up();
	$client->query('BEGIN; LISTEN new');
	$admin->query("NOTIFY $_, 'during'") for qw(new c d);
	release_commit($held);
	$client->query('UNLISTEN c; COMMIT');
	is(texts($client->take_notifications), 'c:first c:second new:during d:during', 'in order');
};

subtest 'the sender in the way aborts' => sub {
	my ($ending, $sending) = (listener(), listener());
	my $held = arm(connect_to($node), pause => 'send-appended');
	$held->start("SET fastnotify_faults.error_at = 'pre-commit'; NOTIFY c, 'aborted'");
	wait_paused($node, $held);
	ok(waits($sending->start("NOTIFY c, 'own'")), 'a sender waits');
	ok(waits($ending->start('UNLISTEN c')), 'and an unlisten');
	resume($node, $held)->finish;
	$_->finish_query for $ending, $sending;
	is(texts($_->take_notifications), 'c:own', 'it goes on') for $ending, $sending;
};

for
  my $case ([ 'a cancel', '57014', '' ], [ 'lock_timeout', '55P03', 'SET LOCAL lock_timeout = 5;' ])
{
	my ($name, $sqlstate, $setting) = @$case;
	my $client = listener();
	my $held = hold_up();
	my $interrupt = sub ($sql) {
		$client->start("$setting $sql");
		$client->cancel if !$setting && waits($client);
		return $client->finish;
	};
	is($interrupt->('UNLISTEN c')->{error}{sqlstate}, $sqlstate, "$name aborts an unlisten");
	my $result = $interrupt->("NOTIFY c, 'own'");
	is($result->{error}, undef, '... but not a sender, which has committed');
	is($result->{notices}[0]{sqlstate}, $sqlstate, '... and is warned');
	is($client->query('SELECT 1'), 1, '... and can go on');
	release_commit($held);
	is(texts($client->wait_notifications(3)), 'c:first c:second c:own', '... and nothing is lost');
}

subtest 'a waiting backend can be terminated' => sub {
	my @clients = (listener(), listener());
	my $held = hold_up();
	ok(waits($clients[0]->start('UNLISTEN c')) && waits($clients[1]->start('NOTIFY c')),
		'both wait');
	kill TERM => map { $_->pid } @clients;
	is($_->finish->{error}{sqlstate}, '57P01', 'it ends') for @clients;
	release_commit($held);
};

subtest 'a deadlock is detected' => sub {
	my $client = listener('LISTEN c; SET deadlock_timeout = 10; SELECT pg_advisory_lock(1)');
	my $held = connect_to($node, parameters => { deadlock_timeout => '1h' });
	$held->start(
		"SET fastnotify_faults.pre_commit_sql = 'SELECT pg_advisory_xact_lock(1)'; NOTIFY c");
	wait_for_event($admin, $held, 'advisory');
	$admin->query("NOTIFY c, 'second'");
	is($client->sqlstate('UNLISTEN c'), '40P01', 'the unlisten is aborted');
	is($client->run("NOTIFY c, 'own'")->{notices}[0]{sqlstate}, '40P01', 'a sender is warned');
	$client->query('SELECT pg_advisory_unlock(1)');
	$held->finish_query;
};

subtest "a transaction's own new listen is not in its way" => sub {
	my $client = listener('LISTEN c');
	$admin->query('SELECT pg_advisory_lock(5)');

	# After a Close, the backend does not see the next command arrive.
	$client->send_bytes(
		message('C', "Sold\0"),
		(map { statement_messages($_) } 'BEGIN', 'LISTEN new', 'SELECT pg_advisory_xact_lock(5)'),
		sync_message());
	wait_for_event($admin, $client, 'advisory');
	$admin->query($_) for 'NOTIFY new', 'SELECT pg_advisory_unlock(5)';
	$client->finish_query;
	$client->query('UNLISTEN c');
	$admin->query('NOTIFY c');
	$client->query('COMMIT');
	is(texts($client->take_notifications), 'new:', 'it commits, and hears');
};

subtest 'DISCARD ALL, which resets the encoding' => sub {
	my $client = listener('LISTEN c; SET client_encoding = LATIN1');
	my $held = hold_up();
	ok(waits($client->start('DISCARD ALL')), 'waits');
	release_commit($held);
	like($client->finish->{types}, qr/^S+AA/, 'and tells of the new one first');
};

subtest 'a right that is lost while a listen is open' => sub {
	$admin->query("CREATE ROLE plain LOGIN; SELECT fastnotify_grant('listen', 'secret', 'plain')");
	my $client = connect_to($node, user => 'plain');
	$client->query('LISTEN c');
	my $held = hold_up();
	$client->query('BEGIN; LISTEN secret; UNLISTEN c');
	$admin->query("SELECT fastnotify_revoke('listen', 'secret', 'plain'); NOTIFY secret");
	release_commit($held);
	is($client->sqlstate('COMMIT'), '42501', 'still ends the connection');
	is(texts($client->take_notifications), 'c:first c:second', 'which has heard only the others');
};

done_testing();
