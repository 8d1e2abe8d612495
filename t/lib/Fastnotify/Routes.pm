package Fastnotify::Routes;

# For tests of plain SQL: which way a notification took, and who heard it.

use v5.36;

use Exporter qw(import);

use Fastnotify::Test;

our @EXPORT = qw(core_listener_on accelerated unaccelerated call_by_protocol sent_counts);

# A new connection that has run LISTEN for each channel.
sub core_listener_on ($node, @channels)
{
	my $client = connect_to($node);
	$client->query(qq{LISTEN "$_"}) for @channels;
	return $client;
}

# A new connection with acceleration on; the options are those of connect_to().
sub accelerated ($node, %options)
{
	return connect_to($node, %options, parameters => { 'fastnotify.accelerate' => 'on' });
}

# Likewise, with acceleration off.
sub unaccelerated ($node, %options)
{
	return connect_to($node, %options, parameters => { 'fastnotify.accelerate' => 'off' });
}

# Calls pg_notify() with the protocol's FunctionCall message, and returns the result.
sub call_by_protocol ($client, @arguments)
{
	my $function = $client->query("SELECT 'pg_catalog.pg_notify'::regproc::oid");
	my $body = pack 'N n n (N/a*)2 n', $function, 0, 2, @arguments, 0;
	return $client->send_bytes(Fastnotify::Client::message('F', $body))->finish;
}

# Runs the code, and says how the server's notifications went meanwhile: "2 fast, 1 core".
sub sent_counts ($client, $code)
{
	my $sql = 'SELECT sent - sent_through_core, sent_through_core FROM pg_stat_fastnotify';
	my $before = $client->rows($sql)->[0];
	$code->();
	my $after = $client->rows($sql)->[0];
	return sprintf '%d fast, %d core', map { $after->[$_] - $before->[$_] } 0, 1;
}

1;
