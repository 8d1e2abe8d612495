package Fastnotify::History;

# Shorthands for the tests of a durable subscription's history.

use v5.36;

use Exporter qw(import);

our @EXPORT = qw(configure position_of read_sql read_from id_of seek_sql seek_to retained);

sub configure ($client, $name, $options)
{
	return $client->query("SELECT fastnotify_configure('$name', $options)");
}

sub position_of ($client, $name)
{
	return $client->query("SELECT fastnotify_position('$name')");
}

# Channels are given without the prefix "NAME.".
sub read_sql ($name, $after, @channels)
{
	my $list = @channels ? "'{" . join(',', map { "$name.$_" } @channels) . "}'" : 'NULL';
	return "SELECT string_agg(btrim(payload), ' ')"
	  . " FROM fastnotify_read('$name', '$after', $list, 1000000)";
}

# Returns the payloads as one string, or the SQLSTATE of the error.
sub read_from ($client, @arguments)
{
	my $result = $client->run(read_sql(@arguments));
	return $result->{error} ? $result->{error}{sqlstate} : $result->{rows}[0][0] // '';
}

sub id_of ($client, $name, $after, $payload)
{
	return $client->query(
		"SELECT id FROM fastnotify_read('$name', '$after') WHERE btrim(payload) = '$payload'");
}

# The target is an id, or a time.
sub seek_sql ($name, $target)
{
	my $argument = $target =~ /^[0-9a-f]{32}$/ ? 'after' : 'since';
	return "SELECT fastnotify_seek('$name', $argument => '$target')";
}

sub seek_to ($client, @arguments)
{
	return $client->query(seek_sql(@arguments));
}

# Returns the numbers of pending and of retained notifications, as in "1|2".
sub retained ($client, $name)
{
	return $client->query("SELECT pending, retained FROM pg_stat_fastnotify_subscriptions"
		  . " WHERE name = '$name' AND datname = current_database()");
}

1;
