# A sender that runs out of memory behind a savepoint keeps what it had sent, and can go on.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Test::More;

use Fastnotify::Test;

plan skip_all => 'a sanitizer ends a process that runs out of memory' if $ENV{LD_PRELOAD};

my $node = new_node('main');
my $sender = connect_to($node);

sub limit_memory ($limit)
{
	return system_or_bail('prlimit', '--pid', $sender->pid, "--as=$limit:");
}

sub send_numbers ($count)
{
	return "SELECT count(pg_notify('a', n::text)) FROM (SELECT generate_series(1, $count) n) s";
}

# After these, the table of repeats is the next to grow, by megabytes.
$sender->query('BEGIN; ' . send_numbers(150_000) . '; SAVEPOINT s');
my ($kilobytes) = slurp_file('/proc/' . $sender->pid . '/status') =~ /^VmSize:\s*(\d+)/m;
limit_memory(($kilobytes + 1024) * 1024);
is($sender->sqlstate(send_numbers(170_000)), '53200', 'the sender runs out of memory');
limit_memory('unlimited');

$sender->query('ROLLBACK TO s; ' . send_numbers(200_000) . '; COMMIT');
is($sender->query('SELECT sent FROM pg_stat_fastnotify'), 200_000, 'and still finds all repeats');

done_testing();
