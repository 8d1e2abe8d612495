# What a primary's large transactions cost a standby's reader.
use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $primary = new_primary('primary', 'a', preload => 'fastnotify_faults, fastnotify');
my $sender = connect_to($primary);
$sender->query('CREATE DATABASE other');
connect_to($primary, database => 'other')->query('CREATE EXTENSION fastnotify');
my $standby = standby_of($primary, 'standby');

# Each payload is its number, padded to a megabyte.
sub megabytes ($channel, $count)
{
	return "SELECT fastnotify_notify('$channel', rpad(n::text, 1 << 20)) "
	  . "FROM generate_series(1, $count) n";
}

sub peak_kilobytes ()
{
	return (slurp_file('/proc/' . reader_pid($standby) . '/status') =~ /^VmHWM:\s+(\d+)/m)[0];
}

subtest 'without a listener in its database' => sub {
	plan skip_all => 'a sanitizer keeps freed memory' if $ENV{LD_PRELOAD};
	my $elsewhere = connect_to($standby, database => 'other');
	$elsewhere->query('LISTEN a');
	my $before = peak_kilobytes();
	$sender->query(megabytes('a', 48));
	catch_up($primary, $standby);
	cmp_ok(peak_kilobytes() - $before, '<', 24 * 1024, 'a large transaction is not copied');
};

subtest 'with a listener' => sub {
	my $listener = listener_on($standby, qw(a fence));
	my $slow = arm(connect_to($primary), pause => 'replicate-written');
	wait_paused($primary, $slow->start(megabytes('a', 6)));
	$sender->query(notify('a', 'between'));
	resume($primary, $slow)->finish_query;
	is(
		until_fence($primary, $listener) =~ s/ +/ /gr,
		'a:between a:1 a:2 a:3 a:4 a:5 a:6 ',
		'it is read again, without the records of others');

	reconfigure($standby, 'fastnotify.max_queue_size', '4MB');
	$sender->query(megabytes('a', 6));
	like(ending($listener), qr/^FATAL 54000 .*could not be stored/, 'unless it exceeds the queue');
};

subtest "beyond the primary's queue" => sub {
	my $listener = listener_on($standby, qw(a fence));
	reconfigure($primary, 'fastnotify.max_queue_size', '3500kB');
	$sender = connect_to($primary);
	like(
		join(' ', @{ $sender->error(megabytes('a', 3)) }{qw(sqlstate hint)}),
		qr/^54000 .*"fastnotify.max_queue_size"/,
		'it is refused, since a standby could not take it outside its headroom');
	$sender->query(megabytes('b', 3) . ';' . notify('a', 'small'));
	is(until_fence($primary, $listener), 'a:small', 'but other channels do not count');
};

$_->stop for $standby, $primary;

done_testing();
