package Fastnotify::Browser;

# Does for examples/gateway what its page and an EventSource do: keeps a copy of a tenant's
# products, and reconnects with its last id when the connection ends.

use v5.36;

use IO::Select;
use IO::Socket::INET;
use JSON::PP qw(decode_json);

use Fastnotify::Test;

sub new ($class, $port, $tenant, $id = '')
{
	my $self = bless { tenant => $tenant, id => $id, copy => {}, events => [] }, $class;
	return $self->open_at($port);
}

sub open_at ($self, $port)
{
	@{$self}{qw(port input)} = ($port, '');
	$self->{socket} = IO::Socket::INET->new("127.0.0.1:$port") or die "cannot connect: $!\n";
	my $header = $self->{id} eq '' ? '' : "Last-Event-ID: $self->{id}\r\n";
	$self->{socket}->print("GET /events?tenant=$self->{tenant} HTTP/1.0\r\n$header\r\n");
	return $self;
}

sub leave ($self) { return close $self->{socket}; }
sub id ($self) { return $self->{id}; }
sub handle ($self) { return $self->{socket}; }

# Takes the types of the events that have been applied so far.
sub events ($self) { return join ' ', splice @{ $self->{events} }; }

# The copy, as "id:name" in the order of the ids.
sub copy ($self)
{
	my $copy = $self->{copy};
	return join ' ', map { "$_:$copy->{$_}{name}" } sort { $a <=> $b } keys %$copy;
}

# Applies events, one at a time, until the code returns true.
sub read_until ($self, $what, $code)
{
	return wait_until(
		$what,
		sub {
			until ($code->()) { $self->_step or return 0; }
			return 1;
		});
}

sub _step ($self)
{
	my $end = index $self->{input}, "\n\n";
	return $self->_apply(substr $self->{input}, 0, $end + 2, '') if $end >= 0;
	return 0 unless IO::Select->new($self->{socket})->can_read(0.05);
	return 1 if sysread $self->{socket}, $self->{input}, 1 << 20, length $self->{input};
	$self->open_at($self->{port});
	return 0;
}

sub _apply ($self, $block)
{
	my %fields;
	for (split /\r\n?|\n/, $block)
	{
		push @{ $fields{$1} }, $2 if /^(id|event|data): ?(.*)/;
	}
	$self->{id} = $fields{id}[-1] if $fields{id};
	return 1 unless $fields{data};

	my ($type, $data) = ($fields{event}[-1], decode_json(join "\n", @{ $fields{data} }));
	push @{ $self->{events} }, $type;
	if ($type eq 'paused') { $self->{copy} = {}; }
	elsif ($type eq 'reload')
	{
		$self->{copy} = { map { $_->{id} => $_ } @$data };
	}
	elsif ($data->{op} eq 'DELETE') { delete $self->{copy}{ $data->{key}{id} }; }
	else { $self->{copy}{ $data->{key}{id} } = $data->{row}; }
	return 1;
}

1;
