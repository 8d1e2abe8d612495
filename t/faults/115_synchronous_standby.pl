# A sender waits for a synchronous standby.

use v5.36;

use Test::More;

use Fastnotify::Backlog;
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf() =~ s/absent/standby/r);
my $observer = connect_to($node);
$observer->query('CREATE TABLE t (n int)');
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);

my %ENDINGS = (
	'is cancelled' => sub ($sender) { $sender->cancel },
	'is terminated' => sub ($sender) { kill TERM => $sender->pid },
	'sees its standby come' => sub { $standby->start });

for my $ending (sort keys %ENDINGS)
{
	my $listener = listener_on($node, 'a');
	my $other = listener_on($node, 'b');
	my $sender = hold_commit($node, 'INSERT INTO t VALUES (1);' . notify('a', 1));

	$observer->query(notify('a', 2) . ';' . notify('b', 2));
	is(texts($other->wait_notifications), 'b:2', 'other senders and other listeners go on');
	is(texts($listener->drain), '', 'its listener gets nothing while the sender waits');

	$ENDINGS{$ending}->($sender);
	is(texts($listener->wait_notifications(2)), 'a:1 a:2', "it is pushed when the sender $ending");
	is($listener->query('DELETE FROM t RETURNING n'), 1, '... and the row is there');
	baseline_ok($node, $ending, $listener, $other, $sender);
}

done_testing;
