package Fastnotify::Watch;

# Helpers for the tests of fastnotify_watch().

use v5.36;

use Exporter qw(import);
use JSON::PP;

use Fastnotify::Test;

our @EXPORT = qw(observer_of events_of brief apply_events contents_of);

my $JSON = JSON::PP->new->canonical->allow_nonref;

# A new connection that hears every channel which starts with "t".
sub observer_of ($node, %options)
{
	my $observer = connect_to($node, %options);
	$observer->query("SELECT fastnotify_listen_prefix('t')");
	return $observer;
}

# Runs statements, each by itself, and returns what the observer hears of them.
sub events_of ($observer, $writer, @statements)
{
	$writer->query($_) for @statements;
	return $observer->drain;
}

# Events as one short string: "t.a UPDATE id=1 state=paid; t.b TRUNCATE reload".
sub brief (@events)
{
	return join '; ', map { _brief($_->{channel}, $JSON->decode($_->{payload})) } @events;
}

sub _brief ($channel, $event)
{
	my @fields = map { _fields($event->{$_} // {}) } qw(key row);
	push @fields, 'old', _fields($event->{old} // {}) if exists $event->{old};
	return join ' ', $channel, $event->{op}, @fields,
	  grep { $event->{$_} } qw(oversized reload paused);
}

sub _fields ($object)
{
	return map { "$_=" . ($object->{$_} // 'null') } sort keys %$object;
}

# Applies events to a client's copy, which maps each channel to its rows by key.
sub apply_events ($copy, @events)
{
	for my $notification (@events)
	{
		my $event = $JSON->decode($notification->{payload});
		my $rows = $copy->{ $notification->{channel} } //= {};
		my $key = join ' ', _fields($event->{key} // {});

		if ($event->{op} eq 'TRUNCATE') { %$rows = (); }
		elsif ($event->{op} eq 'DELETE') { delete $rows->{$key}; }
		else { $rows->{$key} = join ' ', _fields($event->{row}); }
	}
	return;
}

# A copy's rows as sorted lines, such as "t.a id=1 state=paid".
sub contents_of ($copy)
{
	my @lines;
	for my $channel (keys %$copy)
	{
		push @lines, map { "$channel $_ $copy->{$channel}{$_}" } keys %{ $copy->{$channel} };
	}
	return join "\n", sort @lines;
}

1;
