package Fastnotify::Views;

# Reads the statistics views.  A view goes by the end of its name, such as
# "listeners", or by "server".  A row is a hash; booleans are 1 and 0, arrays are
# lists, and "lag" is in seconds.

use v5.36;

use Carp qw(croak);
use Exporter qw(import);
use JSON::PP;
use Test::More;

use Fastnotify::Test;

our @EXPORT = qw(view_rows view_row row_is now_on);

my $JSON = JSON::PP->new->boolean_values(0, 1);

sub view_rows ($client, $view, $condition = 'true')
{
	my $name = $view eq 'server' ? 'pg_stat_fastnotify' : "pg_stat_fastnotify_$view";
	my $rows = $client->rows("SELECT to_json(v) FROM $name v WHERE $condition");
	return map { _decode($_->[0]) } @$rows;
}

sub view_row ($client, $view, $condition = 'true')
{
	my @rows = view_rows($client, $view, $condition);
	croak scalar(@rows) . " rows of $view have $condition" if @rows != 1;
	return $rows[0];
}

# Tests some columns of one row.  A backend counts just after its client has had
# the answer, so this waits for the values.
sub row_is ($client, $view, $condition, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $got;
	my $matches = sub {
		my ($row, @more) = view_rows($client, $view, $condition);
		$got = $row && !@more ? { %$row{ keys %$expected } } : 'not one row';
		return eq_array([$got], [$expected]);
	};
	eval { wait_until($name, $matches) } or note $@;
	return is_deeply($got, $expected, $name);
}

# The server's time, as text that compares with the times in rows.
sub now_on ($client)
{
	return $client->query("SELECT to_json(clock_timestamp()) #>> '{}'");
}

sub _decode ($text)
{
	my $row = $JSON->decode($text);
	if (defined $row->{lag})
	{
		my ($hours, $minutes, $seconds) = split /:/, $row->{lag};
		$row->{lag} = 3600 * $hours + 60 * $minutes + $seconds;
	}
	return $row;
}

1;
