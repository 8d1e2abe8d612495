package Fastnotify::Backlog;

# Builds up backlog, checks what comes back, and looks at what it occupies.
#
# A series is a run of notifications whose payloads are consecutive numbers,
# padded with dots.  Its options:
#
#	from   the first number, by default 1
#	width  the length of a payload, by default 1000
#	batch  how many go into one transaction, by default 1

use v5.36;

use Exporter qw(import);
use List::Util qw(min sum0);
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Test;

our @EXPORT = qw(
  stuck_listener laggard_kinds make_laggard revive series_sql send_series fill_queue next_series_ok series_ok
  statistic spill_directory spill_files spill_bytes baseline_ok reconfigure
);

# A listener that is idle in a transaction.
sub stuck_listener ($node, @channels)
{
	my $client = listener_on($node, @channels);
	$client->query('BEGIN');
	return $client;
}

sub laggard_kinds ()
{
	return ('in a transaction', 'in a query', 'not reading', 'frozen', 'frozen and not reading');
}

# A listener that falls behind in one of those ways, until revive() is called.
sub make_laggard ($node, $kind, $channel)
{
	return stuck_listener($node, $channel) if $kind eq 'in a transaction';
	my $client = listener_on($node, $channel);

	# A listener whose encoding differs lends its socket to no courier.
	$client->query('SET client_encoding = LATIN1') if $kind eq 'frozen';
	wait_for_idle($node, $client);
	if ($kind eq 'in a query')
	{
		$client->start('SELECT pg_sleep(3600)');
		wait_for_event($node, $client, 'PgSleep');
	}
	freeze($client) if $kind =~ /^frozen/;
	return $client;
}

sub revive ($client, $kind)
{
	$client->query('COMMIT') if $kind eq 'in a transaction';
	thaw($client) if $kind =~ /^frozen/;
	if ($kind eq 'in a query')
	{
		$client->cancel;
		$client->finish;
	}
	return;
}

# The statement that sends a series.  The channel may be an expression in the number, "n".
sub series_sql ($channel, $count, %options)
{
	my ($from, $width, $batch) = _with_defaults(%options);
	my $last = $from + $count - 1;
	$channel = "'$channel'" if $channel =~ /^\w+$/;
	return <<~"SQL";
		DO \$\$ BEGIN
			FOR n IN $from .. $last LOOP
				PERFORM fastnotify_notify($channel, rpad(n::text, $width, '.'));
				IF (n - $from + 1) % $batch = 0 AND n < $last THEN COMMIT; END IF;
			END LOOP;
		END \$\$
		SQL
}

sub send_series ($client, @series) { return $client->query(series_sql(@series)); }

# Sends a series until that fails.  Returns how many were accepted, and the error.
sub fill_queue ($client, $channel, %options)
{
	my (undef, $width) = _with_defaults(%options);
	my $before = statistic($client, 'sent');
	my $error = $client->error(series_sql($channel, int(100_000_000 / $width), %options));
	return (statistic($client, 'sent') - $before, $error);
}

# Tests that a series is pushed to the client.  With the option "step", it expects
# only every so many of the numbers.
sub next_series_ok ($client, $count, $name, %options)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($number, $width) = _with_defaults(%options);

	for (my $left = $count; $left > 0; $left -= 1000)
	{
		for my $got ($client->wait_notifications(min($left, 1000)))
		{
			my $expected = $number . '.' x ($width - length $number);
			return is($got->{payload}, $expected, $name) if $got->{payload} ne $expected;
			$number += $options{step} // 1;
		}
	}
	return pass($name);
}

# Likewise, and that nothing follows.
sub series_ok ($client, $count, $name, %options)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	next_series_ok($client, $count, $name, %options);
	return is(scalar(() = $client->drain), 0, '... and no more');
}

# An expression over pg_stat_fastnotify.
sub statistic ($client, $expression)
{
	return $client->query("SELECT $expression FROM pg_stat_fastnotify");
}

sub spill_directory ($node) { return $node->data_dir . '/base/pgsql_tmp/pgsql_tmp.fastnotify'; }

sub spill_files ($node)
{
	my @files = glob spill_directory($node) . '/*';
	return @files;
}

sub spill_bytes ($node)
{
	return sum0 map { -s || 0 } spill_files($node);
}

# Disconnects the clients, and tests that no memory, file or registration is left.
sub baseline_ok ($node, $name, @clients)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	close $_->handle for @clients;
	wait_for_exit($_) for @clients;

	my $observer = connect_to($node);
	my $leftovers;
	my $look = sub {
		$leftovers = spill_files($node) . '|' . statistic($observer, <<~'SQL');
			memory_bytes, disk_bytes, queue_usage, registry_bytes,
			(SELECT count(*) FROM pg_stat_fastnotify_listeners),
			(SELECT count(*) FROM pg_stat_fastnotify_channels)
			SQL
		return $leftovers !~ /[1-9]/;
	};
	eval { wait_until('all is freed', $look) } or note $@;
	return is($leftovers, '0|0|0|0|0|0|0', "$name: back at the baseline");
}

# Changes a setting of fastnotify.  Connections made afterwards have the new value.
sub reconfigure ($node, $setting, $value)
{
	$node->append_conf('postgresql.conf', "fastnotify.$setting = '$value'");
	$node->reload;
	return wait_until("$setting is $value",
		sub { connect_to($node)->query("SHOW fastnotify.$setting") eq $value });
}

sub _with_defaults (%options)
{
	return ($options{from} // 1, $options{width} // 1000, $options{batch} // 1);
}

1;
