# The utility hook leaves alone the command that a NOTIFY is part of, and the statement of a CALL.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main');
connect_to($node)->query(<<~'SQL');
	CREATE TABLE loaded (n int, progress bigint);
	CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	    NOTIFY ch;
	    PERFORM pg_stat_clear_snapshot();
	    SELECT tuples_processed INTO NEW.progress FROM pg_stat_progress_copy;
	    RETURN NEW;
	END $$;
	CREATE TRIGGER announce BEFORE INSERT ON loaded FOR EACH ROW EXECUTE FUNCTION announce();
	CREATE PROCEDURE roll_back(n int) LANGUAGE plpgsql AS $$
	BEGIN
	    NOTIFY ch, 'undone';
	    ROLLBACK;
	    ALTER TABLE loaded ENABLE TRIGGER ALL;
	    NOTIFY ch, 'kept';
	END $$
	SQL

# At its highest level of debugging, the server reports each level of a transaction as one starts.
sub subtransactions ($client, $sql)
{
	$client->query('SET client_min_messages = debug5');
	my $notices = $client->run($sql)->{notices};
	$client->query('RESET client_min_messages');
	return scalar grep { $_->{message} =~ /^StartSubTransaction\(2\)/ } @$notices;
}

my %subtransactions = (
	'fastnotify' => 0,
	'fastnotify, pg_stat_statements' => 0,
	'pg_stat_statements, fastnotify' => 1);
for my $preload (sort keys %subtransactions)
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$preload'");
	$node->restart;
	my $client = accelerated($node);

	is(
		subtransactions($client, 'NOTIFY ch'),
		$subtransactions{$preload},
		"$preload: a NOTIFY takes a subtransaction only for another library's hook");

	$client->query(q{TRUNCATE loaded; COPY loaded (n) FROM PROGRAM 'seq 3'});
	is($client->query(q{SELECT string_agg(progress::text, ' ' ORDER BY n) FROM loaded}),
		'0 1 2', 'a COPY whose trigger notifies goes on reporting its progress');

	# The rollback frees the portal's plan, which has the statement.
	$client->query('LISTEN ch');
	$client->execute('CALL roll_back($1)', 1);
	is(texts($client->drain), 'ch:kept', 'a CALL can roll back');
}

done_testing();
