# Nothing is lost, doubled or swapped when CLOCK_MONOTONIC stands still or steps back.

use v5.36;

use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Install;
use Fastnotify::Observe;
use Fastnotify::Routes;
use Fastnotify::Test;

local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (),
  must(qw(pg_config --pkglibdir)) . '/fastnotify_clock.so';
my $node = new_node('main', conf => holding_conf());
my $now = 1e14;

sub step_clock ($seconds)
{
	my $clock = $node->data_dir . '/monotonic';
	$now += $seconds * 1e6;
	symlink $now, "$clock.new" and rename "$clock.new", $clock or BAIL_OUT("no clock: $!");
	return;
}

step_clock(0);
my $observer = connect_to($node);
like(slurp_file('/proc/' . $observer->pid . '/maps'),
	qr/fastnotify_clock/, 'the server has the clock of this test');

for my $case ([ 'stands still', 0 ], [ 'steps back', -1 ])
{
	my ($name, $step) = @$case;
	my @channels = map { "$step.$_" } 1 .. 6;
	my @senders = reverse map { connect_to($node) } @channels;
	my $listener = listener_on($node, @channels);
	$listener->query('BEGIN');
	for my $i (keys @channels)
	{
		$senders[$i]->query(notify($channels[$i], $i));
		step_clock($step);
	}
	$listener->query('COMMIT');
	is(join(' ', map { $_->{payload} } $listener->drain),
		'0 1 2 3 4 5', "commits on different channels keep their order if the clock $name");
}

subtest 'a listen hears what core sends after a step back' => sub {
	my $listener = listener_on($node, 'late');
	step_clock(-60);
	unaccelerated($node)->query("NOTIFY late, 'x'");
	is(texts($listener->drain), 'late:x', 'it is not lost');
};

subtest 'a listen that takes over from another after a step back' => sub {
	my $listener = listener_on($node, 'over');
	$listener->query('BEGIN');
	connect_to($node)->query(notify(over => 'x'));
	step_clock(-60);
	$listener->query("SELECT fastnotify_listen_prefix('ov'), fastnotify_unlisten('over')");
	step_clock(-60);
	$listener->query('COMMIT');
	is(texts($listener->drain), 'over:x', 'keeps what was pending');
};

subtest 'a listen that ends after a step back' => sub {
	my $listener = listener_on($node, 'ended');
	$listener->query("SELECT fastnotify_listen_prefix('other')");
	$listener->query('BEGIN');
	connect_to($node)->query(notify(ended => 'x'));
	step_clock(-60);
	$listener->query('UNLISTEN ended; COMMIT');
	is(texts($listener->drain), '', 'drops what was pending');
};

subtest 'a channel that is listened on both ways' => sub {
	my $listener = listener_on($node, qw(twice gate));
	$listener->query('LISTEN twice');
	step_clock(120);
	my $gate = hold_commit($node, notify('gate'));
	my $sender = unaccelerated($node);
	$sender->query("NOTIFY twice, 'x'");
	is(texts($listener->wait_notifications(1)), 'twice:x', "core's notification comes first");
	step_clock(-60);
	$sender->query("NOTIFY twice, 'y'");
	is(texts($listener->wait_notifications(1)), 'twice:y', '... also after a step back');
	release_commit($gate);
	is(texts($listener->drain), 'gate:', 'and the copies are dropped');
};

done_testing();
