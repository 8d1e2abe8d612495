package Fastnotify::GssClient;

# A Fastnotify::Client whose connection is GSSAPI-encrypted.  It needs the
# option "principal", which names the server, and a ticket in the usual cache.

use v5.36;

use parent 'Fastnotify::Client';

use Carp qw(croak);
use GSSAPI;

my $GSS_REQUEST = 1234 << 16 | 5680;

# Wrapped, this is within the server's limit of 16kB for a packet.
my $PACKET_CONTENT = 16_000;

sub send_bytes ($self, @parts)
{
	for my $plain (unpack "(a$PACKET_CONTENT)*", join '', @parts)
	{
		_check($self->{context}->wrap(1, 0, $plain, my $encrypted, my $packet));
		$self->SUPER::send_bytes(pack 'N/a*', $packet);
	}
	return $self;
}

sub _negotiate ($self)
{
	$self->SUPER::send_bytes(pack 'N N', 8, $GSS_REQUEST);
	croak 'the server refuses GSSAPI encryption' if $self->_read_exactly(1) ne 'G';

	_check(GSSAPI::Name->import(my $server, $self->{options}{principal}, gss_nt_krb5_name));
	my ($context, $input) = (undef, '');
	while (1)
	{
		my $status = GSSAPI::Context::init(
			$context, GSS_C_NO_CREDENTIAL,
			$server, gss_mech_krb5,
			GSS_C_MUTUAL_FLAG | GSS_C_CONF_FLAG | GSS_C_INTEG_FLAG, 0,
			GSS_C_NO_CHANNEL_BINDINGS, $input,
			undef, my $output,
			undef, undef);
		_check($status);
		$self->SUPER::send_bytes(pack 'N/a*', $output) if length $output;
		last unless $status->major & GSS_S_CONTINUE_NEEDED;
		$input = $self->_read_packet // croak 'the server closed the connection';
	}
	$self->{context} = $context;
	return;
}

sub _read_input ($self)
{
	my $packet = $self->_read_packet // return 0;
	_check($self->{context}->unwrap($packet, my $plain, my $encrypted, my $quality));
	$self->{input} .= $plain;
	return 1;
}

sub _read_packet ($self)
{
	my $header = $self->_read_exactly(4) // return;
	return $self->_read_exactly(unpack 'N', $header);
}

sub _read_exactly ($self, $count)
{
	my $bytes = '';
	while (length $bytes < $count)
	{
		sysread $self->handle, $bytes, $count - length $bytes, length $bytes or return;
	}
	return $bytes;
}

sub _check ($status)
{
	croak "GSSAPI failed: $status" unless $status;
	return;
}

1;
