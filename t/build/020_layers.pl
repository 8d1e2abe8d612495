# The linter's check of the layers refuses what it should.

use v5.36;

use File::Path qw(make_path);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

use Fastnotify::Install;

# Returns what the check says about a tree with these files, each including one other.
sub verdict (%includes)
{
	my $source = temporary_directory();
	make_path(map { "$source/$_" } qw(base store stray));
	append_to_file("$source/$_", qq{#include "$includes{$_}"\n}) for keys %includes;
	my ($passed, $output) = attempt(qw(python3 scripts/lib/layers.py), $source);
	return $passed ? 'passed' : $output;
}

is(verdict('store/a.c' => 'base/b.h', 'base/b.h' => 'postgres.h'), 'passed', 'downwards');
like(verdict('base/b.c' => 'store/a.h', 'store/a.h' => 'postgres.h'), qr/higher layer/, 'upwards');
like(
	verdict('base/b.c' => '../store/a.h', 'store/a.h' => 'postgres.h'),
	qr/not relative/,
	'upwards by a relative path');
like(verdict('base/a.h' => 'base/b.h', 'base/b.h' => 'base/a.h'), qr/each other/, 'a cycle');
like(verdict('stray/a.c' => 'postgres.h'), qr/no layer/, 'a folder that is no layer');

done_testing;
