# long
# A client that applies the events ends with the table's contents, whatever commands are mixed
# with the writes.  Commands that change nothing for it send nothing.

use v5.36;
use JSON::PP;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node('main', conf => 'fsync = off');
my $writer = connect_to($node, parameters => { client_min_messages => 'error' });
my $observer = observer_of($node);
my $JSON = JSON::PP->new->canonical;

sub pick (@choices) { return $choices[ rand @choices ]; }

sub watch_call ()
{
	my $columns = pick('{n}', '{n,size}', '{pair}', '{n,size,pair}', '{}');
	my $template = pick(('t.{tenant}') x 3, 't.{size}', 't');
	my $changes_only = pick(qw(true false));
	return "SELECT fastnotify_add_watch('w', 'w', '$template', '$columns', $changes_only)";
}

sub write_rows ($table = 'w')
{
	my ($id, $n, $tenant) = (int rand 30, int rand 100, pick(qw('a' 'b' 'c' NULL)));
	my $some = pick("id = $id", "id % 3 = $id % 3", "tenant = $tenant");
	my $size = '(enum_range(NULL::size))[' . pick(1, 2) . ']';
	my $insert =
		"INSERT INTO $table (id, tenant, n, size, pair) SELECT i, $tenant, $n, $size, "
	  . "json_populate_record(NULL::pair, '{\"x\": $n}') FROM generate_series($id, $id + 2) i "
	  . "WHERE i NOT IN (SELECT id FROM $table)";

	return pick(
		($insert) x 4,
		(map { "UPDATE $table SET $_ WHERE $some" } "n = $n", "tenant = $tenant", "spare = $n"),
		"DELETE FROM $table WHERE $some");
}

# The commands that must send nothing.
sub idle_command ($is_partitioned)
{
	return pick(
		'CREATE INDEX ON w (spare); DROP INDEX w_spare_idx',
		pick('VACUUM FULL w', 'REINDEX TABLE w', 'REINDEX TABLE CONCURRENTLY w', 'ANALYZE w'),
		'ALTER TABLE w ALTER spare TYPE ' . pick(qw(int bigint numeric)),
		'ALTER TABLE w DROP spare, ADD spare int DEFAULT random()',
		'ALTER TABLE w RENAME spare TO s; ALTER TABLE w RENAME s TO spare',
		'ALTER TABLE w ALTER tenant TYPE ' . pick(qw(text varchar)),
		'ALTER TABLE w ALTER tenant SET STATISTICS 5, ALTER n SET DEFAULT 0',
		'ALTER TABLE w ENABLE TRIGGER USER',
		"ALTER TYPE size ADD VALUE IF NOT EXISTS 'huge'",
		$is_partitioned
		? 'CREATE TABLE e PARTITION OF w FOR VALUES FROM (90) TO (99); TRUNCATE e; '
		  . pick('', 'ALTER TABLE w DETACH PARTITION e; ')
		  . 'DROP TABLE e'
		: 'CREATE INDEX CONCURRENTLY IF NOT EXISTS by_n ON w (n)');
}

sub partition_command ()
{
	my $i = int rand 3;
	my $bounds = sprintf 'FOR VALUES FROM (%d) TO (%d)', $i * 12, $i * 12 + 12;
	my $attach = "ALTER TABLE w ATTACH PARTITION w$i $bounds";
	my $create = "CREATE TABLE w$i PARTITION OF w $bounds";
	my $detach = "ALTER TABLE w DETACH PARTITION w$i";
	my $change = pick("UPDATE w$i SET tenant = 'c', n = 1", "DELETE FROM w$i WHERE tenant = 'a'");

	return pick(
		["TRUNCATE w$i"],
		[ "DROP TABLE w$i", $create ],
		[ "CREATE SCHEMA s; ALTER TABLE w$i SET SCHEMA s; DROP SCHEMA s CASCADE", $create ],
		[ $detach . pick('', ' CONCURRENTLY'), $change, $attach ],
		[ "ALTER TABLE w$i DISABLE TRIGGER USER", $change, "ALTER TABLE w$i ENABLE TRIGGER USER" ]);
}

# Returns statements, of which each is a transaction.  After the last, the table is watched.
sub changing_commands ($is_partitioned)
{
	state $labels = 0;
	my ($n, $column) = (int rand 100, pick(qw(n size pair)));
	my $label = $writer->query('SELECT (enum_range(NULL::size))[' . pick(1, 2) . ']');
	my $unheard = pick('TRUNCATE w', write_rows(), "DELETE FROM w WHERE tenant = 'a'");

	return partition_command()->@* if $is_partitioned && rand() < 0.3;
	return pick(
		['TRUNCATE w'],
		[ watch_call() ],
		[ "SELECT fastnotify_drop_watch('w', 'w')", $unheard, watch_call() ],
		[ 'ALTER TABLE w DISABLE TRIGGER ALL', $unheard, 'ALTER TABLE w ENABLE TRIGGER ALL' ],
		[
			"ALTER TABLE w ADD m int DEFAULT $n",
			'ALTER TABLE w DROP n',
			'ALTER TABLE w RENAME m TO n'
		],
		[ 'ALTER TABLE w DROP tenant', "ALTER TABLE w ADD tenant text DEFAULT 'b'" ],
		[ map { "ALTER TABLE w RENAME $_" } "$column TO other", "other TO $column" ],
		[ map { "ALTER TABLE w RENAME $_" } 'id TO other', 'other TO id' ],
		["ALTER TABLE w ALTER n TYPE bigint USING n + 1, ALTER tenant TYPE text USING 'a'"],
		["ALTER TABLE w ALTER spare TYPE int, ALTER n TYPE int USING $n"],
		[ 'ALTER TABLE w DROP CONSTRAINT w_pkey', $unheard, 'ALTER TABLE w ADD PRIMARY KEY (id)' ],
		[ "ALTER TYPE size RENAME VALUE '$label' TO 'v" . ++$labels . "'" ],
		[ map { "ALTER TYPE pair $_" } 'ADD ATTRIBUTE y int', 'DROP ATTRIBUTE y' ],
		[ map { "ALTER TYPE pair RENAME ATTRIBUTE $_" } 'x TO z', 'z TO x' ],
		[ 'CREATE CAST (size AS json) WITH FUNCTION shout', 'DROP CAST (size AS json)' ])->@*;
}

