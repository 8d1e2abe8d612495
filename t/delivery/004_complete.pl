# Once a listen has committed, each notifying transaction is either visible to
# the listener's next snapshot or delivered to it.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() . 'commit_siblings = 0');
my $admin = connect_to($node);
$admin->query('CREATE TABLE events (id int)');

subtest 'a listen waits for a sender that has already looked for listeners' => sub {
	my $sender = hold_commit($node, 'INSERT INTO events VALUES (0);' . notify('a'));

	my $other = listener_on($node, 'elsewhere');
	is($other->query('SELECT count(*) FROM events'), 0, 'but not on another channel');

	my $listener = connect_to($node);
	$listener->start("SELECT fastnotify_listen('a')");
	wait_for_event($admin, $listener, 'virtualxid');
	is($admin->sqlstate(notify(a => 'meanwhile')), '00000', 'other senders go on');
	release_commit($sender);
	$listener->finish_query;
	is($listener->query('SELECT count(*) FROM events'), 1, "the sender's row is visible");

	$listener->take_notifications;
	$admin->query(notify(a => 'later'));
	is(texts($listener->wait_notifications(1)), 'a:later', 'and later sends are delivered');
};

subtest 'that wait can be interrupted' => sub {
	my $listener = listener_on($node, qw(old known));
	my $sender = hold_commit($node, notify('new') . ';' . notify('known'));

	is($listener->sqlstate("SET LOCAL lock_timeout = 10; SELECT fastnotify_listen('new')"),
		'55P03', 'by lock_timeout');
	$listener->start("SELECT fastnotify_listen('new'), fastnotify_unlisten('old')");
	wait_for_event($admin, $listener, 'virtualxid');
	$admin->query(notify(new => 'meanwhile'));
	$listener->cancel;
	is($listener->finish->{error}{sqlstate}, '57014', 'by a cancel');
	is($listener->sqlstate("SELECT fastnotify_listen('known')"),
		'00000', 'listening again does not wait');

	release_commit($sender);
	$admin->query(notify('new') . ';' . notify('old'));
	is(texts($listener->drain), 'known: old:', 'the failed transactions changed nothing');
};

subtest 'two transactions that each listen to what the other sends' => sub {
	my @clients = map { connect_to($node) } 0, 1;
	my $heard = 0;
	for my $round (1 .. 200)
	{
		for my $i (0, 1)
		{
			$clients[$i]->query(
				"BEGIN; SELECT fastnotify_listen('$round.$i');" . notify("$round." . (1 - $i)));
		}
		$_->start('COMMIT') for @clients;
		$_->finish_query for @clients;
		$heard++ if map { $_->drain } @clients;
	}
	is($heard, 200, 'do not deadlock, and the later commit is heard');
};

subtest 'a listen during the WAL flush' => sub {

	# commit_delay needs fsync.
	$admin->query('ALTER SYSTEM SET fsync = on');
	$node->reload;
	wait_for_query($admin, 'SHOW fsync', 'on');
	my $sender = connect_to($node, parameters => { commit_delay => 30_000 });
	my $listener = connect_to($node);

	my $covered = 0;
	for my $id (1 .. 20)
	{
		$sender->query("BEGIN; INSERT INTO events VALUES ($id);" . notify("race$id"));
		$sender->start('COMMIT');
		wait_asleep($sender);
		$listener->query("SELECT fastnotify_listen('race$id')");
		my $visible = $listener->query("SELECT count(*) FROM events WHERE id = $id");
		$sender->finish_query;
		my @delivered = $listener->drain;
		$covered++ if $visible || @delivered;
	}
	is($covered, 20, 'sees the row or gets the notification');
};

done_testing();
