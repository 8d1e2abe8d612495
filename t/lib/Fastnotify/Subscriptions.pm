package Fastnotify::Subscriptions;

# Shorthands for the tests of subscriptions and of other listeners with a backlog.

use v5.36;

use Exporter qw(import);

our @EXPORT = qw(
  subscribe subscribe_as fetch fetch_sql wait_sql take take_sql drain_all payloads
  send_each send_range view_of log_bytes
);

# Returns the id after which to read.
sub subscribe ($client, $name, @channels)
{
	return $client->execute('SELECT fastnotify_subscribe($1, $2)',
		$name, '{' . join(',', @channels) . '}');
}

# Likewise, for a kind: "plain" or "durable".
sub subscribe_as ($kind, $client, $name, @channels)
{
	return $client->execute(
		'SELECT fastnotify_subscribe($1, $2, durable => $3)',
		$name,
		'{' . join(',', @channels) . '}',
		$kind eq 'durable' ? 't' : 'f');
}

sub take_sql ($name, $max_count = 100)
{
	return
	  "SELECT string_agg(btrim(payload) || CASE WHEN attempts > 1 THEN '#' || attempts ELSE '' END, ' ')"
	  . " FROM fastnotify_take('$name', $max_count)";
}

# Returns the payloads as one string.  One that is not on its first attempt looks like "7#2".
sub take ($client, @arguments)
{
	return $client->query(take_sql(@arguments));
}

# Takes until nothing is left, and returns all of it.
sub drain_all ($client, $name)
{
	my @taken;
	while ((my $some = take($client, $name, 10_000)) ne '')
	{
		push @taken, $some;
	}
	return join ' ', @taken;
}

sub view_of ($client, $name, $columns)
{
	return $client->query("SELECT $columns FROM pg_stat_fastnotify_subscriptions"
		  . " WHERE name = '$name' AND datname = current_database()");
}

# The size on disk of the log of durable subscriptions.
sub log_bytes ($client)
{
	return $client->query(
			"SELECT pg_total_relation_size('fastnotify_data.fastnotify_durable_log_0')"
		  . " + pg_total_relation_size('fastnotify_data.fastnotify_durable_log_1')");
}

sub fetch_sql ($name, $after, $max_count = undef)
{
	return "SELECT * FROM fastnotify_fetch('$name', '$after'"
	  . (defined $max_count ? ", $max_count)" : ')');
}

sub wait_sql ($name, $after, $timeout = '1h')
{
	return "SELECT fastnotify_wait('$name', '$after', '$timeout')";
}

# Returns a list of { id, channel, payload, pid, time }.
sub fetch ($client, @arguments)
{
	return map {
		my %row;
		@row{qw(id channel payload pid time)} = @$_;
		\%row
	} @{ $client->rows(fetch_sql(@arguments)) };
}

sub payloads (@notifications)
{
	return join ' ', map { $_->{payload} } @notifications;
}

# Sends each payload in a transaction of its own.
sub send_each ($client, $channel, @payloads)
{
	$client->execute('SELECT fastnotify_notify($1, $2)', $channel, $_) for @payloads;
	return;
}

# Sends these numbers in one transaction, padded with spaces to some width.
sub send_range ($client, $channel, $first, $last, $width = 0)
{
	$client->query("SELECT count(fastnotify_notify('$channel', format('%*s', $width, n)))"
		  . "FROM generate_series($first, $last) n");
	return;
}

1;
