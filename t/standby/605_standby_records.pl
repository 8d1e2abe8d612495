# Roles cannot read the list or forge a record, and a malformed one does not crash the reader.
use v5.36;

use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

my ($MESSAGES, $DROP, $LIST, $EXTENDED) = (1, 2, 3, 4);

my $primary = new_primary('primary', 'a');
my $admin = connect_to($primary);
$admin->query(<<~'SQL');
	CREATE ROLE plain LOGIN;
	CREATE FUNCTION emit(bool, text, bytea, bool DEFAULT false) RETURNS void
	AS 'fastnotify_records', 'emit_without_database' LANGUAGE C STRICT
	SQL
my $database = $admin->query("SELECT oid FROM pg_database WHERE datname = 'postgres'");
my $standby = standby_of($primary, 'standby');
my $reader = reader_pid($standby);

sub header ($kind, $number = 0) { return pack 'L L Q L l', $kind, $number, 0, $database, 1; }

# A message, with the lengths that it claims to have.  The bit fields are little-endian.
sub message ($channel, $payload, %claims)
{
	my $lengths =
	  ($claims{payload} // length $payload) | ($claims{channel} // length $channel) << 23;
	return pack 'L L Z* Z* x!4', $lengths, 0, $channel, $payload;
}

# An event of a table that does not exist, with an audience of no roles and no columns.
sub event (%claims)
{
	my $audience = pack 'S4 L', $claims{version} // 1, $claims{readers} // 0, 0, 0, 1;
	my $payload = pack 'Z* a* S', 'x', $audience, $claims{audience} // length $audience;
	return message('a', $payload, payload => length($payload) | ($claims{kind} // 1) << 21);
}

sub emit ($client, $function, $bytes, $transactional = 'true')
{
	my $hex = unpack 'H*', $bytes;
	return $client->query("SELECT $function($transactional, 'fastnotify', '\\x$hex'::bytea)");
}

subtest 'the list' => sub {
	my $plain = connect_to($standby, user => 'plain');
	my $view = 'SELECT state, replicate_channels FROM pg_stat_fastnotify_standby';
	wait_for_query($standby, $view, 'reading|fence, a');
	is($plain->query($view), 'reading|', 'is hidden from a plain role in the view');
	is($plain->sqlstate('SHOW fastnotify.replicate_channels'), '42501', 'and as a setting');
};

subtest 'forgery' => sub {
	my $listener = listener_on($standby, qw(a fence));
	my $record = header($MESSAGES) . message('a', 'forged');
	for my $client ($admin, connect_to($primary, user => 'plain', database => 'template1'))
	{
		emit($client, 'pg_logical_emit_message', $record);
		emit($client, 'pg_logical_emit_message', header($LIST) . "\0", 'false');
	}
	is(until_fence($primary, $listener), '', 'a record from SQL is ignored');
	emit($admin, 'emit', $record);
	is(until_fence($primary, $listener), 'a:forged', 'though the same bytes from C are not');
	emit($admin, 'emit', header($EXTENDED) . event());
	is(until_fence($primary, $listener), 'a:x', 'nor is an event');
};

my %malformed = (
	'no header' => '',
	'a short header' => substr(header($MESSAGES), 0, 23),
	'an unknown kind' => header(99) . message('a', 'x'),
	'a missing predecessor' => header($MESSAGES, 1) . message('a', 'x'),
	'a cut message' => header($MESSAGES) . substr(message('a', 'payload'), 0, 12),
	'trailing bytes' => header($MESSAGES) . message('a', 'x') . 'xyz',
	'a payload past the end' => header($MESSAGES) . message('a', 'x', payload => 1_000_000),
	'no terminator' => header($MESSAGES) . message('a', 'xyz', payload => 2),
	'a zero byte' => header($MESSAGES) . message('a', "x\0y"),
	'an empty channel' => header($MESSAGES) . message('', 'x'),
	'a long channel in a record of short ones' => header($MESSAGES) . message('a' x 200, 'x'),
	'an event in a record of plain messages' => header($MESSAGES) . event(),
	'a later version of audiences' => header($EXTENDED) . event(version => 2),
	'an audience past the start' => header($EXTENDED) . event(audience => 60_000),
	'too many readers' => header($EXTENDED) . event(readers => 9),
	'an unknown kind of message' => header($EXTENDED) . event(kind => 3),
	'a short drop' => header($DROP) . 'x',
	'too many senders' => header($LIST, 0xFFFF_FFFF) . "a\0",
	'an unterminated list' => header($LIST) . 'a',
	'a list that does not parse' => header($LIST) . "\"a\0",
	'a long list' => header($LIST) . 'a,' x 10_000 . "a\0");
for my $what (sort keys %malformed)
{
	my $listener = listener_on($standby, 'a');
	emit($admin, 'emit', $malformed{$what});
	like(ending($listener), qr/^FATAL 55000 .*could not be read/, "listeners are told of $what");
}

subtest 'outside a transaction' => sub {
	my $listener = listener_on($standby, 'a');
	emit($admin, 'emit', header(99), 'false');
	flush_wal($primary);
	like(ending($listener), qr/^FATAL 55000 /, 'it counts as an unreadable list');
	$admin->query('CHECKPOINT');
	catch_up($primary, $standby);
	is(until_fence($primary, listener_on($standby, 'fence')), '', 'until the next one');
};

is(reader_pid($standby), $reader, 'one reader has seen all this');

$_->stop for $standby, $primary;

done_testing();
