# Merging and splitting partitions, which drops the old ones and fires no trigger.

use v5.36;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;
use Fastnotify::Watch;

plan skip_all => 'partitions can be merged and split from PostgreSQL 19 on' if server_major() < 19;

my $node = new_node();
my $writer = connect_to($node);
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }

my %commands = (
	merging => 'ALTER TABLE p MERGE PARTITIONS (p1, p2) INTO p1',
	splitting => 'ALTER TABLE p SPLIT PARTITION p2 INTO (PARTITION p2 FOR VALUES FROM (20) TO (25),'
	  . ' PARTITION p3 FOR VALUES FROM (25) TO (30))');

sub start_with ($watched)
{
	return hears(<<~"SQL");
		DROP TABLE IF EXISTS p;
		CREATE TABLE p (id int PRIMARY KEY, tenant text) PARTITION BY RANGE (id);
		CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
		CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (20) TO (30);
		INSERT INTO p VALUES (10, 'a'), (20, 'b');
		SELECT fastnotify_watch('$watched', 't.{tenant}');
		SQL
}

$writer->query('CREATE ROLE stranger LOGIN');
for my $what (sort keys %commands)
{
	my $command = $commands{$what};
	my $first = $what eq 'merging' ? 't.a TRUNCATE reload; ' : '';
	subtest $what => sub {
		start_with('p2');
		is(connect_to($node, user => 'stranger')->sqlstate($command), '42501', 'needs the owner');
		is($writer->sqlstate($command =~ s/p2/missing/r), '42P01', 'and partitions that exist');
		is(hears("BEGIN; $command; ROLLBACK"), '', 'is silent if it is rolled back');
		is(hears($command), 't.b TRUNCATE', "announces the end of a partition's own watch");

		start_with('p');
		is(hears($command), "${first}t.b TRUNCATE reload", 'reloads the rows that it moves');
		is(hears("INSERT INTO p VALUES (29, 'c')"), 't.c INSERT id=29', 'and events go on');

		start_with('p');
		is(
			hears('ALTER TABLE p2 DISABLE TRIGGER USER', "UPDATE p SET tenant = 'c' WHERE id = 20"),
			't.b TRUNCATE reload',
			'a disabled trigger misses a change');
		is(
			hears($command),
			"${first}t.b TRUNCATE reload; t.c TRUNCATE reload",
			'so both channels must reload');

		start_with('p');
		hears('ALTER TABLE p DISABLE TRIGGER USER');
		is(hears($command), '', 'but not while all stay off');
	};
}

done_testing();
