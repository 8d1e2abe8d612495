package Fastnotify::Transport;

# What must hold on every kind of connection: plain, TLS and GSSAPI-encrypted.

use v5.36;

use Exporter qw(import);
use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Observe;
use Fastnotify::Test;

our @EXPORT = qw(check_transport);

my $LISTEN = "SELECT fastnotify_listen('a')";
my $FLUSH = flush_message();
my $CLOSE = message('C', "Sunknown\0");
my $BIND_COMMIT = parse_message('COMMIT') . message('B', pack 'Z* Z* n n n', 'commit', '', 0, 0, 0);
my $EXECUTE_COMMIT = message('E', pack 'Z* N', 'commit', 0);

# Input that gets no ReadyForQuery and leaves no transaction open: its name, the
# query that comes first, the bytes, and the types of the messages in reply.
my @ODD_SEQUENCES = (
	[ 'a lone Flush', $LISTEN, $FLUSH, '' ],
	[ 'a lone Close', $LISTEN, $CLOSE, '' ],
	[ 'Close and Flush', $LISTEN, $CLOSE . $FLUSH, '3' ],
	[ 'a lone CopyDone', $LISTEN, message('c'), '' ],
	[ 'a lone CopyData', $LISTEN, message('d', 'data'), '' ],
	[ 'a lone CopyFail', $LISTEN, message('f', "why\0"), '' ],
	[ 'Execute of COMMIT', "$LISTEN; COMMIT; BEGIN", statement_messages('COMMIT') . $FLUSH, '12C' ],
	[
		'Execute of the first COMMIT',
		"BEGIN; $LISTEN",
		statement_messages('COMMIT') . $FLUSH,
		'12C'
	],
	[
		'Execute of ROLLBACK',
		"$LISTEN; COMMIT; BEGIN",
		statement_messages('ROLLBACK') . $FLUSH, '12C'
	],
	[
		'Execute of a COMMIT that was bound before a Sync',
		"$LISTEN; COMMIT; BEGIN",
		$BIND_COMMIT . sync_message() . $EXECUTE_COMMIT,
		'12Z'
	],
	[ 'a failed Parse', $LISTEN, parse_message('nonsense') . $FLUSH, 'E' ],
	[ 'a failed Bind', $LISTEN, bind_message('unknown') . $FLUSH, 'E' ],
	[ 'a query with a Flush behind it', $LISTEN, query_message('') . $FLUSH, 'IZ' ]);

# Runs the checks, on connections that the given code makes.
sub check_transport ($node, $connect)
{
	my $sender = connect_to($node);
	subtest 'a command under a flood' => \&_check_flood, $sender, $connect;
	subtest 'an UNLISTEN behind a backlog' => \&_check_unlisten, $sender, $connect;
	subtest 'the heartbeat' => \&_check_heartbeat, $connect;
	subtest 'pushing' => \&_check_pushing, $sender, $connect;
	subtest 'a query that is already buffered' => \&_check_buffered_input, $sender, $connect;
	subtest 'odd sequences' => \&_check_odd_sequences, $sender, $connect;
	return;
}

