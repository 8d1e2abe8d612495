# The library exports only names of its own, which no other library can capture.

use v5.36;

use Test::More;

use Fastnotify::Install;

my $library = must(qw(pg_config --pkglibdir)) . '/fastnotify.so';
my @names = must(qw(nm -D --defined-only), $library) =~ /^\w+ \w (\w+)$/mg;

ok(scalar(grep { $_ eq 'fastnotify_notify' } @names), 'the SQL functions are exported');
is(join(' ', grep { !/^(?:(?:pg_finfo_)?fastnotify_\w+|_PG_init|Pg_magic_func)$/ } @names),
	'', 'nothing else is');

done_testing;
