# The disk fails a sender before its commit, or a listener loudly.

use v5.36;

use File::Basename qw(dirname);
use File::Path qw(make_path remove_tree);
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);
use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Install;
use Fastnotify::Observe;
use Fastnotify::Test;

local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (),
  must(qw(pg_config --pkglibdir)) . '/fastnotify_close.so';
my $node = new_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $directory = spill_directory($node);
my $sender;

sub limit_file_size ($limit)
{
	return system_or_bail('prlimit', '--pid', $sender->pid, "--fsize=$limit:");
}

sub change_byte ($path, $offset)
{
	open my $file, '+<', $path or BAIL_OUT("could not open $path: $!");
	seek $file, $offset, 0;
	print {$file} '?';
	return close $file;
}

# While this file exists, closing a queue file that was written reports a full disk, as on NFS.
my $close_fails = $node->data_dir . '/close_fails';

# Files are numbered from zero.
my @full = map { "$directory/$_" } 0 .. 99;

# A name, the SQLSTATE, and how to cause and to repair the fault.
my @faults = (
	[
		'a full disk', '53100',
		sub { make_path($directory); symlink '/dev/full', $_ for @full },
		sub { unlink @full }
	],
	[
		'an error at close',
		'53100',
		sub { append_to_file($close_fails, '') },
		sub { unlink $close_fails }
	],
	[
		'a short write',
		'53100',
		sub { limit_file_size(100_000) },
		sub { limit_file_size('unlimited') }
	],
	[
		'an unwritable directory',
		'42501',
		sub { make_path($directory); chmod 0500, $directory },
		sub { chmod 0700, $directory }
	],
	[
		'a directory that cannot be made',
		'42501',
		sub { remove_tree($directory); chmod 0500, dirname($directory) },
		sub { chmod 0700, dirname($directory) }
	]);

for my $fault (@faults)
{
	my ($name, $sqlstate, $break, $repair) = @$fault;
	$node->restart;
	$sender = connect_to($node);
	my $stuck = stuck_listener($node, 'a');
	my $healthy = listener_on($node, 'b');
	$break->();

	my ($accepted, $error) = fill_queue($sender, 'a');
	is($error->{sqlstate}, $sqlstate, "$name fails the sender that must spill");
	like($error->{message}, qr/pgsql_tmp\.fastnotify/, '... and is named');
	cmp_ok($accepted, '>', 100, '... but not before');
	is($sender->sqlstate(notify('b', 'x' x 300_000)), $sqlstate, 'and one too large for memory');
	is(statistic($sender, 'disk_bytes') . '|' . grep({ -f } spill_files($node)),
		'0|0', 'no file is left');
	for my $from (1, 101, 201)
	{
		send_series($sender, 'b', 100, from => $from);
		series_ok($healthy, 100, 'a channel that needs no disk works', from => $from);
	}

	$repair->();
	send_series($sender, 'a', 1000, from => $accepted + 1);
	$stuck->query('COMMIT');
	series_ok($stuck, $accepted + 1000, 'all that was accepted is delivered');
	baseline_ok($node, $name, $stuck, $healthy);
}

for my $damage (
	[ removed => '58P01', sub ($file) { unlink $file } ],
	[ truncated => 'XX001', sub ($file) { truncate $file, 1000 } ],
	[ zeroed => 'XX001', sub ($file) { my $size = -s $file; truncate $file, $_ for 0, $size } ],
	[ 'slightly changed' => 'XX001', sub ($file) { change_byte($file, 500) } ])
{
	my ($name, $sqlstate, $code) = @$damage;
	my $stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', 1000, batch => 1000);
	$code->($_) for spill_files($node);
	my $error = $stuck->error('COMMIT');
	is("$error->{severity} $error->{sqlstate}", "FATAL $sqlstate",
		"a $name file ends its listener");
	baseline_ok($node, $name, $stuck);
}

for my $damage (sub ($file) { change_byte($file, 50_000) }, sub ($file) { truncate $file, 50_000 })
{
	my $stuck = stuck_listener($node, 'a');
	send_series($sender, 'a', 300);
	my @files = sort { ($a =~ /(\d+)$/)[0] <=> ($b =~ /(\d+)$/)[0] } spill_files($node);
	$damage->($files[0]);
	is($sender->sqlstate(series_sql('a', 3000, from => 301)), '00000', 'damage fails no sender');
	is($stuck->error('COMMIT')->{sqlstate}, 'XX001', '... and still ends its listener');
	my @numbers = map { $_->{payload} =~ /(\d+)/ } $stuck->take_notifications;
	is("@numbers", "@{[ 1 .. 47 ]}", '... after all that came before it');
	baseline_ok($node, 'damage', $stuck);
}

done_testing;
