# A short run of the stress checker.
use v5.36;

use Test::More;

use Fastnotify::Stress;
use Fastnotify::Test;

my $node = new_node('main', conf => stress_conf());
stress_ok($node, $node, '--deliveries=1000000', '--bulk=5000');
$node->stop;

done_testing();
