# A durable subscription that is made in the transaction that creates or updates the extension
# misses nothing in silence.

use v5.36;
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node();
my $SUBSCRIBE = "SELECT fastnotify_subscribe('s', '{a}', durable => true)";

# Returns a sender and a migration's connection, in a new database that has this version or none.
sub start_from ($version)
{
	state $number = 0;
	connect_to($node)->query('CREATE DATABASE db' . ++$number);
	my ($sender, $migration) = map { connect_to($node, database => "db$number") } 1, 2;
	$migration->query("CREATE EXTENSION fastnotify VERSION '$version'") if $version;
	$sender->query("NOTIFY a, 'earlier'");
	$migration->query('BEGIN; '
		  . ($version ? 'ALTER EXTENSION fastnotify UPDATE' : 'CREATE EXTENSION fastnotify'));
	return ($sender, $migration, "db$number");
}

for my $case (
	[ undef, 'NOTIFY a' ],
	[ undef, "SELECT pg_notify('a', '')" ],
	[ '1.0', "SELECT fastnotify_notify('a')" ])
{
	my ($version, $send) = @$case;
	subtest "$send, from " . ($version // 'no extension') => sub {
		my ($sender, $migration, $database) = start_from($version);
		$migration->query($SUBSCRIBE);
		is($sender->sqlstate($send), '00000', 'the sender goes on');
		like($migration->run('COMMIT')->{notices}[0]{message}, qr/begin with a gap/, 'a warning');
		is($sender->sqlstate(take_sql('s')), 'FN001', 'the reader is told');

		$node->restart;
		$sender = connect_to($node, database => $database);
		is($sender->sqlstate(take_sql('s')), 'FN001', 'also after a restart');
		$sender->query($_) for $SUBSCRIBE, "NOTIFY a, 'later'";
		is(take($sender, 's'), 'later', 'and can subscribe again');
	};
}

subtest 'there is no gap if nothing was missed' => sub {
	my ($sender, $migration) = start_from(undef);
	$sender->query("NOTIFY a, 'before the statement'");
	$migration->query("$SUBSCRIBE; NOTIFY a, 'own'");
	connect_to($node, database => 'template1')->query("NOTIFY a, 'elsewhere'");
	$sender->query("BEGIN; NOTIFY a, 'undone'; ROLLBACK; BEGIN; NOTIFY a, 'open'");
	is_deeply($migration->run('COMMIT')->{notices}, [], 'no warning');
	$sender->query('COMMIT');
	is(take($sender, 's'), 'own open', 'the subscription has what has committed since');
};

subtest 'from 1.1, senders wait for the tables' => sub {
	my ($sender, $migration) = start_from('1.1');
	$migration->query($SUBSCRIBE);
	$sender->start("NOTIFY a, 'waited'");
	wait_for_event($node, $sender, 'relation');
	$migration->query('COMMIT');
	$sender->finish_query;
	is(take($sender, 's'), 'waited', 'and are heard');
};

subtest 'from 1.1, a sender that waits is no deadlock for a later subscription' => sub {
	my ($sender, $migration) = start_from('1.1');
	$migration->query('ROLLBACK');
	$sender->query($_) for "SELECT fastnotify_subscribe_durable('older', '{a}')", ('NOTIFY a') x 2;
	$migration->query('BEGIN; ALTER EXTENSION fastnotify UPDATE');
	$sender->start("NOTIFY a, 'waited'");
	wait_for_event($node, $sender, 'relation');
	is($migration->sqlstate("$SUBSCRIBE; COMMIT"), '00000', 'the migration commits');
	is($sender->finish->{error}, undef, 'so does the sender');
	is(take($sender, 's'), 'waited', 'which is heard');
};

subtest 'a sender that is committing when the migration commits' => sub {
	my ($sender, $migration) = start_from('1.0');
	my $listener = connect_to($node, database => $sender->query('SELECT current_database()'));
	$listener->query("SELECT fastnotify_listen('a')");
	$migration->query($SUBSCRIBE);
	wait_paused($node, arm($sender, pause => 'send-appended')->start('NOTIFY a'));
	$migration->start('COMMIT');
	wait_for_event($node, $migration, 'object');
	resume($node, $sender);
	$_->finish_query for $sender, $migration;
	is($sender->sqlstate(take_sql('s')), 'FN001', 'is waited for, and is a gap');
};

subtest 'a sender that commits while the migration is committing' => sub {
	my ($sender, $migration) = start_from(undef);
	$migration->query("$SUBSCRIBE; NOTIFY a, 'own'");
	wait_paused($node, arm($migration, pause => 'durable-written')->start('COMMIT'));
	$sender->start("NOTIFY a, 'waited'");
	wait_for_event($node, $sender, 'object');
	resume($node, $migration);
	$_->finish_query for $migration, $sender;
	is(take($sender, 's'), 'own waited', 'waits, and is heard');
};

done_testing();
