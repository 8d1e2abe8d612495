# examples/cache.

use v5.36;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Test;

my $node = new_node('main', extension => 0);
local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} =
  ($node->host, $node->port, 'postgres', scalar getpwuid $>);
local $ENV{NODE_PATH} = "$ENV{FASTNOTIFY_TOOLS}/drivers/node_modules";

my $admin = connect_to($node);
$admin->query(slurp_file('examples/cache/schema.sql'));

my ($input, $output) = ('', '');
my $cache = IPC::Run::start([qw(node examples/cache/cache.js acme)],
	\$input, '>&', \$output, IPC::Run::timeout(Fastnotify::Client::default_timeout()));

sub prints ($expected, $name)
{
	$cache->pump while $output =~ tr/\n// < $expected =~ tr/\n//;
	is($output, $expected, $name);
	$output = '';
	return;
}

$input = "1\n1\n2\n3\n";
prints("loading 1\n1: 9.50\n1: 9.50\nloading 2\n2: 20.00\nloading 3\n3: none\n",
	"each is loaded once, and another tenant's is hidden");

$admin->query('BEGIN; UPDATE products SET price = 0; ROLLBACK');
$admin->query('UPDATE products SET price = 3 WHERE id = 3');
$admin->query('SET LOCAL ROLE acme; UPDATE products SET price = 11 WHERE id = 1');
$admin->query("UPDATE products SET tenant = 'acme' WHERE id = 3");
prints("invalidated 1\ninvalidated 3\n", "the tenant's committed changes are heard");

$input = "1\n2\n3\n";
prints("loading 1\n1: 11\n2: 20.00\nloading 3\n3: 3\n", 'and only those are loaded again');

is($admin->sqlstate("SET LOCAL ROLE globex; $_ \"products.acme\""), '42501', "no $_ for others")
  for qw(LISTEN NOTIFY);

$admin->query('TRUNCATE products');
prints("invalidated all\n", 'TRUNCATE is heard');
$input = "2\nabc\n";
prints("loading 2\n2: none\ntype a product's id\n", 'and empties the cache');

$node->stop;
$cache->pump while $cache->pumpable;
ok(!$cache->finish, 'it fails when the connection goes');
like($output, qr/^terminating connection/, 'and says why');

done_testing();
