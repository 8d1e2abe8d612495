package Fastnotify::Standby;

# Primaries, standbys and their readers for the TAP tests.

use v5.36;

use Exporter qw(import);
use PostgreSQL::Test::Cluster;

use Fastnotify::Test;

our @EXPORT = qw(
  new_primary standby_of set_channels reconfigure flush_wal wait_for_replay catch_up
  reader_pid with_reader_stopped pause_reader until_fence ending
);

# Like new_node(), replicating these channels and "fence".
sub new_primary ($name, $channels, %options)
{
	return new_node($name, %options,
			conf => "fastnotify.replicate_channels = 'fence, $channels'\nautovacuum = off\n"
		  . "wal_keep_size = 1GB\n"
		  . ($options{conf} // ''));
}

# Starts a standby from a new base backup.  Options: "conf", "start", and those of
# init_from_backup().
sub standby_of ($upstream, $name, %options)
{
	my $standby = PostgreSQL::Test::Cluster->new($name);
	$upstream->backup($name);
	$standby->init_from_backup($upstream, $name, has_streaming => 1, %options);
	$standby->append_conf('postgresql.conf', "cluster_name = '$name'\n" . ($options{conf} // ''));
	$standby->start if $options{start} // 1;
	return $standby;
}

# Changes a setting by a reload, and returns when new connections have the value.
sub reconfigure ($node, $name, $value)
{
	my $literal = $value =~ s/'/''/gr;
	$node->append_conf('postgresql.conf', "$name = '$literal'");
	$node->reload;
	return wait_until("$name is set", sub { connect_to($node)->query("SHOW $name") eq $value });
}

# Changes the primary's list, and returns when the standby knows.
sub set_channels ($primary, $standby, $list)
{
	reconfigure($primary, 'fastnotify.replicate_channels', $list);
	return wait_for_query($standby,
		'SELECT state, replicate_channels FROM pg_stat_fastnotify_standby',
		"reading|$list");
}

# Makes all WAL so far available to standbys, and returns its end.
sub flush_wal ($primary)
{
	my $client = connect_to($primary);
	$client->query('SET synchronous_commit = local');
	$client->query("SELECT pg_logical_emit_message(true, 'flush', '')");
	return $client->query('SELECT pg_current_wal_flush_lsn()');
}

sub wait_for_replay ($primary, $standby)
{
	my $end = flush_wal($primary);
	return wait_for_query($standby, "SELECT pg_last_wal_replay_lsn() >= '$end'");
}

# Waits until the standby's reader has dealt with all WAL so far.
sub catch_up ($primary, $standby)
{
	my $end = flush_wal($primary);
	return wait_for_query($standby, "SELECT read_lsn >= '$end' FROM pg_stat_fastnotify_standby");
}

sub reader_pid ($standby)
{
	my $client = connect_to($standby);
	return wait_until('a reader runs',
		sub { $client->query('SELECT pid FROM pg_stat_fastnotify_standby') });
}

# Runs the code while the reader, or a primary's worker, is frozen in its sleep.
sub with_reader_stopped ($standby, $code, $pid = reader_pid($standby))
{
	my $client = connect_to($standby);
	wait_until(
		'the reader is frozen with no lock held',
		sub {
			kill 'STOP', $pid;
			return 1
			  if $client->query("SELECT wait_event_type FROM pg_stat_activity WHERE pid = $pid") eq
			  'Extension';
			kill 'CONT', $pid;
			return 0;
		});
	my $succeeded = eval { $code->(); 1 };
	kill 'CONT', $pid;
	die $@ unless $succeeded;    ## no critic (RequireCarping)
	return;
}

# Runs SQL that notifies a listener, and holds the reader while it publishes that,
# with fastnotify_faults.  Returns the file whose removal lets it go on.
sub pause_reader ($primary, $standby, $sql)
{
	my $flag = $standby->data_dir . '/paused.' . reader_pid($standby);
	catch_up($primary, $standby);
	reconfigure($standby, 'fastnotify_faults.pause_at', 'send-appended');
	connect_to($primary)->query($sql);
	wait_until('the reader has paused', sub { -e $flag });
	reconfigure($standby, 'fastnotify_faults.pause_at', '');
	return $flag;
}

# Sends on "fence", and returns what is pushed to a listener ahead of that, as text.
sub until_fence ($primary, $listener)
{
	my @before;
	connect_to($primary)->query('NOTIFY fence');
	while (my ($next) = $listener->wait_notifications(1))
	{
		last if $next->{channel} eq 'fence';
		push @before, $next;
	}
	return texts(@before);
}

# Waits until an idle listener is ended, and returns the error as one line.
sub ending ($listener)
{
	my $error = $listener->finish->{error};
	return join ' ', map { $_ // '' } @{$error}{qw(severity sqlstate message hint)};
}

1;
