# The SIGQUIT handler sends its warning from wherever the backend was.  It must not deliver
# or wait for the client.

use v5.36;

use Socket qw(MSG_PEEK);
use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);

my $EMPTY_QUERY = query_message('');
my $EMPTY_ANSWER_LENGTH = 11;

# The answer, up to its ReadyForQuery, leaves two bytes of the server's send buffer.
my $FILLING_QUERY = query_message("SELECT repeat('x', 8138) AS v");

# Find out how many answers a socket takes.
my $probe = connect_to($node)->send_bytes($EMPTY_QUERY x 5000);
wait_for_event($admin, $probe, 'ClientWrite');
recv $probe->handle, my $answers, 1_000_000, MSG_PEEK;
my $count = length($answers) / $EMPTY_ANSWER_LENGTH;

my $listener = listener_on($node, 'a');
$listener->send_bytes($EMPTY_QUERY x $count, $FILLING_QUERY);
wait_for_event($admin, $listener, 'ClientWrite');
like($admin->query('SELECT query FROM pg_stat_activity WHERE pid = ' . $listener->pid),
	qr/repeat/, 'a listener blocks in the middle of its ReadyForQuery');

kill QUIT => $listener->pid;
ok(wait_for_exit($listener), 'and exits on SIGQUIT');

ok($node->wait_for_log(qr/exited with exit code 2/), 'as the handler means to');

wait_until('the server has stopped', sub { !-e $node->data_dir . '/postmaster.pid' });
$node->stop('immediate', fail_ok => 1);

done_testing();
