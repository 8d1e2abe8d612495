# A primary has a gap after a run without the library, and not after a start that was cut short.

use v5.36;
use File::Path qw(remove_tree);
use IPC::Run;
use POSIX qw(mkfifo);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Continuity;
use Fastnotify::Install;
use Fastnotify::Test;

my $node = new_node('main', conf => "autovacuum = off\n");
my $data = $node->data_dir;
subscribe_anew($node);

# Kills a postmaster that has removed the temporary files, and is reading pg_hba.conf.
sub kill_while_starting ()
{
	my $hba = "$data/pg_hba.conf";
	rename $hba, "$hba.saved" or die "rename: $!\n";
	mkfifo($hba, oct 600) or die "mkfifo: $!\n";
	my $server = IPC::Run::start([ qw(postgres -D), $data ], '2>>', $node->logfile);
	my $pipe;
	wait_until('the postmaster reads the pipe',
		sub { sysopen $pipe, $hba, POSIX::O_WRONLY | POSIX::O_NONBLOCK });
	$server->signal('KILL');
	$server->finish;
	close $pipe;
	rename "$hba.saved", $hba or die "rename: $!\n";
	return;
}

# Starts the server, and kills all its processes after a checkpoint.  Recovery then finds nothing of
# the library in the WAL.
sub kill_while_running ()
{
	my $server = IPC::Run::start([ qw(postgres -D), $data ], '2>>', $node->logfile);
	wait_until(
		'a checkpoint is made',
		sub {
			eval { connect_to($node)->query('CHECKPOINT'); 1 }
		});
	my ($postmaster) = slurp_file("$data/postmaster.pid") =~ /(\d+)/;
	kill KILL => $postmaster, split ' ', slurp_file("/proc/$postmaster/task/$postmaster/children");
	$server->finish;
	return;
}

sub gap_at_next_start ()
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
	wait_until('the server starts', sub { $node->start(fail_ok => 1) });
	my $result = has_gap($node);
	subscribe_anew($node);
	return $result;
}

for my $mode (qw(fast immediate))
{
	$node->stop($mode);
	kill_while_starting() for 1, 2;
	is(gap_at_next_start(), 'none', "$mode stop, and kills during the next starts");

	for my $ending (qw(fast immediate))
	{
		$node->stop($mode);
		kill_while_starting();
		start_with($node, '');
		connect_to($node)->query("NOTIFY a; SELECT pg_logical_emit_message(true, 'flush', '')");
		$node->stop($ending);
		is(gap_at_next_start(), 'gap', "a run without the library after that, with $ending stop");
	}
}

$node->stop;
start_with($node, '')->stop;
$node->append_conf('postgresql.conf', "shared_preload_libraries = 'fastnotify'");
kill_while_starting();
is(gap_at_next_start(), 'gap', 'a kill does not hide the run before it');

for my $ending (qw(stop kill))
{
	$node->stop;
	kill_while_running() if $ending eq 'kill';
	remove_tree("$data/base/pgsql_tmp");
	is(gap_at_next_start(), 'none', "a $ending, and the loss of base/pgsql_tmp");
}

$node->stop;
attempt(qw(pg_checksums --no-sync --enable), $data);
ok((attempt(qw(pg_checksums --check), $data))[0], 'pg_checksums accepts the files');
is(gap_at_next_start(), 'none', 'and leaves them alone');

done_testing();
