package Fastnotify::Subscriptions;

# Shorthands for the tests of subscriptions and of other listeners with a backlog.

use v5.36;

use Exporter qw(import);

our @EXPORT = qw(subscribe fetch fetch_sql wait_sql payloads send_each send_range);

# Returns the id after which to read.
sub subscribe ($client, $name, @channels)
{
	return $client->execute('SELECT fastnotify_subscribe($1, $2)',
		$name, '{' . join(',', @channels) . '}');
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
