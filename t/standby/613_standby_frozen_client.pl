# A listener on a standby that does not read holds up neither replay nor a promotion.
use v5.36;

use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a');
my $sender = connect_to($primary);
$sender->query('CREATE DATABASE junk');
my $standby = standby_of($primary, 'standby');
my ($frozen, $admin) = map { connect_to($standby) } 1, 2;
$frozen->query('LISTEN a');

$sender->query("SELECT count(pg_notify('a', format('%1000s', n))) FROM generate_series(1, 5000) n");
wait_for_event($standby, $frozen, 'ClientWrite');

$sender->query('DROP DATABASE junk');
ok(wait_for_query($admin, "SELECT count(*) FROM pg_database WHERE datname = 'junk'", 0),
	'the dropping of another database is replayed');
is($admin->query('SELECT pg_promote()'), 't', 'the standby is promoted');
is_deeply(
	[ map { 0 + $_->{payload} } $frozen->wait_notifications(5000) ],
	[ 1 .. 5000 ],
	'and the listener misses nothing');

done_testing();
