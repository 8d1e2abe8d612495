# What is pending survives a series of overlapping listens, but not a break in them.
use v5.36;
use Test::More;
use Fastnotify::Test;

my $node = new_node();

for my $case (
	[ '', "listen_prefix('a')", "unlisten_prefix('a')", "listen('ab')" ],
	[ '', "listen_prefix('a')", "unlisten_prefix('a')", "listen_prefix('a')" ],
	[ '', "listen('ab'), fastnotify_listen_prefix('b')", "unlisten('ab')", "listen('ab')" ],
	[
		'ab:x ', "listen('ab')",
		"listen_prefix('a')", "unlisten('ab')",
		"listen('ab')", "unlisten_prefix('a')",
		"listen_prefix('ab')", "unlisten('ab')"
	])
{
	my ($expected, $first, @changes) = @$case;
	my $listener = listener_on($node, 'z');

	# Nothing is delivered between the commits of one DO statement.
	my @calls = ($first, "notify('ab', 'x'), fastnotify_notify('z', 'x')", @changes);
	$listener->query(
		'DO $$ BEGIN ' . join('', map { "PERFORM fastnotify_$_; COMMIT; " } @calls) . 'END $$');
	is(texts($listener->drain), "${expected}z:x", join ', ', $first, @changes);
}

done_testing();
