# long
# From "git clone" to "make uninstall".

use v5.36;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

plan skip_all => "this test brings Debian's server, and runs with 15" if server_major() != 15;

my $clone = clone_checkout();
my ($server, $programs) = copy_debian_server();
local $ENV{PATH} = "$programs:$ENV{PATH}";
delete local $ENV{PG_CONFIG};

my @make = ('make', '-C', $clone);
my @git_status = ('git', '-C', $clone, qw(status --short));
my $files = join ' ', qw(
  fastnotify--1.0--1.1.sql fastnotify--1.0.sql fastnotify--1.1--1.2.sql fastnotify--1.2.sql
  fastnotify.control fastnotify.so fastnotify_backout.sql);

my $destination = temporary_directory();
my @make_elsewhere = ('make', '-C', temporary_directory(), '-f', "$clone/Makefile");
must(@make_elsewhere, qw(COPT=-O0 install), "DESTDIR=$destination");
is(installed_files($destination), $files, 'make -f installs into DESTDIR');
is(must(@git_status, '--ignored'), '', 'and leaves the sources alone');
is(installed_files($server), '', 'and the server');

unlike(must(@make), qr/warning:/, 'make gives no warning');
must(@make, 'install');
is(installed_files($server), $files, 'make install');

my $node = new_node('main', conf => "jit_above_cost = 0\njit_inline_above_cost = 0\n");
local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
my $listener = listener_on($node, 'a');
connect_to($node)->query("SELECT fastnotify_notify('a', 'native'), pg_notify('a', 'plain')");
is(texts($listener->wait_notifications(2)), 'a:native a:plain', 'it works, also in compiled plans');

$node->append_conf('postgresql.conf', 'jit = off');
$node->restart;
my @suites = must(@make_elsewhere, 'installcheck') =~ /All [1-9]\d* tests passed/g;
is(scalar @suites, 2, 'make -f installcheck passes both suites');

$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;
my ($succeeded, $output) = attempt(@make, 'installcheck');
ok(!$succeeded, 'make installcheck fails without the library');
like($output, qr/need a server with fastnotify in shared_preload_libraries/, 'and says why');

must(@make, 'uninstall');
is(installed_files($server), '', 'make uninstall');

$listener = connect_to($node);
is($listener->sqlstate("SELECT fastnotify_listen('a')"), '58P01', 'the library is gone');
must(qw(psql -X -v ON_ERROR_STOP=1 -d postgres -f), "$clone/fastnotify_backout.sql");
$listener->query("SELECT fastnotify_listen('a')");
connect_to($node)->query("SELECT fastnotify_notify('a', 'over core')");
is(texts($listener->wait_notifications), 'a:over core', 'and backing out still works');

must(@make, 'clean');
is(must(@git_status, '--ignored'), '', 'make clean');

done_testing();
