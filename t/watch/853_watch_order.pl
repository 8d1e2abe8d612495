# A client that applies the events in order ends with the table's contents, under random
# statements, and also where triggers do not fire in the order of the changes.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $writer = connect_to($node);
my $observer = observer_of($node);

my $COLUMNS = 'id int, tenant text, n int';

# The first runs after its statement's changes, and the second between them.
my $MEDDLERS = <<~'SQL';
	CREATE TRIGGER "A" AFTER INSERT OR UPDATE OR DELETE ON w FOR EACH ROW
	WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION meddle();
	CREATE TRIGGER b BEFORE INSERT ON w FOR EACH ROW
	WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION meddle();
	SQL
$writer->query(<<~'SQL');
	CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
	DECLARE
		target int := coalesce(NEW.id, OLD.id) + (random() < 0.3)::int;
	BEGIN
		CASE floor(random() * 5)
			WHEN 0 THEN UPDATE w SET n = n + 1000 WHERE id = target;
			WHEN 1 THEN UPDATE w SET tenant = 'a' WHERE id = target;
			WHEN 2 THEN DELETE FROM w WHERE id = target;
			WHEN 3 THEN INSERT INTO w SELECT target, 'b', 0 WHERE NOT EXISTS (SELECT FROM w WHERE id = target);
			ELSE NULL;
		END CASE;
		RETURN NEW;
	END $$
	SQL
my $PARTITIONS = <<~'SQL';
	CREATE TABLE w0 PARTITION OF w FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE w1 PARTITION OF w FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SQL
my %tables = (
	'plain' => "CREATE TABLE w ($COLUMNS, PRIMARY KEY (id));",
	'with triggers' => "CREATE TABLE w ($COLUMNS, PRIMARY KEY (id)); $MEDDLERS",
	'deferred key' => "CREATE TABLE w ($COLUMNS, PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED);",
	'partitioned' =>
	  "CREATE TABLE w ($COLUMNS, PRIMARY KEY (id)) PARTITION BY HASH (id); $PARTITIONS $MEDDLERS");

sub pick (@choices) { return $choices[ rand @choices ]; }

sub random_statement ($shape)
{
	my ($id, $n) = (int rand 12, int rand 100);
	my $tenant = pick("'a'", "'b'", "'c'", 'NULL');
	my $some = pick("id = $id", "id > $id", "id % 3 = $id % 3", "tenant = $tenant");
	my $insert = "INSERT INTO w SELECT i, $tenant, $n FROM generate_series($id, $id + 3) i";
	my $upsert = $shape eq 'deferred key' ? '' : 'ON CONFLICT (id) DO UPDATE SET n = excluded.n';

	return pick('TRUNCATE w', $shape eq 'partitioned' ? 'TRUNCATE w0' : ()) if rand() < 0.04;
	return pick(
		"$insert $upsert",
		"$insert WHERE i NOT IN (SELECT id FROM w)",
		"UPDATE w SET n = $n WHERE $some",
		"UPDATE w SET tenant = $tenant WHERE $some",
		"UPDATE w SET id = (id + $id) % 16 WHERE $some",
		'UPDATE w SET id = 15 - id',
		"DELETE FROM w WHERE $some",
		"WITH d AS (DELETE FROM w WHERE $some RETURNING *) INSERT INTO w SELECT id, $tenant, $n FROM d",
		"SAVEPOINT s; DELETE FROM w WHERE $some; ROLLBACK TO s");
}

my $CONTENTS =
  "SELECT format('t.%s id=%s n=%s', tenant, id, n) FROM w WHERE tenant IS NOT NULL ORDER BY 1";

# Applies the new events, and returns how often it had to read the table, if that is allowed.
sub follow ($copy, $may_reload)
{
	my $reloads = 0;
	for my $event ($observer->drain)
	{
		apply_events($copy, $event);
		next unless $may_reload && $event->{payload} =~ /"reload"/;

		my $result =
		  $observer->run("SELECT id, n FROM w WHERE 't.' || tenant = '$event->{channel}'");
		$copy->{ $event->{channel} } =
		  { map { ("id=$_->[0]" => "n=$_->[1]") } @{ $result->{rows} } };
		$reloads++;
	}
	return $reloads;
}

for my $shape (sort keys %tables)
{
	srand 17;
	$writer->query("SELECT setseed(0.17); $tables{$shape}");
	$writer->query("SELECT fastnotify_watch('w', 't.{tenant}', '{n}')");
	my ($commits, $reloads, $sql, $actual, $expected, %copy) = (0, 0);

	for (1 .. 600)
	{
		$sql = join '; ', 'BEGIN', (map { random_statement($shape) } 0 .. rand 3), 'COMMIT';
		my $error = $writer->error($sql);

		# The server refuses a key that is taken, a row that is changed twice in one statement,
		# and a TRUNCATE before a deferred check.
		die "$error->{message} in $sql\n"
		  if $error && $error->{sqlstate} !~ /^(?:23505|21000|27000|55006)$/;
		$error ? $writer->query('ROLLBACK') : $commits++;

		$reloads += follow(\%copy, $shape eq 'deferred key' || index($sql, 'TRUNCATE w0') > 0);
		($actual, $expected) = (contents_of(\%copy), $writer->query($CONTENTS));
		last if $actual ne $expected;
	}
	is($actual, $expected, "$shape: the copy stays equal to the table") or diag("after $sql");
	cmp_ok($commits, '>', 200, "$shape: many transactions have committed");
	cmp_ok($reloads, '<', $commits / 10, "$shape: reloads are rare");
	events_of($observer, $writer, 'DROP TABLE w');
}

# Each step takes a turn of one session.  Where that would have to wait, it rolls back.
subtest 'transactions that overlap on a deferred key' => sub {
	srand 17;
	$writer->query("$tables{'deferred key'} SELECT fastnotify_watch('w', 't.{tenant}', '{n}')");
	my @sessions = map { connect_to($node, parameters => { lock_timeout => '2ms' }) } 1 .. 3;
	$_->query('BEGIN') for @sessions;
	my ($commits, $actual, $expected, %copy) = (0);

	for my $n (1 .. 3000)
	{
		my ($session, $id, $tenant) = (pick(@sessions), int rand 3, pick(qw(a a b)));
		my $one = "n = (SELECT " . pick(qw(min max)) . "(n) FROM w WHERE id = $id)";
		my $sql = pick(
			"INSERT INTO w VALUES ($id, '$tenant', $n)",
			"UPDATE w SET n = $n, tenant = '$tenant' WHERE $one",
			"UPDATE w SET id = (id + 1) % 3 WHERE $one",
			("DELETE FROM w WHERE $one", 'COMMIT; BEGIN') x 2);
		if (my $error = $session->error($sql))
		{
			die "$error->{message} in $sql\n" if $error->{sqlstate} !~ /^(?:23505|55P03|57014)$/;
			$session->run($_) for 'ROLLBACK', 'BEGIN';
		}
		next unless $sql =~ /^COMMIT/;

		$commits++;
		follow(\%copy, 1);
		($actual, $expected) = (contents_of(\%copy), $writer->query($CONTENTS));
		last if $actual ne $expected;
	}
	is($actual, $expected, 'the copy stays equal to the table');
	cmp_ok($commits, '>', 500, 'through many commits');
};

done_testing();
