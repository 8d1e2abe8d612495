# A listener errors or is terminated at each step of a listen and of a delivery.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Test;

# An idle listener reaches the steps of a delivery only if no courier writes for it.
my $node = faulty_node('main', conf => "fastnotify.queue_memory = 1MB\nfastnotify.couriers = 0");
my $sender = connect_to($node);

my %SQLSTATES = (error => 'P0001', terminate => '57P01');

for my $step (qw(listen-registered listen-waited pre-commit))
{
	for my $fault (sort keys %SQLSTATES)
	{
		for my $earlier ([], ['old'])
		{
			my $listener = listener_on($node, @$earlier);
			$listener->start(
				join '',
				map({ "SET LOCAL fastnotify_faults.${_}_at = '$step';" } 'pause', $fault),
				"SELECT fastnotify_listen('new'), fastnotify_unlisten('old')");
			wait_paused($node, $listener);
			send_series($sender, 'new', 300);
			$sender->query(notify('old', 1));

			is(resume($node, $listener)->finish->{error}{sqlstate},
				$SQLSTATES{$fault}, "$fault at $step, listening to (@$earlier)");
			if ($fault eq 'error')
			{
				$sender->query(notify('new', 2) . ';' . notify('old', 2));
				is(
					texts($listener->drain),
					@$earlier ? 'old:1 old:2' : '',
					'its listens are as before');
				$listener->query('SELECT fastnotify_unlisten_all()');
			}
			baseline_ok($node, "$fault at $step");
		}
	}
}

# Each way has something to do before and after the notifications are sent.
my %WAYS = (
	'while idle' => [ sub ($c) { wait_for_idle($sender, $c) }, sub { } ],
	'after a commit' => [ sub ($c) { $c->query('BEGIN') }, sub ($c) { $c->start('COMMIT') } ],
	'by signal' =>
	  [ sub ($c) { wait_asleep($c->send_bytes(Fastnotify::Client::flush_message())) }, sub { } ]);

for my $step (qw(deliver-begin deliver-peeked deliver-written deliver-finish))
{
	for my $way (sort keys %WAYS)
	{
		for my $fault (sort keys %SQLSTATES)
		{
			my ($before, $after) = @{ $WAYS{$way} };
			my $victim = arm(arm(listener_on($node, 'a'), pause => $step), $fault => $step);
			my $bystander = stuck_listener($node, 'a');
			$before->($victim);
			send_series($sender, 'a', 80, batch => 80);
			$after->($victim);
			wait_paused($node, $victim);
			send_series($sender, 'a', 200, from => 81);

			my $error = resume($node, $victim)->finish->{error};
			is(
				"$error->{severity} $error->{sqlstate}",
				"FATAL $SQLSTATES{$fault}",
				"$fault at $step, $way");
			$bystander->query('COMMIT');
			series_ok($bystander, 280, 'another listener loses nothing');
			baseline_ok($node, "$fault at $step, $way", $victim, $bystander);
		}
	}
}

for my $step (qw(deliver-begin deliver-peeked deliver-written deliver-finish))
{
	my $listener = arm(listener_on($node, 'a'), pause => $step);
	$sender->query(notify('a', 1));
	wait_paused($node, $listener);
	$sender->query(notify('a', 2));
	$listener->cancel;
	is(texts(resume($node, $listener)->wait_notifications(2)),
		'a:1 a:2', "a send and a cancel at $step lose no wakeup");
	baseline_ok($node, $step, $listener);
}

for my $step (qw(deliver-peeked deliver-written))
{
	my $member = connect_to($node);
	$member->query($step eq 'deliver-peeked' ? "SELECT fastnotify_listen('a', 'g')" : 'LISTEN a');
	arm($member, error => $step);
	$sender->query(notify('a', 'x' x 100_000));
	is($member->finish->{error}{severity},
		'FATAL', "an error at $step ends other kinds of listener");
	baseline_ok($node, $step, $member);
}

{
	my $listener = arm(listener_on($node, 'a'), pause => 'deliver-written');
	send_series($sender, 'a', 1000, batch => 1000);
	wait_paused($node, $listener);
	freeze($listener);
	kill TERM => $listener->pid;
	$listener->disconnect;
	thaw(resume($node, $listener));
	ok(wait_for_exit($listener), 'a listener exits if it is terminated while a write fails');
	baseline_ok($node, 'then', $listener);
}

done_testing;
