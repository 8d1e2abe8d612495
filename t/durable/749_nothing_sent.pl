# A transaction that commits no notification does not depend on the tables of durable subscriptions.

use v5.36;

use Test::More;

use Fastnotify::Test;

my $node = new_node('main');
my ($sender, $operator) = map { connect_to($node) } 1, 2;

$sender->query("SET lock_timeout = '1s'");
$operator->query('BEGIN; LOCK fastnotify_data.fastnotify_durable_channels');
is($sender->sqlstate('BEGIN; SAVEPOINT s; NOTIFY a; ROLLBACK TO s; COMMIT'),
	'00000', 'sends that were rolled back wait for no lock')
  for 1, 2;

done_testing();
