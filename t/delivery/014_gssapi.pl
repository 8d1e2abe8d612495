# Listeners on GSSAPI-encrypted connections, with a scratch KDC on loopback.

use v5.36;

use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(append_to_file check_pg_config run_log system_or_bail);
use Test::More;

use Fastnotify::GssClient;
use Fastnotify::Test;
use Fastnotify::Transport;

plan skip_all => 'the server was built without GSSAPI'
  unless check_pg_config('#define ENABLE_GSS 1');

my $realm = 'FASTNOTIFY.TEST';
my $service = "postgres/localhost\@$realm";
my $directory = PostgreSQL::Test::Utils::tempdir();
my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();

append_to_file("$directory/krb5.conf", <<"CONF");
[libdefaults]
default_realm = $realm
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false

[realms]
$realm = {
	kdc = $address
	kdc_listen = $address
	kdc_tcp_listen = $address
	database_name = $directory/principals
	key_stash_file = $directory/stash
}

[logging]
default = STDERR
CONF
local @ENV{qw(KRB5_CONFIG KRB5_KDC_PROFILE)} = ("$directory/krb5.conf") x 2;
local $ENV{KRB5CCNAME} = "FILE:$directory/tickets";
local $ENV{KRB5RCACHETYPE} = 'none';

# conda-forge's servers bring some of these programs too, so the paths are Debian's.
system_or_bail(qw(/usr/sbin/kdb5_util create -s -P scratch));
for my $principal ($service, 'client')
{
	system_or_bail('/usr/sbin/kadmin.local', qw(addprinc -randkey), $principal);
	system_or_bail('/usr/sbin/kadmin.local', qw(ktadd -k), "$directory/keytab", $principal);
}
my $kdc = IPC::Run::start([qw(/usr/sbin/krb5kdc -n)]);

END
{
	local $? = 0;
	$kdc->kill_kill if $kdc;
}
wait_until('the KDC gives a ticket',
	sub { run_log([ qw(/usr/bin/kinit -k -t), "$directory/keytab", 'client' ]) });

my $node = new_node('main', tcp => 1, conf => "krb_server_keyfile = '$directory/keytab'");

sub connect_encrypted ()
{
	return Fastnotify::GssClient->new(tcp => 1, port => $node->port, principal => $service);
}

is(
	connect_encrypted()->query('SELECT encrypted FROM pg_stat_gssapi WHERE pid = pg_backend_pid()'),
	't', 'encrypted');
check_transport($node, \&connect_encrypted);

done_testing();
