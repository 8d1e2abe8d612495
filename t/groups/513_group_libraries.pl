# With fastnotify.group_channels, one notification wakes one listener of an unmodified library.
# long

use v5.36;

use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my $node = new_node();
local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, 'postgres');

sub wakeups ($library, $channels)
{
	connect_to($node)->query("ALTER DATABASE postgres SET fastnotify.group_channels = '$channels'");
	wait_for_query($node, 'SELECT count(*) FROM pg_stat_fastnotify_listeners', 0);
	return must("$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python", 't/drivers/in_a_group.py', $library);
}

is(wakeups('asyncpg', ''), 48, 'without the setting, 12 notifications reach each of 4 listeners');
is(wakeups('asyncpg', 'jobs'), 12, 'with it, asyncpg gets each once');
is(wakeups('procrastinate', 'procrastinate_*'),
	12, "and each job wakes one of procrastinate's workers");

done_testing;
