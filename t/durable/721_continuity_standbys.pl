# long
# Which standbys and copies have a gap when they are promoted.

use v5.36;
use Test::More;

use Fastnotify::Continuity;
use Fastnotify::Install;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary =
  new_node('main', conf => "autovacuum = off\nwal_keep_size = 1GB\nwal_log_hints = on\n");
subscribe_anew($primary);

sub follow ($node, $upstream)
{
	$node->append_conf('postgresql.conf', "primary_conninfo = '" . $upstream->connstr . "'");
	$node->set_standby_mode;
	return $node;
}

# Makes a standby's next start replay nothing that has been written so far.
sub settle ($standby)
{
	wait_for_replay($primary, $standby);
	connect_to($primary)->query('CHECKPOINT');
	wait_for_replay($primary, $standby);
	return connect_to($standby)->query('CHECKPOINT');
}

# Returns a standby that gets no WAL but that of its base backup.
sub lone_copy ($name)
{
	my $conf = "primary_conninfo = ''\n";
	return start_with(standby_of($primary, $name, start => 0, conf => $conf), 'fastnotify');
}

is(gap_if_promoted(lone_copy('copy')), 'none', 'a base backup');

subtest 'a standby that gets the library late' => sub {
	my $late = standby_of($primary, 'late', conf => "shared_preload_libraries = ''\n");
	settle($late);
	restart_with($late, 'fastnotify');
	is(gap_if_promoted($late), 'none', 'learns that the primary has had it');
};

subtest 'an idle primary' => sub {
	my $client = connect_to($primary);
	$client->query('CHECKPOINT');
	connect_to($primary);
	my $end = $client->query('SELECT pg_current_wal_insert_lsn()');
	connect_to($primary)->query('SELECT 1') for 1 .. 5;
	my $records = sub {
		flush_wal($primary);
		my (undef, $text) = attempt(qw(pg_waldump -r XLOG -p), $primary->data_dir, '-s', $end);
		return scalar(() = $text =~ /NOOP/g);
	};
	is($records->(), 0, 'vouches once for each checkpoint');
	$client->query('CHECKPOINT');
	is($records->(), 1, 'and so again after the next');
};

subtest 'a cold copy' => sub {
	$primary->stop;
	$primary->backup_fs_cold('cold');
	my $cold = PostgreSQL::Test::Cluster->new('cold');
	$cold->init_from_backup($primary, 'cold', has_streaming => 1);
	start_with($primary, '');
	wait_for_replay($primary, start_with($cold, 'fastnotify'));
	is(gap_if_promoted($cold), 'gap', "notices that the primary's next run lacks the library");
};

is(gap_if_promoted(lone_copy('during')), 'gap', 'a base backup from a run without the library');

subtest 'a rolling restart that brings the library back' => sub {
	my $standby = standby_of($primary, 'standby');
	settle($standby);
	restart_with($standby, 'fastnotify');
	$primary->stop;
	$standby->promote;
	is(has_gap($standby), 'gap', 'the new primary has the gap');

	start_with(follow($primary, $standby), 'fastnotify');
	wait_for_replay($standby, $primary);
	$standby->stop;
	$primary->promote;
	is(has_gap($primary), 'gap', 'as has the old, after a switchover back');
	subscribe_anew($primary);
};

subtest 'a switchover with the library, and pg_rewind' => sub {
	my $standby = standby_of($primary, 'next');
	wait_for_replay($primary, $standby);
	$standby->promote;
	is(has_gap($standby), 'none', 'the new primary has no gap');
	connect_to($standby)->query('CHECKPOINT');
	connect_to($primary)->query('CREATE TABLE diverged ()');
	$primary->stop;
	must(qw(pg_rewind --no-sync -D),
		$primary->data_dir, '--source-server', $standby->connstr('postgres'));
	$primary->append_conf('postgresql.conf', 'port = ' . $primary->port);
	wait_for_replay($standby, start_with(follow($primary, $standby), 'fastnotify'));
	$standby->stop;
	$primary->promote;
	is(has_gap($primary), 'none', 'nor has the old');
};

subtest 'a run without the library, and then one as a standby' => sub {
	connect_to(restart_with($primary, ''))->query('NOTIFY a');
	$primary->stop;
	$primary->set_standby_mode;
	restart_with(start_with($primary, 'fastnotify'), 'fastnotify');
	is(gap_if_promoted($primary), 'gap', 'is a gap');
};

done_testing();
