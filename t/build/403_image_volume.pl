# The extension outside the server's directories, as an image volume of CloudNativePG has it.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

plan skip_all => 'extension_control_path needs PostgreSQL 18' if server_major() < 18;

my $volume = temporary_directory();
must(qw(make install), "pkglibdir=$volume/lib", "datadir=$volume/share");
must(
	'sed', '-i',
	"s/^comment = .*/comment = 'from the volume'/",
	"$volume/share/extension/fastnotify.control");

my $node = new_node('main', conf => <<~"CONF");
	extension_control_path = '$volume/share'
	dynamic_library_path = '$volume/lib:\$libdir'
	CONF
my $listener = listener_on($node, 'a');
connect_to($node)->query("SELECT pg_notify('a', 'plain'), fastnotify_notify('a', 'native')");
is(texts($listener->wait_notifications(2)), 'a:plain a:native', 'it works');

is(
	$listener->query("SELECT obj_description(oid) FROM pg_extension WHERE extname = 'fastnotify'"),
	'from the volume',
	"with the volume's control file");
my %libraries =
  map { $_ => 1 } slurp_file('/proc/' . $listener->pid . '/maps') =~ m{(/\S*fastnotify\.so)$}mg;
is_deeply([ keys %libraries ], ["$volume/lib/fastnotify.so"], 'and with its library alone');

$node->stop;
done_testing();
