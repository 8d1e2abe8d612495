package Fastnotify::Continuity;

# For tests of which runs of a server are a gap for the durable subscription "s" on channel "a".

use v5.36;

use Exporter qw(import);

use Fastnotify::Subscriptions;
use Fastnotify::Test;

our @EXPORT = qw(subscribe_anew start_with restart_with has_gap gap_if_promoted);

# Creates the subscription, or ends its gap.
sub subscribe_anew ($node)
{
	return subscribe_as(durable => connect_to($node), 's', 'a');
}

# Starts a server with these libraries, and returns it.
sub start_with ($node, $libraries)
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	$node->start;
	return $node;
}

sub restart_with ($node, $libraries, $mode = 'fast')
{
	$node->stop($mode);
	return start_with($node, $libraries);
}

# Returns "gap", "none", or an unexpected SQLSTATE.
sub has_gap ($node)
{
	my $sqlstate = connect_to($node)->sqlstate(take_sql('s'));
	return { FN001 => 'gap', '00000' => 'none' }->{$sqlstate} // $sqlstate;
}

# Likewise for a standby, which is promoted and then stopped.
sub gap_if_promoted ($standby)
{
	$standby->promote;
	my $result = has_gap($standby);
	$standby->stop;
	return $result;
}

1;
