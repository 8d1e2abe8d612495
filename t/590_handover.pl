# One listen takes over from another that overlaps it, with notifications pending.
use v5.36;
use Test::More;
use Fastnotify::Test;

my $node = new_node();
my $sender = connect_to($node);

for my $case (
	[ "listen('ab')", "listen_prefix('a')", "unlisten('ab')", 'ab:x' ],
	[ "listen_prefix('a')", "listen('ab')", "unlisten_prefix('a')", 'ab:x' ],
	[ "listen_prefix('ab')", "listen_prefix('a')", "unlisten_prefix('ab')", 'ab:x' ],
	[ "listen_prefix('a')", "listen('ac')", "unlisten_prefix('a')", '' ])
{
	my ($old, $new, $end, $expected) = @$case;
	my $listener = connect_to($node);
	$listener->query("SELECT fastnotify_$old");
	$listener->query('BEGIN');
	$sender->query("SELECT fastnotify_notify('ab', 'x')");
	$listener->query("SELECT fastnotify_$new, fastnotify_$end; COMMIT");
	is(texts($listener->drain), $expected, "from $old to $new");
}

done_testing();
