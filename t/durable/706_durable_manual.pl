# The example and the consumer in the manual's page on durable subscriptions.

use v5.36;
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Manual;
use Fastnotify::Test;

my $node = new_node();
examples_hold($node, 'durable-subscriptions.md');

connect_to($node)->query(<<~'SQL');
	SELECT fastnotify_unsubscribe('invoices');
	CREATE TABLE orders AS SELECT 1 AS id;
	CREATE TABLE invoices (id int PRIMARY KEY CHECK (id > 0));
	CREATE TABLE set_aside (payload text);
	SQL
my ($program) = slurp_file('docs/durable-subscriptions.md') =~ /^```python\n(.*?)^```$/ms;
local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} =
  ($node->host, $node->port, 'postgres', scalar getpwuid $>);
my $consumer = IPC::Run::start([ "$ENV{FASTNOTIFY_TOOLS}/drivers/bin/python", '-c', $program ],
	'>' => '/dev/null');
END { local $?; $consumer->kill_kill if $consumer; }

sub invoices_become ($expected, $title)
{
	return ok(wait_for_query($node, 'SELECT array_agg(id ORDER BY id) FROM invoices', $expected),
		$title);
}

invoices_become('{1}', 'the consumer subscribes, and catches up');
connect_to($node)->query("SELECT pg_notify('orders', unnest('{2,poison,3}'::text[]))");
invoices_become('{1,2,3}', 'it gets past a poison message');
is(connect_to($node)->query('TABLE set_aside'), 'poison', 'which it sets aside');

$node->stop('immediate');
$node->start;
connect_to($node)->query("NOTIFY orders, '4'");
invoices_become('{1,2,3,4}', 'it reconnects after a crash');

connect_to($node)
  ->query("INSERT INTO orders VALUES (-1), (5); SELECT fastnotify_unsubscribe('invoices')");
invoices_become('{1,2,3,4,5}', 'and resynchronizes after a gap, past a poison order');

done_testing();
