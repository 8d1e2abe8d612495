# Subscriptions, as one reader at a time sees them.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => <<~'CONF');
	fastnotify.queue_memory = 1MB
	max_prepared_transactions = 1
	CONF
my $reader = connect_to($node);
my $sender = connect_to($node);

sub unsubscribe ($name) { return $reader->query("SELECT fastnotify_unsubscribe('$name')"); }

sub is_gap ($name, $after, $what)
{
	my @states = map { $reader->sqlstate($_) } fetch_sql($name, $after), wait_sql($name, $after, 0);
	return is("@states", 'FN001 FN001', "a gap: $what");
}

subtest 'rows' => sub {
	send_each($sender, 'a', 'too early');
	my $after = subscribe($reader, 'rows', qw(a b));
	is(scalar fetch($reader, 'rows', $after), 0, 'none at first');

	my $start = $reader->query('SELECT clock_timestamp()');
	$sender->query(join ';', map { notify(@$_) } [ a => 1 ], [ c => 2 ], [ b => 3 ]);
	$sender->query('BEGIN;' . notify(a => 'undone') . '; ROLLBACK');
	send_each($reader, 'a', 4);
	my @rows = fetch(connect_to($node), 'rows', $after);
	is(texts(@rows), 'a:1 b:3 a:4', 'in order, to any connection');
	is_deeply([ map { $_->{pid} } @rows ], [ ($sender->pid) x 2, $reader->pid ], 'with the sender');
	is($rows[0]{time}, $rows[1]{time}, 'and one time for a transaction');
	is(
		$reader->query("SELECT '$rows[0]{time}' BETWEEN timestamptz '$start' AND '$rows[2]{time}'"),
		't', 'which is that of its commit');
	is(texts($reader->drain), '', 'nothing is pushed');

	is_deeply([ fetch($reader, 'rows', $after) ], \@rows, 'the same call gives the same rows');
	is(payloads(fetch($reader, 'rows', $after, 1)), 1, 'max_count can split a transaction');
	is(payloads(fetch($reader, 'rows', $rows[0]{id}, 1)), 3, 'which then goes on');
	is(scalar fetch($reader, 'rows', $rows[2]{id}, 0), 0, 'a max_count of zero');
	is(subscribe($reader, 'rows', 'a'), $rows[2]{id}, 'only acknowledges');

	send_range($sender, 'a', 1, 1001);
	is(scalar fetch($reader, 'rows', $rows[2]{id}), 1000, 'the default is 1000');
	unsubscribe('rows');
};

subtest 'every kind of sender' => sub {
	my $after = subscribe($reader, 'all', 'a');
	$sender->query("SET LOCAL fastnotify.accelerate = $_; NOTIFY a, 'statement $_';"
		  . "SELECT pg_notify('a', 'function $_')")
	  for qw(off on);
	is(
		payloads(fetch($reader, 'all', $after)),
		'statement off function off statement on function on',
		'feeds it once');
	unsubscribe('all');
};

subtest 'acknowledging' => sub {
	my $start = subscribe($reader, 'ack', 'a');
	send_each($sender, 'a', 1 .. 3);
	my @ids = map { $_->{id} } fetch($reader, 'ack', $start);
	my $fetch = fetch_sql('ack', $ids[1]);
	my %undone = (
		'a rollback' => "BEGIN; $fetch; ROLLBACK",
		'a savepoint' => "BEGIN; SAVEPOINT s; $fetch; ROLLBACK TO s; COMMIT",
		'an error' => "$fetch; SELECT 1 / 0",
		'a refused PREPARE' => "BEGIN; $fetch; PREPARE TRANSACTION 'p'",
		'a wait' => wait_sql('ack', $ids[1]));
	for my $what (sort keys %undone)
	{
		$reader->run($undone{$what});
		is(payloads(fetch($reader, 'ack', $start)), '1 2 3', "$what acknowledges nothing");
	}

	$reader->query("BEGIN READ ONLY; $fetch");
	is(subscribe($reader, 'ack', 'a'), $ids[1], 'a transaction sees its own acknowledgement');
	is($reader->query('SELECT pg_current_xact_id_if_assigned()'), '', 'and needs no id for it');
	$reader->query('COMMIT');
	is(payloads(fetch($reader, 'ack', $ids[1])), 3, 'which holds after its commit');
	is_gap('ack', $_, 'an older id') for $start, $ids[0];
	is($reader->query("SELECT fastnotify_subscribe('ack', '{a}', resume => true)"),
		$ids[1], 'resuming gives the last acknowledged id');
	unsubscribe('ack');
};

