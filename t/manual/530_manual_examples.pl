# The examples in the manual's pages on features print what they say.

use v5.36;
use Test::More;
use Fastnotify::Manual;
use Fastnotify::Test;

my $node = new_node();
examples_hold($node, $_) for qw(guarantees.md listening.md live-updates.md security.md);

done_testing();
