package Fastnotify::Consumer;

# Any kind of listen or subscription on one channel, behind one interface.

use v5.36;

use Carp qw(croak);

use Fastnotify::Test;
use Fastnotify::Watch;

my %STATEMENTS = (
	'LISTEN' => 'LISTEN "CHANNEL"',
	'LISTEN, not accelerated' => 'SET fastnotify.accelerate = off; LISTEN "CHANNEL"',
	'fastnotify_listen' => "SELECT fastnotify_listen('CHANNEL')",
	'prefix' => "SELECT fastnotify_listen_prefix('PREFIX')",
	'group' => "SELECT fastnotify_listen('CHANNEL', 'NAME')",
	'subscription' => "SELECT fastnotify_subscribe('NAME', '{CHANNEL}')",
	'durable subscription' => "SELECT fastnotify_subscribe('NAME', '{CHANNEL}', durable => true)");

my $count = 0;

sub kinds () { my @kinds = sort keys %STATEMENTS; return @kinds; }

# The kinds that are pushed to, and the others.
sub listens ()
{
	return grep { !/subscription/ } kinds();
}

sub subscriptions ()
{
	return grep { /subscription/ } kinds();
}

# Lets every role use every kind.
sub allow_all ($admin)
{
	return $admin->query(
		'GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix, fastnotify_subscribe_durable TO PUBLIC'
	);
}

# The prefix is the channel's first two characters.
sub new ($class, $node, $kind, $user, $channel)
{
	my $self = bless { kind => $kind, channel => $channel, name => 'c' . ++$count }, $class;
	$self->{client} = connect_to($node, user => $user);
	$self->start;
	return $self;
}

sub kind ($self) { return $self->{kind}; }
sub name ($self) { return $self->{name}; }
sub client ($self) { return $self->{client}; }

# Listens or subscribes, also again.
sub start ($self)
{
	my %values = (
		CHANNEL => $self->{channel},
		PREFIX => substr($self->{channel}, 0, 2),
		NAME => $self->{name});
	return $self->{client}
	  ->query($STATEMENTS{ $self->{kind} } =~ s/(CHANNEL|PREFIX|NAME)/$values{$1}/gr);
}

sub stop ($self)
{
	$self->{client}->query("SELECT fastnotify_unsubscribe('$self->{name}')")
	  if $self->{kind} =~ /subscription/;
	return $self->{client}->disconnect;
}

# Returns the events as brief() does, and then each warning in brackets; or else an error's
# SQLSTATE.  A listener reads up to a notification "fence", which the caller has sent.
sub hears ($self)
{
	my $client = $self->{client};
	my (@events, @warnings);

	if ($self->{kind} =~ /subscription/)
	{
		my $result =
		  $client->run("SELECT channel, payload FROM fastnotify_take('$self->{name}', 1000)");
		return $result->{error}{sqlstate} if $result->{error};
		@events = map { { channel => $_->[0], payload => $_->[1] } } @{ $result->{rows} };
		@warnings = map { "$_->{sqlstate} $_->{message}" } @{ $result->{notices} };
	}
	else
	{
		until (grep { $_->{payload} eq 'fence' } @events)
		{
			my ($type, $body) = $client->next_message or croak 'the connection has ended';
			push @warnings, join ' ', $body =~ /\0C(\w+)\0M([^\0]*)/ if $type eq 'N';
			push @events, $client->take_notifications;
		}
		push @warnings, map { "$_->{sqlstate} $_->{message}" } @{ $client->run('')->{notices} };
	}
	@events = grep { $_->{payload} ne 'fence' } @events;
	return join ' ', grep { $_ ne '' } brief(@events), map { "[$_]" } @warnings;
}

1;