subtest 'subscribing is transactional' => sub {
	$reader->query('BEGIN');
	my $undone = subscribe($reader, 'new', 'a');
	is(scalar fetch($reader, 'new', $undone), 0, 'a new subscription can be read at once');
	is($sender->sqlstate(fetch_sql('new', $undone)), 'FN001', 'but by no one else');
	$reader->query('ROLLBACK');
	is_gap('new', $undone, 'rolled back');
	$reader->query(
		"BEGIN; SAVEPOINT s; SELECT fastnotify_subscribe('new', '{a}'); ROLLBACK TO s;" . 'COMMIT');
	is(unsubscribe('new'), 'f', 'a savepoint undoes it too');

	$reader->query('BEGIN;' . notify(a => 'own'));
	my $after = subscribe($reader, 'new', 'a');
	send_each($sender, 'a', 'before the commit');
	$reader->query('COMMIT');
	is(
		payloads(fetch($reader, 'new', $after)),
		'before the commit own',
		'it starts at its statement');

	$reader->query("BEGIN; SELECT fastnotify_subscribe('new', '{b}'); ROLLBACK");
	send_each($sender, $_, 1) for qw(a b);
	is(subscribe($reader, 'new', qw(b c)), $after, 'subscribing again returns to it');
	send_each($sender, $_, 2) for qw(a b c);
	is(
		texts(fetch($reader, 'new', $after)),
		'a:before the commit a:own a:1 b:2 c:2',
		'and replaces the channels');

	$reader->query('BEGIN');
	is(unsubscribe('new') . unsubscribe('new'), 'tf', 'unsubscribing tells whether it existed');
	is(scalar fetch($sender, 'new', $after), 5, 'others read it until the commit');
	is($reader->sqlstate(fetch_sql('new', $after)), 'FN001', 'but not the one who drops it');
	$reader->query('ROLLBACK');
	is(scalar fetch($reader, 'new', $after), 5, 'a rollback keeps it, with its backlog');

	$reader->query('BEGIN');
	unsubscribe('new');
	my $again = subscribe($reader, 'new', 'a');
	$reader->query('COMMIT');
	is(scalar fetch($reader, 'new', $again), 0, 'dropping and subscribing starts afresh');
	is_gap('new', $after, 'an id from the name\'s earlier subscription');
	unsubscribe('new');
	is_gap('new', $again, 'dropped');
	is($reader->sqlstate("SELECT fastnotify_subscribe('new', '{a}', resume => true)"),
		'FN001', 'resuming does not create');
};

subtest 'it belongs to no connection' => sub {
	my $creator = connect_to($node);
	my $after = subscribe($creator, 'kept', 'a');
	$creator->query($_) for 'UNLISTEN *', 'SELECT fastnotify_unlisten_all()', 'DISCARD ALL';
	$creator->disconnect;
	wait_for_exit($creator);
	send_each($sender, 'a', 'later');
	is(payloads(fetch($reader, 'kept', $after)), 'later', 'and outlives its creator');
	unsubscribe('kept');
};

subtest 'a backlog on disk' => sub {
	my %after = map { $_ => subscribe($reader, $_, 'a') } qw(one two);
	send_range($sender, 'a', 10 * $_ + 1, 10 * $_ + 10, 1000) for 0 .. 299;
	is($reader->query('SELECT disk_bytes > 2e6 FROM pg_stat_fastnotify'), 't', 'has spilled');

	my @clients = ($reader, $sender);
	for my $batch ([ one => 7 ], [ two => 1234 ])
	{
		my ($name, $max_count) = @$batch;
		my @numbers;
		while (my @rows = fetch($clients[ @numbers % 2 ], $name, $after{$name}, $max_count))
		{
			push @numbers, map { 0 + $_->{payload} } @rows;
			$after{$name} = $rows[-1]{id};
		}
		is("@numbers", "@{[1 .. 3000]}", "is read whole in batches of $max_count");
	}
	is($reader->query('SELECT memory_bytes + disk_bytes FROM pg_stat_fastnotify'), 0, 'and freed');
	unsubscribe($_) for keys %after;
};

subtest 'bad arguments' => sub {
	my $after = subscribe($reader, 'args', 'a');
	my $long = "'" . 'x' x 64 . "'";
	my @calls = (
		(map { ("subscribe($_, '{a}')", "unsubscribe($_)", "fetch($_, ID)") } 'NULL', "''", $long),
		(
			map { "subscribe('args', $_)" } 'NULL', "'{}'",
			"'{b,NULL}'", "ARRAY['']",
			"ARRAY[repeat('x', 256)]"),
		(map { "fetch('args', $_)" } 'NULL', "''", "'0'", "ID || '0'", "repeat('g', 32)"),
		"subscribe('args', '{a}', NULL)",
		"fetch('args', ID, -1)",
		"fetch('args', ID, NULL)",
		"wait('args', ID, NULL)");
	is($reader->sqlstate('SELECT fastnotify_' . s/ID/'$after'/r), '22023', $_) for @calls;

	my $ahead = substr($after, 0, 16) . '0' x 14 . '20';
	is($reader->sqlstate(fetch_sql('args', $ahead)), '22023', 'an id that is yet to come');
	is_gap('args', subscribe($reader, 'other', 'a'), 'the id of another subscription');
	is_gap('args', 'f' x 32, 'an id that was never given');
	is($reader->sqlstate("BEGIN; SELECT fastnotify_$_; PREPARE TRANSACTION 'p'"),
		'0A000', 'PREPARE')
	  for "subscribe('args', '{b}')", "unsubscribe('args')";
	send_each($sender, 'a', 'intact');
	is(payloads(fetch($reader, 'args', $after)), 'intact', 'none of that changed it');
};

subtest 'a restart' => sub {
	$node->restart;
	my $before = subscribe(connect_to($node), 'first', 'a');
	$node->restart;
	$reader = connect_to($node);
	is_gap('first', $before, 'the subscription is gone');
	subscribe($reader, 'first', 'a');
	is_gap('first', $before, 'also when it is made again in the same slot');
};

done_testing();
