# long
# An idle listener flushes its statistics, which the server does after ten seconds.

use v5.36;

use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);

# A backend puts a flush off if its last one was under a second ago.
my %listeners = map { $_ => listener_on($node, $_) } qw(quiet busy);
for my $name (sort keys %listeners)
{
	$admin->query("CREATE TABLE $name (id int)");
	$listeners{$name}->start($_)
	  for 'SELECT pg_stat_force_next_flush()', "INSERT INTO $name VALUES (1)";
	$listeners{$name}->finish_query for 1, 2;
}

my $flushed = "SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = ";
my $sent = 0;
ok(
	wait_until(
		'the statistics are flushed',
		sub { $admin->query(notify(busy => ++$sent)); $admin->query("$flushed 'busy'") }),
	'while notifications keep coming');
ok(wait_for_query($admin, "$flushed 'quiet'", 1), 'and while none does');
is(($listeners{busy}->wait_notifications($sent))[-1]{payload}, $sent, 'all were delivered');

$admin->query(notify('quiet'));
is(texts($listeners{quiet}->wait_notifications(1)), 'quiet:', 'pushing works after the flush');

done_testing();
