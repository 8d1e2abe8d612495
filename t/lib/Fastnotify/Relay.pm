package Fastnotify::Relay;

# A proxy on loopback that cuts each connection on which nothing has passed for so many seconds.
# It stands in for the node in connect_to(..., tcp => 1), and stops when it goes out of scope.

use v5.36;

use IO::Select;
use IO::Socket::INET;
use POSIX qw(_exit);
use Time::HiRes qw(time);

sub new ($class, $node, $patience)
{
	my $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 16)
	  or die "could not listen: $!\n";
	my $pid = fork // die "could not fork: $!\n";
	if ($pid == 0)
	{
		local $SIG{PIPE} = 'IGNORE';
		eval { _relay($server, $node->port, $patience) } or print {*STDERR} $@;
		_exit(0);
	}
	return bless { port => $server->sockport, pid => $pid, owner => $$ }, $class;
}

sub host ($self) { return '127.0.0.1'; }
sub port ($self) { return $self->{port}; }

sub _relay ($server, $port, $patience)
{
	my $parent = getppid;
	my $select = IO::Select->new($server);
	my (%peer, %last_use);

	while (getppid == $parent)
	{
		my $now = time;
		for my $socket ($select->can_read($patience / 10))
		{
			if ($socket == $server)
			{
				my @pair = (scalar $server->accept, IO::Socket::INET->new("127.0.0.1:$port"));
				@peer{@pair} = reverse @pair;
				@last_use{@pair} = (time) x 2;
				$select->add(@pair);
				next;
			}
			my $passed = sysread($socket, my $bytes, 65_536);
			print { $peer{$socket} } $bytes if $passed;
			@last_use{ $socket, $peer{$socket} } = ($passed ? time : 0) x 2;
		}
		for my $socket (grep { $_ != $server && $last_use{$_} < $now - $patience } $select->handles)
		{
			$select->remove($socket);
			delete $peer{$socket};
			close $socket;
		}
	}
	return 1;
}

sub DESTROY ($self)
{
	local ($?, $@);
	return if $$ != $self->{owner};
	kill KILL => $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
