# The commit path takes no global lock and no transaction id, and fails only before the commit.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() . <<'CONF');
autovacuum = off
fastnotify.queue_memory = 1MB
fastnotify.max_queue_size = 2MB
CONF
my $admin = connect_to($node);
my $listener = listener_on($node, 'a');
$admin->query('CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)');

subtest 'no transaction id' => sub {
	my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
	my $before = $admin->query($next_xid);
	my $other = listener_on($node, 'b');
	$admin->query(notify($_)) for qw(a b unheard);
	$_->wait_notifications(1) for $listener, $other;
	$other->query('SELECT fastnotify_unlisten_all()');
	is($admin->query($next_xid), $before, 'for listening, sending or receiving');

	$admin->query('SET LOCAL fastnotify.accelerate = off; NOTIFY unheard');
	is($admin->query($next_xid), $before + 1, 'whereas core takes one');
};

subtest 'group commit' => sub {

	# With core, the second of these would wait for the first one's lock.
	my @senders = map { hold_commit($node, "INSERT INTO t VALUES ($_);" . notify(a => $_)) } 1 .. 8;
	is($admin->query("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"),
		8, 'senders on one channel flush their commits at the same time');
	is($admin->sqlstate('NOTIFY unheard'), '00000', "and none holds core's lock");
	release_commit($_) for reverse @senders;
	is(texts($listener->wait_notifications(8)), join(' ', map { "a:$_" } 1 .. 8), 'all arrive');
};

subtest 'a serialization failure after pre-commit' => sub {
	my ($winner, $loser) = (connect_to($node), listener_on($node, 'kept'));
	$_->query('BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM t') for $winner, $loser;
	$winner->query('INSERT INTO t VALUES (100);' . notify(a => 'winner'));
	$loser->query('INSERT INTO t VALUES (101);' . notify(a => 'loser'));
	$loser->query("SELECT fastnotify_listen('new'), fastnotify_unlisten('kept')");
	$winner->query('COMMIT');
	like($loser->error('COMMIT')->{detail}, qr/during commit attempt/, 'the commit fails');

	$admin->query(join ';', map { notify($_ => 'next') } qw(a new kept));
	is(texts($listener->wait_notifications(2)), 'a:winner a:next', 'its send holds nothing up');
	is(texts($loser->wait_notifications(1), $loser->drain), 'kept:next', 'its listens are undone');
};

subtest 'a deferred constraint' => sub {
	is($admin->sqlstate(notify(a => 'lost') . '; INSERT INTO t VALUES (1)'), '23505', 'fails');
	is(texts($listener->drain), '', 'and nothing is sent');
};

subtest 'a full queue' => sub {
	my $stuck = listener_on($node, 'full');
	$stuck->query('BEGIN');

	my ($accepted, $error) = (0);
	while (!$error && $accepted < 2000)
	{
		$error =
		  $admin->error("INSERT INTO t VALUES (1000 + $accepted);"
			  . notify(a => $accepted) . ';'
			  . notify(full => 'x' x 7000));
		$accepted++ unless $error;
	}
	is($error->{sqlstate}, '54000', 'refuses the sender');
	like($error->{hint}, qr/fastnotify\.max_queue_size/, 'with a hint that names the setting');
	is($admin->query('SELECT count(*) FROM t WHERE id >= 1000'), $accepted, 'its row is gone');
	is(scalar(() = $listener->drain), $accepted, 'no listener got a part of it');

	$stuck->query('COMMIT');
	is(scalar(() = $stuck->drain), $accepted, 'all that was accepted arrives');
	is($admin->sqlstate(notify(full => 'x' x 7000)), '00000', 'and then there is room again');
};

done_testing();
