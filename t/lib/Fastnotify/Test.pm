package Fastnotify::Test;

# Servers, connections and polling for the TAP tests.  A test starts like this:
#
#	use v5.36;
#	use Test::More;
#	use Fastnotify::Test;
#
#	my $node = new_node('main', conf => 'max_connections = 20');
#	my $listener = connect_to($node);
#	$listener->query("SELECT fastnotify_listen('a')");
#	connect_to($node)->query("SELECT fastnotify_notify('a', 'x')");
#	is(texts($listener->wait_notifications(1)), 'a:x', 'pushed');

use v5.36;

# An interrupted test must die, so that its servers are stopped.
use sigtrap qw(die INT TERM);

use Carp qw(croak);
use Exporter qw(import);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep time);

use Fastnotify::Client;

our @EXPORT = qw(
  new_node connect_to listener_on texts
  wait_until wait_for_query wait_for_event wait_for_idle wait_for_exit
);

# Makes and starts a PostgreSQL::Test::Cluster that has the extension in the
# database "postgres".  It allows replication, and does not fsync.  Options:
#
#	conf       more lines for postgresql.conf
#	preload    shared_preload_libraries, by default 'fastnotify'
#	extension  false: no CREATE EXTENSION
#	tcp        true: also listen on 127.0.0.1
#	initdb     a list of options for initdb
#	start      false: do not start it (nor create the extension)
sub new_node ($name = 'main', %options)
{
	my $node = PostgreSQL::Test::Cluster->new($name);
	my ($port, $host) = ($node->port, $node->host);
	my $preload = $options{preload} // 'fastnotify';
	my $address = $options{tcp} ? '127.0.0.1' : '';

	if ($options{initdb} || !$ENV{FASTNOTIFY_TEMPLATE})
	{
		system_or_bail(
			qw(initdb --no-sync -A trust -E UTF8 --locale=C),
			@{ $options{initdb} // [] },
			$node->data_dir);
	}
	else
	{
		system_or_bail('cp', '-a', $ENV{FASTNOTIFY_TEMPLATE}, $node->data_dir);
	}
	mkdir $node->backup_dir;
	mkdir $node->archive_dir;

	$node->append_conf('postgresql.conf', <<~"CONF" . ($options{conf} // ''));
		port = $port
		listen_addresses = '$address'
		unix_socket_directories = '$host'
		shared_preload_libraries = '$preload'
		shared_buffers = 16MB
		fsync = off
		restart_after_crash = off
		wal_retrieve_retry_interval = 100ms
		log_line_prefix = '%m [%p] %q%a '
		CONF
	return $node unless $options{start} // 1;

	$node->start;
	connect_to($node)->query('CREATE EXTENSION fastnotify') if $options{extension} // 1;
	return $node;
}

# A Fastnotify::Client; the options are those of its constructor.
sub connect_to ($node, %options)
{
	return Fastnotify::Client->new(host => $node->host, port => $node->port, %options);
}

# A new connection that has called fastnotify_listen() for each channel.
sub listener_on ($node, @channels)
{
	my $client = connect_to($node);
	$client->execute('SELECT fastnotify_listen($1)', $_) for @channels;
	return $client;
}

# Notifications as one string that is easy to compare: "a:1 b:2".
sub texts (@notifications)
{
	return join ' ', map { "$_->{channel}:$_->{payload}" } @notifications;
}

# Polls until the code returns a true value, and returns that.  Dies on timeout.
sub wait_until ($what, $code)
{
	my $deadline = time + Fastnotify::Client::default_timeout();
	for (my $pause = 0.001; time < $deadline; $pause *= $pause < 0.05 ? 2 : 1)
	{
		my $result = $code->();
		return $result if $result;
		sleep $pause;
	}
	croak "timed out waiting until $what";
}

# Polls until a query gives the expected text.  It runs on the given client,
# or on a new connection to the given node; likewise below.
sub wait_for_query ($where, $sql, $expected = 't')
{
	my $client = $where->isa('Fastnotify::Client') ? $where : connect_to($where);
	my $last;
	return 1
	  if eval {
		wait_until("\"$sql\" gives \"$expected\"",
			sub { ($last = $client->query($sql)) eq $expected });
	  };
	croak $@ . 'the last result was: ' . ($last // 'none');
}

# Waits until a client's backend shows this wait event, or type of wait event.
sub wait_for_event ($where, $client, $event)
{
	return wait_for_query($where,
		"SELECT '$event' IN (wait_event, wait_event_type) FROM pg_stat_activity WHERE pid = "
		  . $client->pid);
}

# Waits until a client's backend sleeps outside a transaction.
sub wait_for_idle ($where, $client)
{
	return wait_for_query($where,
		'SELECT state, wait_event FROM pg_stat_activity WHERE pid = ' . $client->pid,
		'idle|ClientRead');
}

# Waits until a client's backend has exited, and so has cleaned up.
sub wait_for_exit ($client)
{
	return wait_until('backend ' . $client->pid . ' has exited', sub { !kill 0, $client->pid });
}

1;
