package Fastnotify::Client;

# A client that speaks the wire protocol itself, so that a test decides every
# byte that is sent and sees every message that comes back.  Strings are bytes.
#
# A notification is { pid, channel, payload }.  An error or notice is
# { severity, sqlstate, message, detail, hint }.  A result is what came up to a
# ReadyForQuery:
#
#	rows     a list of lists, from all statements; NULL is undef
#	tags     the command tags
#	error    undef, or the error
#	notices  a list
#	status   I, T or E; undef if the server closed the connection instead
#	types    the messages' type bytes in order, such as "TDCAZ"
#
# Whatever reads from the server keeps the notifications that it meets until
# they are taken.  Whatever waits dies after a timeout.

use v5.36;

use Carp qw(croak);
use Exporter qw(import);
use IO::Socket::INET;
use IO::Socket::UNIX;
use Socket qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(time);

our @EXPORT_OK = qw(
  message query_message parse_message bind_message execute_message statement_messages
  sync_message flush_message
);
our %EXPORT_TAGS = (messages => \@EXPORT_OK);

my $PROTOCOL_3 = 3 << 16;
my $CANCEL_REQUEST = 1234 << 16 | 5678;
my $TLS_REQUEST = 1234 << 16 | 5679;
my %FIELD_NAMES = (V => 'severity', C => 'sqlstate', M => 'message', D => 'detail', H => 'hint');

sub default_timeout () { return $ENV{PG_TEST_TIMEOUT_DEFAULT} || 180; }

# Messages, as bytes for send_bytes().

sub message ($type, $body = '') { return $type . pack('N', 4 + length $body) . $body; }
sub query_message ($sql) { return message('Q', "$sql\0"); }
sub parse_message ($sql, $name = '') { return message('P', pack 'Z* Z* n', $name, $sql, 0); }
sub execute_message ($max_rows = 0) { return message('E', pack 'Z* N', '', $max_rows); }
sub sync_message () { return message('S'); }
sub flush_message () { return message('H'); }

sub bind_message ($name = '', @values)
{
	my $values = join '', map { defined $_ ? pack('N/a*', $_) : pack('l>', -1) } @values;
	return message('B', pack 'Z* Z* n n a* n', '', $name, 0, scalar @values, $values, 0);
}

# Parse, Bind and Execute, without a Sync.
sub statement_messages ($sql, @values)
{
	return parse_message($sql) . bind_message('', @values) . execute_message();
}

