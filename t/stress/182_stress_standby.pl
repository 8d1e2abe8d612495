# long
# A short run of the stress checker, with its readers on a standby.
use v5.36;

use PostgreSQL::Test::Cluster;
use Test::More;

use Fastnotify::Stress;
use Fastnotify::Test;

# Replay waits for the readers' snapshots, and does not end their sessions.
my $primary = new_node('primary', conf => stress_conf() . <<~'CONF');
	fastnotify.replicate_channels = 'stress_*'
	max_standby_streaming_delay = -1
	hot_standby_feedback = on
	wal_keep_size = 1GB
	CONF
$primary->backup('backup');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'backup', has_streaming => 1);
$standby->start;

stress_ok($primary, $standby, '--deliveries=1000000', '--bulk=5000');
$standby->stop;
$primary->stop;

done_testing();
