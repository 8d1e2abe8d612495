# pg_dump and pg_dumpall, and restoring what they write.

use v5.36;
use Test::More;

use Fastnotify::Application;
use Fastnotify::Install;
use Fastnotify::Test;

my $source = new_node('source', extension => 0);
create_application($source);

my $directory = temporary_directory();
my @from_source = ('-d', $source->connstr('postgres'));
must('pg_dumpall', @from_source, '--roles-only', '-f', "$directory/roles");
must('pg_dump', @from_source, '-Fc', '-f', "$directory/archive");

my $dump = must('pg_dump', @from_source);
like(
	$dump,
	qr/^CREATE EXTENSION IF NOT EXISTS fastnotify WITH SCHEMA events;/m,
	'a dump creates it');
unlike($dump, qr/fastnotify_pg_|fastnotify_stat/, 'and names no stand-in and no view of its');

for my $preload ('fastnotify', '')
{
	subtest "restored with shared_preload_libraries = '$preload'" => sub {
		my $target = new_node("target_$preload", extension => 0, preload => $preload);
		my @into_target = ('-d', $target->connstr('postgres'));

		# This complains that the superuser exists.
		must(qw(psql -X), @into_target, '-f', "$directory/roles");
		my @restore = (qw(pg_restore --exit-on-error), @into_target, "$directory/archive");
		is(must(@restore), '', 'pg_restore says nothing');
		is(must(@restore, '--clean'), '', 'nor over an earlier restore');

		$target->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
		$target->restart;
		check_application($target, $preload);
		$target->stop;
	};
}

$source->stop;
done_testing();
