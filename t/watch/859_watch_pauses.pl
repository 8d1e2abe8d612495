# A channel that loses its rows while a watch is paused gets a reload when events resume.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $writer = connect_to($node);
my $observer = observer_of($node);

sub hears (@statements) { return brief(events_of($observer, $writer, @statements)); }
sub watch ($template) { return "SELECT fastnotify_watch('p', '$template')"; }
sub files () { return scalar(my @files = glob $node->data_dir . '/base/*/*paused*/*'); }

sub start ($template)
{
	return hears(<<~'SQL', watch($template));
		DROP TABLE IF EXISTS p, p1;
		CREATE TABLE p (id int PRIMARY KEY, tenant text, secret text) PARTITION BY LIST (id);
		CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);
		INSERT INTO p VALUES (1, 'a', 'x'), (2, 'b', 'y');
		SQL
}

my $unwatch = "SELECT fastnotify_unwatch('p')";
my ($disable, $enable) = map { "ALTER TABLE p1 $_ TRIGGER ALL" } qw(DISABLE ENABLE);
my $both = 't.a TRUNCATE reload; t.b TRUNCATE reload';

for my $case (
	[ 't', [ $unwatch, 'TRUNCATE p' ], watch('t'), 't TRUNCATE reload' ],
	[ 't.{tenant}', [ $unwatch, 'TRUNCATE p' ], watch('t.{tenant}'), $both ],
	[ 't.{tenant}', [ $unwatch, 'DROP TABLE p1' ], watch('t.{tenant}'), $both ],
	[
		't.{tenant}',
		[ 'ALTER TABLE p DISABLE TRIGGER ALL', 'DELETE FROM p1' ],
		'ALTER TABLE p ENABLE TRIGGER ALL', $both
	],
	map { [ 't.{tenant}', [ $disable, 'DELETE FROM p1' ], $_, 't.a TRUNCATE reload' ] } $enable,
	"BEGIN; SAVEPOINT s; $enable; ROLLBACK TO s; COMMIT; $enable",
	"BEGIN; $enable; $disable; ROLLBACK; $enable",
	watch('t.{tenant}'),
	'DROP TABLE p1',
	'ALTER TABLE p DETACH PARTITION p1')
{
	my ($template, $pause, $resume, $expected) = @$case;

	start($template);
	hears(@$pause);
	my $events = brief(events_of($observer, connect_to($node), $resume));
	is(join('; ', sort split /; /, $events), $expected, join '; ', $template, @$pause, $resume);
	is(files(), 0, 'and nothing stays behind');
}

start('t.{tenant}');
hears($disable, 'DELETE FROM p1', $enable);
is(hears($disable, $enable), '', 'a later pause has its own channels');

start('t.{tenant}');
hears($disable, 'DELETE FROM p1');
$node->stop('immediate');
$node->start;
($writer, $observer) = (connect_to($node), observer_of($node));
is(hears($enable), 't.a TRUNCATE reload', 'a pause outlasts a crash');

start('t.{secret}');
hears($unwatch, 'TRUNCATE p');
is(hears(watch('t.{tenant}')), '', "a watch of other columns does not show the old ones' values");
is(files(), 1, 'they are kept');
hears('DROP TABLE p');
is(files(), 0, 'until the table is dropped');

hears(<<~'SQL');
	BEGIN;
	CREATE TABLE brief AS SELECT 1 AS id;
	ALTER TABLE brief ADD PRIMARY KEY (id);
	SELECT fastnotify_watch('brief', 't.{id}'), fastnotify_unwatch('brief');
	ROLLBACK;
	SQL
is(files(), 0, 'a table that is rolled back leaves no file');

# This stands for what a crash has left of a dropped table.
my ($directory) = glob $node->data_dir . '/base/*/*paused*';
my $oid = $node->safe_psql('postgres', 'SELECT lo_create(0)');
PostgreSQL::Test::Utils::append_to_file("$directory/" . ($oid + 1) . '_1', 'secret');
hears('CREATE TABLE heir ()');
is(files(), 0, 'a new table does not inherit the pause of its OID');

start('t.{tenant}');
hears("BEGIN; SAVEPOINT s; $disable; ROLLBACK TO s; COMMIT", 'DELETE FROM p1');
is(files(), 0, 'nor does a pause that is');

start('t.{tenant}');
hears($disable, 'DELETE FROM p1');
hears('BEGIN; DROP EXTENSION fastnotify CASCADE; ROLLBACK');
is(files(), 1, 'the pause outlasts a DROP EXTENSION that is rolled back');
$writer->query('DROP EXTENSION fastnotify CASCADE');
is(files(), 0, 'no file outlasts the extension');

done_testing();
