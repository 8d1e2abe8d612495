# long
# The archive from "make dist", through PGXN's client.

use v5.36;
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

plan skip_all => "this test brings Debian's server, and runs with 15" if server_major() != 15;

my $name = 'fastnotify-' . decode_json(slurp_file('META.json'))->{version};
my $clone = clone_checkout();
my $elsewhere = temporary_directory();
my $zip = "$elsewhere/$name.zip";

my ($server, $programs) = copy_debian_server();
local $ENV{PATH} = "$programs:$ENV{PATH}";
delete local $ENV{PG_CONFIG};

append_to_file("$clone/uncommitted", '');
must('make', '-C', $clone, 'dist');
must('mv', "$clone/$name.zip", $zip);
must('rm', '-rf', $clone);

my @entries = split /\n/, must(qw(unzip -Z1), $zip);
my %is_entry = map { s{^\Q$name\E/}{}r => 1 } @entries;
is_deeply([ grep { !m{^\Q$name\E/} } @entries ], [], 'the archive has one directory');
ok($is_entry{$_}, "with $_") for qw(META.json LICENSE docs/installing.md);
ok(!$is_entry{$_}, "without $_") for qw(uncommitted .ci/run);

sub pgxn ($command, @options)
{
	return must('env', '-C', $elsewhere, "MAKEFLAGS=@QUICK_BUILD", 'pgxn', $command, @options,
		$zip);
}

pgxn('install');
like(installed_files($server), qr/fastnotify\.so/, 'pgxn install');

my $node = new_node('main', extension => 0);
local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);

pgxn(qw(load --yes -d postgres));
my $listener = listener_on($node, 'a');
my $sender = connect_to($node);
$sender->query("SELECT fastnotify_notify('a', 'loaded')");
is(texts($listener->wait_notifications), 'a:loaded', 'after pgxn load, the extension works');

my @suites = pgxn('check') =~ /All [1-9]\d* tests passed/g;
is(scalar @suites, 2, 'pgxn check passes both suites, on a server that is in use');
$sender->query("SELECT fastnotify_notify('a', 'checked')");
is(texts($listener->wait_notifications), 'a:checked', 'and leaves its listener alone');

pgxn(qw(unload --yes -d postgres));
is($sender->query("SELECT count(*) FROM pg_extension WHERE extname = 'fastnotify'"),
	0, 'pgxn unload');

$node->stop;
pgxn('uninstall');
is(installed_files($server), '', 'pgxn uninstall');

done_testing();