# Connects, with trust authentication.  Options:
#
#	host, port      a socket directory and port
#	tcp, tls        true: connect to 127.0.0.1 instead, without or with TLS
#	database, user  by default "postgres" and the operating system's user
#	parameters      a hash of more startup parameters, such as client_encoding
sub new ($class, %options)
{
	my $self = bless { options => \%options, input => '', notifications => [] }, $class;
	$self->{socket} = $self->_open_socket;
	$self->_negotiate;

	my %startup = (
		user => $options{user} // scalar getpwuid $>,
		database => $options{database} // 'postgres',
		%{ $options{parameters} // {} });
	$self->send_bytes(message('', pack 'N (Z*)* x', $PROTOCOL_3, %startup));
	_succeeded($self->finish, 'connecting');
	return $self;
}

sub pid ($self) { return $self->{pid}; }

# The socket, for select() or socket options.
sub handle ($self) { return $self->{socket}; }

# Runs a simple query, which must succeed.  Returns its rows as "psql -At" prints them.
sub query ($self, $sql) { return _as_text(_succeeded($self->run($sql), $sql)); }

# Likewise, but returns a reference to the list of rows.
sub rows ($self, $sql) { return _succeeded($self->run($sql), $sql)->{rows}; }

# Like query(), through the extended protocol, with values for $1, $2 and so on.
sub execute ($self, $sql, @values)
{
	$self->send_bytes(statement_messages($sql, @values), sync_message());
	return _as_text(_succeeded($self->finish, $sql));
}

# Runs a simple query, which may fail, and returns its result.
sub run ($self, $sql) { return $self->start($sql)->finish; }

# Runs a simple query and returns its error, or undef.
sub error ($self, $sql) { return $self->run($sql)->{error}; }

# Runs a simple query and returns its SQLSTATE, which is 00000 for success.
sub sqlstate ($self, $sql) { return ($self->error($sql) // { sqlstate => '00000' })->{sqlstate}; }

# Sends a simple query without waiting; finish() gets its result.
sub start ($self, $sql) { return $self->send_bytes(query_message($sql)); }

# Reads the next result.  On an idle connection, waits for the server to close it.
sub finish ($self)
{
	my %result = (rows => [], tags => [], notices => [], types => '');
	while (my ($type, $body) = $self->next_message)
	{
		$result{types} .= $type;
		push @{ $result{rows} }, _parse_row($body) if $type eq 'D';
		push @{ $result{tags} }, unpack 'Z*', $body if $type eq 'C';
		push @{ $result{notices} }, _parse_fields($body) if $type eq 'N';
		$result{error} = _parse_fields($body) if $type eq 'E';
		return { %result, status => $body } if $type eq 'Z';
	}
	$result{error} //= { sqlstate => '08006', message => 'the server closed the connection' };
	return \%result;
}

# Like finish(), but the query must succeed; returns what query() would.
sub finish_query ($self) { return _as_text(_succeeded($self->finish, 'the query')); }

# Takes the notifications that have been read so far.
sub take_notifications ($self) { return splice @{ $self->{notifications} }; }

# Makes a round trip, and then takes all notifications.  This shows that nothing
# (more) was delivered, but not that something was pushed.
sub drain ($self)
{
	$self->query('');
	return $self->take_notifications;
}

# Waits for so many notifications, sending nothing, and takes just these.
sub wait_notifications ($self, $count = 1, $timeout = default_timeout())
{
	my $got = $self->_collect($count, $timeout);
	croak "got $got of $count notifications before "
	  . ($self->{closed} ? 'the server closed the connection' : 'the timeout')
	  if $got < $count;
	return splice @{ $self->{notifications} }, 0, $count;
}

# Takes what notifications there are, waiting at most so many seconds for the first.
sub poll_notifications ($self, $timeout = 0)
{
	$self->_collect(1, $timeout);
	$self->_collect(~0, 0);
	return $self->take_notifications;
}

# Sends a cancel request, and returns when the backend has been signalled.
sub cancel ($self)
{
	my $socket = $self->_open_socket;
	syswrite $socket, message('', pack 'N N a*', $CANCEL_REQUEST, $self->{pid}, $self->{key});
	sysread $socket, my $nothing, 1;
	return;
}

# Says goodbye and closes the socket.  Closing handle() leaves without a word.
sub disconnect ($self)
{
	syswrite $self->{socket}, message('X');
	close $self->{socket};
	return;
}

# Sends its arguments in one write, which with TLS is one record for each 16kB.
sub send_bytes ($self, @parts)
{
	my $bytes = join '', @parts;
	for (my $sent = 0; $sent < length $bytes;)
	{
		$sent += syswrite($self->{socket}, $bytes, length($bytes) - $sent, $sent)
		  // croak "could not send: $!";
	}
	return $self;
}

# Returns the next message's type and body, or nothing if the connection is closed.
sub next_message ($self, $timeout = default_timeout())
{
	my @message = $self->_read_message(time + $timeout);
	croak "timed out waiting for backend $self->{pid}" unless @message || $self->{closed};
	return @message;
}

# Reads until so many notifications are kept, and returns how many are.
sub _collect ($self, $count, $timeout)
{
	my $deadline = time + $timeout;
	while (@{ $self->{notifications} } < $count)
	{
		my ($type, $body) = $self->_read_message($deadline) or last;
		next if $type eq 'A';
		croak 'while waiting for notifications: ' . _describe(_parse_fields($body)) if $type eq 'E';
		croak "unexpected message \"$type\" while waiting for notifications";
	}
	return scalar @{ $self->{notifications} };
}

sub _read_message ($self, $deadline)
{
	my $input = \$self->{input};
	while (length $$input < 5 || length $$input <= unpack 'x N', $$input)
	{
		$self->_receive($deadline) or return;
	}
	my ($type, $length) = unpack 'a N', substr $$input, 0, 5, '';
	my $body = substr $$input, 0, $length - 4, '';

	if ($type eq 'A')
	{
		my %notification;
		@notification{qw(pid channel payload)} = unpack 'N Z* Z*', $body;
		push @{ $self->{notifications} }, \%notification;
	}
	elsif ($type eq 'K')
	{
		@{$self}{qw(pid key)} = unpack 'N a*', $body;
	}
	return ($type, $body);
}

# Appends to the input.  Returns false at the deadline, or at the end of the stream.
sub _receive ($self, $deadline)
{
	my $socket = $self->{socket};
	return 0 if $self->{closed};

	until ($self->{options}{tls} && $socket->pending)
	{
		my $remaining = $deadline - time;
		vec(my $readable = '', fileno $socket, 1) = 1;
		last if select($readable, undef, undef, $remaining > 0 ? $remaining : 0) > 0;
		return 0 if $remaining <= 0;
	}
	$self->{closed} = !$self->_read_input;
	return !$self->{closed};
}

sub _read_input ($self)
{
	return sysread $self->{socket}, $self->{input}, 65_536, length $self->{input};
}

sub _open_socket ($self)
{
	my ($host, $port, $tcp, $tls) = @{ $self->{options} }{qw(host port tcp tls)};
	my $socket =
	  $tcp || $tls
	  ? IO::Socket::INET->new(PeerAddr => '127.0.0.1', PeerPort => $port)
	  : IO::Socket::UNIX->new(Peer => "$host/.s.PGSQL.$port");
	croak "could not connect to port $port: $!" unless $socket;
	$socket->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1) if $tcp || $tls;
	return $socket;
}

# Starts encryption, if any.
sub _negotiate ($self)
{
	return unless $self->{options}{tls};
	require IO::Socket::SSL;
	$self->send_bytes(message('', pack 'N', $TLS_REQUEST));
	sysread $self->{socket}, my $answer, 1;
	croak 'the server refuses TLS' if $answer ne 'S';
	IO::Socket::SSL->start_SSL($self->{socket}, SSL_verify_mode => 0)
	  or croak 'TLS handshake failed: ' . IO::Socket::SSL::errstr();
	return;
}

sub _parse_row ($body)
{
	my @row;
	for (my $at = 2; $at < length $body;)
	{
		my $length = unpack 'l>', substr $body, $at, 4;
		push @row, $length < 0 ? undef : substr $body, $at + 4, $length;
		$at += 4 + ($length < 0 ? 0 : $length);
	}
	return \@row;
}

sub _parse_fields ($body)
{
	my %fields = map { unpack 'a a*' } split /\0/, $body;
	return { map { $FIELD_NAMES{$_} => $fields{$_} } keys %FIELD_NAMES };
}

sub _describe ($error) { return "$error->{sqlstate}: $error->{message}"; }

sub _succeeded ($result, $what)
{
	croak substr($what, 0, 200) . ' failed with ' . _describe($result->{error}) if $result->{error};
	return $result;
}

sub _as_text ($result)
{
	return join "\n", map {
		join '|',
		  map { $_ // '' }
		  @$_
	} @{ $result->{rows} };
}

1;
