package Fastnotify::Failures;

# Shorthands for the tests of order, retries and dead letters.  A row goes by its payload.

use v5.36;

use Exporter qw(import);

use Fastnotify::Subscriptions;

our @EXPORT = qw(outbox send_keyed take_ids fail_next failed act_on rolled_back);

# Makes a durable subscription to the prefix "NAME.", with these arguments of fastnotify_configure().
sub outbox ($client, $name, @options)
{
	$client->query("SELECT fastnotify_subscribe('$name', prefixes => '{$name.}', durable => true);"
		  . 'SELECT fastnotify_configure('
		  . join(', ', "'$name'", @options)
		  . ')');
	return $name;
}

# Sends each payload, such as "a1", on the channel that its letters name.
sub send_keyed ($client, $name, @payloads)
{
	$client->query(join ';', map { qq(NOTIFY "$name.) . s/\d+//r . qq(", '$_') } @payloads);
	return;
}

# Takes rows, and returns a reference to their ids by payload.
sub take_ids ($client, $name, $max_count = 100)
{
	return { map { @$_ }
		  @{ $client->rows("SELECT payload, id FROM fastnotify_take('$name', $max_count)") } };
}

# Takes one row and retries it, with these further arguments.  Returns it as take() would.
sub fail_next ($client, $name, @arguments)
{
	return $client->query(
			"SELECT payload || CASE WHEN attempts > 1 THEN '#' || attempts ELSE '' END"
		  . " FROM fastnotify_take('$name', 1) WHERE fastnotify_retry("
		  . join(', ', "'$name'", 'id', @arguments)
		  . ')');
}

# Returns the failed rows as one string, such as "a1#2 b1#3:dead".
sub failed ($client, $name)
{
	return $client->query(
		"SELECT string_agg(payload || '#' || attempts || CASE WHEN dead THEN ':dead' ELSE '' END,"
		  . " ' ' ORDER BY payload) FROM fastnotify_failed('$name')");
}

# Calls "retry" or "discard" for a failed row, and returns the result.
sub act_on ($client, $name, $action, $payload)
{
	return $client->query("SELECT fastnotify_$action('$name', id) FROM fastnotify_failed('$name')"
		  . " WHERE payload = '$payload'");
}

# Takes in a transaction that is rolled back.
sub rolled_back ($client, @arguments)
{
	$client->query('BEGIN');
	my $taken = take($client, @arguments);
	$client->query('ROLLBACK');
	return $taken;
}

1;