sub _check_pushing ($sender, $connect)
{
	my $listener = $connect->();
	$listener->query($LISTEN);
	for my $size (0, 7999, 100_000)
	{
		wait_asleep($listener);
		$sender->query(notify(a => 'x' x $size));
		ok(texts($listener->wait_notifications(1)) eq 'a:' . 'x' x $size, "$size bytes");
	}

	$sender->query(
		"SELECT fastnotify_notify('a', lpad(g::text, 4000))
		FROM generate_series(1, 4000) g");
	wait_for_event($sender, $listener, 'ClientWrite');
	$listener->cancel;
	is_deeply(
		[ map { 0 + $_->{payload} } $listener->wait_notifications(4000) ],
		[ 1 .. 4000 ],
		'more than the socket holds, and a cancel meanwhile');
	return is($listener->run('SELECT 1')->{types}, 'TDCZ', 'the connection is in step');
}

# The server reads 8192 bytes at a time, so the rest of an encrypted record
# waits where neither its own buffer nor the socket shows it.
sub _check_buffered_input ($sender, $connect)
{
	my $listener = $connect->();
	$listener->query($LISTEN);
	for my $offset (100, 8190 .. 8193, 16_384)
	{
		my $padding = ' ' x ($offset - length query_message('SELECT 1'));
		$listener->send_bytes(query_message("SELECT 1$padding"), query_message('SELECT 2'));
		my $answers = $listener->finish_query . $listener->finish_query;
		wait_asleep($listener);
		$sender->query(notify('a'));
		is("$answers " . texts($listener->wait_notifications(1)), '12 a:', "at byte $offset");
	}
	return;
}

# The last notification is committed during a round, and before the client's command.
sub _check_unlisten ($sender, $connect)
{
	my $listener = $connect->();
	$listener->query($LISTEN);
	$sender->query(
		"SELECT fastnotify_notify('a', lpad(g::text, 400000)) FROM generate_series(1, 40) g");
	wait_for_event($sender, $listener, 'ClientWrite');
	$sender->query(notify(a => 'last'));
	$listener->query('SELECT fastnotify_unlisten_all()');
	return is(($listener->take_notifications)[-1]{payload}, 'last', 'loses nothing');
}

# Whenever the client has read a notification, more are sent, so the backend is never done.
# The backlog must be more than the socket takes at once, and stays small however slow the backend is.
sub _check_flood ($sender, $connect)
{
	my $send = sub { $sender->query("SELECT fastnotify_notify('a', repeat('x', 300000))") };
	my $status = "SELECT pending > 12, stall_reason IS NOT NULL FROM pg_stat_fastnotify_listeners";
	for my $case ([ 'a Parse', '' ], [ 'a Close and a Parse', $CLOSE ])
	{
		my $listener = $connect->();
		$listener->query($LISTEN);
		my $flood = sub {
			while ((my $is = $sender->query("$status WHERE pid = " . $listener->pid)) ne 't|t')
			{
				$send->() if $is =~ /^f/;
			}
		};
		$flood->();
		$listener->send_bytes($case->[1], statement_messages('SELECT 1'), sync_message());

		my $types = '';
		while ($types !~ /Z/ && length $types < 200)
		{
			$flood->() if $types !~ /[^A3]/;
			$types .= ($listener->next_message)[0];
		}
		like($types, qr/^[A3]+12DCA*Z$/, "$case->[0] is answered");
		$listener->disconnect;
		wait_for_exit($listener);
	}
	return;
}

sub _check_odd_sequences ($sender, $connect)
{
	for my $sequence (@ODD_SEQUENCES)
	{
		my ($name, $first, $bytes, $reply) = @$sequence;
		my $listener = $connect->();
		$listener->query($first);
		$listener->send_bytes($bytes);
		my $seen = join '', map { ($listener->next_message)[0] } 1 .. length $reply;

		# The reply to a lone Close or Execute is sent along with the first notification.
		my $push = sub ($payload) {
			wait_asleep($listener);
			$sender->query(notify(a => $payload));
			1 while ($listener->next_message)[0] =~ /[3C]/;
			$seen .= ' ' . texts($listener->take_notifications);
		};
		$push->($_) for 1, 2;
		$seen .= ' ' . $listener->send_bytes(sync_message())->finish->{types};
		$push->(3);
		is($seen, "$reply a:1 a:2 Z a:3", "pushed to after $name");
	}
	return;
}

sub _check_heartbeat ($connect)
{
	my $listener = $connect->();
	$listener->query("SET fastnotify.heartbeat = '20ms'; LISTEN quiet");
	is(join('', map { ($listener->next_message)[0] } 1 .. 3), 'NNN', 'comes again and again');
	$listener->disconnect;
	return;
}

1;
