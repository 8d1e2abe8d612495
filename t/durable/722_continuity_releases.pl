# long
# long
# Exchanging the library for that of 1.1, or back, neither makes a gap nor hides one.

use v5.36;
use Test::More;

use Fastnotify::Continuity;
use Fastnotify::Install;
use Fastnotify::Standby;
use Fastnotify::Test;

plan skip_all => '1.1 does not build on PostgreSQL 19 as it was branched' if server_major() >= 19;

my (undef, $programs) = stage_release(release_sources('1.1'));
my %path = (old => "$programs:$ENV{PATH}", new => $ENV{PATH});

sub start_as ($release, $node, $libraries = 'fastnotify')
{
	local $ENV{PATH} = $path{$release};
	return start_with($node, $libraries);
}

sub restart_as ($release, $node, $mode = 'fast', $libraries = 'fastnotify')
{
	$node->stop($mode);
	return start_as($release, $node, $libraries);
}

my $node = start_as(old => new_node('main', start => 0, conf => "wal_keep_size = 1GB\n"));
is(
	connect_to($node)->query(
			'CREATE EXTENSION fastnotify; SELECT extversion FROM pg_extension'
		  . " WHERE extname = 'fastnotify'"),
	'1.1',
	'the server has the old release');
subscribe_anew($node);

for my $mode (qw(fast immediate))
{
	for my $release (qw(new old))
	{
		connect_to($node)->query('CHECKPOINT');
		is(has_gap(restart_as($release, $node, $mode)), 'none', "$mode stop, $release library");
	}
}

subtest 'new standbys of an old primary' => sub {
	my $updated = start_as(old => standby_of($node, 'updated', start => 0));
	my ($fresh, $behind) = map { standby_of($node, $_) } qw(fresh behind);
	restart_as(new => $updated);
	wait_for_replay($node, $updated);
	is(gap_if_promoted($updated), 'none', 'one that was updated');
	wait_for_replay(restart_as(old => $node), $fresh);
	is(gap_if_promoted($fresh), 'none', 'one from a base backup, after a restart of the primary');
	wait_for_replay(restart_as(old => $node, 'fast', ''), $behind);
	is(gap_if_promoted($behind), 'gap', 'one that replays a run without the library');
};

is(has_gap(restart_as(new => $node)), 'gap', 'the new library notices that run');
is(has_gap(restart_as(old => $node)), 'gap', 'and the old one keeps the gap');

done_testing();
