package Fastnotify::Pooler;

# A PgBouncer in transaction mode in front of a node's database "postgres".  It
# stands in for the node in connect_to(), and stops when it goes out of scope.

use v5.36;

use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

use Fastnotify::Test;

sub new ($class, $node, $pool_size, $user = scalar getpwuid $>)
{
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my ($host, $node_port) = ($node->host, $node->port);
	my $port = PostgreSQL::Test::Cluster::get_free_port();

	append_to_file("$directory/users", qq("$user" ""\n));
	append_to_file("$directory/pgbouncer.ini", <<~"INI");
		[databases]
		postgres = host=$host port=$node_port
		[pgbouncer]
		unix_socket_dir = $host
		listen_port = $port
		auth_type = trust
		auth_file = $directory/users
		pool_mode = transaction
		default_pool_size = $pool_size
		server_round_robin = 1
		logfile = ${\ $node->logfile}.pgbouncer
		INI

	local $ENV{PATH} = "$ENV{PATH}:/usr/sbin";
	my $process = IPC::Run::start([ 'pgbouncer', '--quiet', "$directory/pgbouncer.ini" ]);
	my $self = bless { host => $host, port => $port, process => $process, owner => $$ }, $class;
	wait_until(
		'PgBouncer takes connections',
		sub {
			eval { connect_to($self, user => $user) }
		});
	return $self;
}

sub host ($self) { return $self->{host}; }
sub port ($self) { return $self->{port}; }

sub DESTROY ($self)
{
	local ($?, $@);
	$self->{process}->kill_kill if $$ == $self->{owner};
	return;
}

1;
