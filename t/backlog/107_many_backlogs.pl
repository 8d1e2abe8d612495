# Very many inboxes, each with a small backlog, that fill the memory together.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Test;

# The allocator rounds the last width up by half, so it runs out while memory counts as free.
for my $case ([ 'each transaction adds to all', '1MB', 500, 30, width => 100, batch => 500 ],
	[ 'the allocator runs out', '32MB', 60, 100, width => 8200 ])
{
	my ($name, $memory, $count, $each, %options) = @$case;
	my $node = new_node("main$count", conf => "fastnotify.queue_memory = $memory");
	my $sender = connect_to($node);
	$sender->query(
			"CREATE TABLE ids AS SELECT i, fastnotify_subscribe('s' || i, ARRAY['c' || i]) id "
		  . "FROM generate_series(0, $count - 1) i");

	send_series($sender, "'c' || n % $count", $count * $each, from => $count, %options);
	cmp_ok(scalar spill_files($node), '<', 1100 + 3 * $count, "$name: files do not pile up");
	is($sender->query(<<~"SQL"), $count, 'each subscription has its own, in order');
		SELECT count(*) FROM ids
		WHERE ARRAY(SELECT i + $count * generate_series(1, $each)) =
			ARRAY(SELECT rtrim(payload, '.')::int FROM fastnotify_fetch('s' || i, id))
		SQL
	$sender->query("SELECT fastnotify_unsubscribe('s' || i) FROM ids");
	baseline_ok($node, $name);
}

done_testing;
