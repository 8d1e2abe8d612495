# On arrival the sender's rows and catalog changes are visible and its locks are gone.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() . 'max_locks_per_transaction = 512');
my $listener = listener_on($node, 'a');
my $sender = connect_to($node);
$sender->query('CREATE TABLE jobs (id int)');

my $held = hold_commit($node, 'INSERT INTO jobs VALUES (0);' . notify('a'));
is(texts($listener->drain), '', 'nothing arrives while the commit is in progress');
release_commit($held);
$listener->wait_notifications(1);
is($listener->query('SELECT count(*) FROM jobs'), 1, 'then the row is there');

# Counts the rounds in which the check is true at the moment of arrival.
sub rounds_passed ($rounds, $statements_for)
{
	my $passed = 0;
	for my $round (1 .. $rounds)
	{
		my ($change, $check) = $statements_for->($round);
		$sender->start("$change;" . notify('a'));
		$listener->wait_notifications(1);
		my $result = $listener->run($check);
		$passed++ if !$result->{error} && $result->{rows}[0][0] eq 't';
		$sender->finish_query;
	}
	return $passed;
}

sub row_round ($n)
{
	return ("INSERT INTO jobs VALUES ($n)", "SELECT max(id) = $n FROM jobs");
}
is(rounds_passed(300, \&row_round), 300, 'rows are visible');

# Replacing a function takes no lock that would make its caller read invalidations.
sub catalog_round ($n)
{
	return ("CREATE OR REPLACE FUNCTION generation() RETURNS int RETURN $n",
		"SELECT generation() = $n");
}
is(rounds_passed(300, \&catalog_round), 300, 'catalog changes are visible');

# So many locks take long enough to release that an early wakeup would find some.
sub lock_round ($n)
{
	return (
		'LOCK jobs; SELECT count(pg_advisory_xact_lock(g)) FROM generate_series(1, 30000) g',
		'LOCK jobs NOWAIT; SELECT bool_and(pg_try_advisory_xact_lock(g))'
		  . ' FROM generate_series(1, 30000, 1000) g');
}
is(rounds_passed(15, \&lock_round), 15, 'locks are gone');

done_testing();