# What a client should hold, by channel and key.  It is undefined while it cannot be known.
sub table_contents ()
{
	my ($watch) = @{ $observer->rows(<<~'SQL') };
		SELECT channel, to_json(coalesce(columns, '{}')),
			(SELECT attname FROM pg_attribute WHERE attrelid = relid AND attnum = 1),
			(SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = relid)
		FROM fastnotify_watches WHERE enabled
		SQL
	return unless $watch;
	my ($template, $columns, $key, $existing) = @$watch;
	my ($placeholder) = $template =~ /\{(.*)\}/;
	return if $placeholder && $existing !~ /"$placeholder"/;

	my $channel = $placeholder ? "'t.' || $placeholder" : "'t'";
	my %contents;
	for (@{ $observer->rows("SELECT $channel, to_json(w) FROM w WHERE $channel IS NOT NULL") })
	{
		my $row = $JSON->decode($_->[1]);
		my %carried =
		  map { $_ => $row->{$_} } grep { exists $row->{$_} } @{ $JSON->decode($columns) };
		$contents{ $_->[0] }{ $JSON->encode({ $key => $row->{$key} }) } = \%carried;
	}
	return \%contents;
}

my (%copy, %paused);

# Does what the manual asks of a client, as soon as the events arrive.
sub follow ($contents, @events)
{
	for (@events)
	{
		my ($channel, $event) = ($_->{channel}, $JSON->decode($_->{payload}));
		if ($event->{paused})
		{
			delete $copy{$channel};
			$paused{$channel} = 1;
		}
		elsif (delete $paused{$channel} || $event->{reload})
		{
			$copy{$channel} = { %{ $contents->{$channel} // {} } };
		}
		elsif ($event->{op} eq 'TRUNCATE') { delete $copy{$channel}; }
		elsif ($event->{op} eq 'DELETE') { delete $copy{$channel}{ $JSON->encode($event->{key}) }; }
		else { $copy{$channel}{ $JSON->encode($event->{key}) } = $event->{row} // {}; }
		delete $copy{$channel} unless %{ $copy{$channel} // {} };
	}
	return;
}

$writer->query(<<~'SQL');
	CREATE TYPE size AS ENUM ('s', 'm');
	CREATE TYPE pair AS (x int);
	CREATE FUNCTION shout(size) RETURNS json RETURN to_json(upper($1::text));
	SQL

for my $is_partitioned (0, 1)
{
	my $shape = $is_partitioned ? 'partitioned' : 'plain';
	my ($fault, $compared) = ('', 0);

	srand($ENV{WATCH_SEED} // 27);
	$writer->query('CREATE TABLE w (id int PRIMARY KEY, tenant text, n int, size size, pair pair, '
		  . 'spare int) '
		  . ($is_partitioned ? 'PARTITION BY RANGE (id)' : ''));
	$writer->query(sprintf 'CREATE TABLE w%d PARTITION OF w FOR VALUES FROM (%d) TO (%d)',
		$_, $_ * 12, $_ * 12 + 12)
	  for $is_partitioned ? 0 .. 2 : ();
	$writer->query(watch_call());

  STEP: for my $step (1 .. 400)
	{
		my $kind = pick(qw(write write idle change));
		my @statements =
			$kind eq 'write' ? write_rows()
		  : $kind eq 'idle' ? idle_command($is_partitioned)
		  : changing_commands($is_partitioned);

		# Some sequences are one transaction, and some of those are rolled back.
		@statements = join '; ', 'BEGIN', @statements, pick(qw(COMMIT COMMIT ROLLBACK))
		  if "@statements" !~ /CONCURRENTLY|VACUUM|REINDEX/ && rand() < 0.3;
		for my $sql (@statements)
		{
			my @events = events_of($observer, $writer, $sql);
			my $contents = table_contents();

			follow($contents // {}, @events);
			$fault = 'it sent ' . brief(@events) if $kind eq 'idle' && @events;
			$fault = $JSON->encode(\%copy) . ' is not ' . $JSON->encode($contents)
			  if $contents
			  && !$observer->query("SELECT count(*) FROM pg_trigger WHERE tgenabled = 'D'")
			  && ++$compared
			  && $JSON->encode(\%copy) ne $JSON->encode($contents);
			$fault &&= "step $step, $sql: $fault";
			last STEP if $fault;
		}
	}
	is($fault, '', "$shape: the copy stays equal to the table");
	cmp_ok($compared, '>', 400, "$shape: through many commands");
	follow({}, events_of($observer, $writer, 'DROP TABLE w'));
	is_deeply(\%copy, {}, "$shape: and is empty in the end");
}

done_testing();
