# A payload that the listener's encoding cannot hold.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => 'fastnotify.queue_memory = 1MB');
my $sender = connect_to($node);
my $SNOWMAN = "\xe2\x98\x83";

for my $listen ("SELECT fastnotify_listen('a')", 'LISTEN a')
{
	for my $place ('idle', 'in a transaction', 'spilled')
	{
		my $latin = connect_to($node, parameters => { client_encoding => 'LATIN1' });
		my $unicode = listener_on($node, 'a');
		$latin->query($listen);
		$latin->query('BEGIN') if $place ne 'idle';
		$sender->query(join ';', map { notify('a', $_) } 'before', $SNOWMAN, 'after');
		is(texts($unicode->wait_notifications(3)), "a:before a:$SNOWMAN a:after", 'others get it');
		send_series($sender, 'a', 300) if $place eq 'spilled';

		$latin->start('COMMIT') if $place ne 'idle';
		my $error = $latin->finish->{error};
		is("$error->{severity} $error->{sqlstate}", 'FATAL 22P05', "$listen, $place: it is told");
		is(texts($latin->take_notifications), 'a:before',
			'... after what came before, and no more');
		baseline_ok($node, $place, $latin, $unicode);
	}
}

done_testing;
