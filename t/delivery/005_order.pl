# All listeners see one order, which respects causality, with nothing dropped or doubled.

use v5.36;

use IPC::Run;
use List::Util qw(uniq);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => holding_conf());
my $admin = connect_to($node);

subtest 'a commit in progress keeps its place' => sub {
	my ($both, $only_b) = (listener_on($node, qw(a b)), listener_on($node, 'b'));
	$admin->query(notify(a => 0));
	my $first = hold_commit($node, notify(a => 1));
	my $second = hold_commit($node, notify(a => 2));
	$admin->query(notify(b => 3));

	is(texts($only_b->wait_notifications(1)), 'b:3', 'it holds up only its own listeners');
	is(texts($both->drain), 'a:0', 'who get what came before it');
	release_commit($second);
	is(texts($both->drain), '', 'and nothing that came after');
	release_commit($first);
	is(texts($both->wait_notifications(3)), 'a:1 a:2 b:3', 'until it completes');
};

# A transaction sends ID.1 to ID.3 on random channels.  "free" ones run side by
# side; "chained" ones take their number from a row, so each sees the one before.
$admin->query(<<'SQL');
CREATE TABLE counter AS SELECT 0 AS n;
CREATE SEQUENCE ids;
CREATE UNLOGGED TABLE sent (channel text, payload text);
CREATE PROCEDURE send(id text, seed int) LANGUAGE sql AS $$
	WITH batch AS (INSERT INTO sent SELECT 'c' || (seed >> 2 * i) % 4, id || '.' || i
				   FROM generate_series(1, 3) i RETURNING *)
	SELECT count(fastnotify_notify(channel, payload)) FROM batch
$$;
SQL
my $free = q{CALL send('free' || nextval('ids'), :seed);};
my %scripts = (
	'free@6' => $free,
	'aborted@1' => "BEGIN;\n$free\nROLLBACK;",
	'chained@3' => "BEGIN;\nUPDATE counter SET n = n + 1 RETURNING n \\gset\n"
	  . "CALL send('chained' || :n, :seed);\nCOMMIT;",
	'churn@1' => "SELECT fastnotify_listen('c' || :seed % 4);\nSELECT fastnotify_unlisten_all();");
my @script_options;
for my $weighted (sort keys %scripts)
{
	my $path = $node->basedir . "/$weighted";
	append_to_file($path =~ s/@\d+$//r, "\\set seed random(0, 255)\n$scripts{$weighted}\n");
	push @script_options, '-f', $path;
}

my @audiences = ([qw(c0 c1 c2 c3)], [qw(c0 c1 c2 c3)], [qw(c0 c1)], [qw(c1 c2)], ['c3']);
my @listeners = map { listener_on($node, @$_) } @audiences;
my @heard = map { [] } @listeners;

my @pgbench = (qw(pgbench -n -c 8 -j 2 -t 400 --random-seed 1), @script_options);
my $run = IPC::Run::start([ @pgbench, $node->connstr('postgres') ], '>&', \my $output);
while ($run->pumpable)
{
	$run->pump_nb;
	push @{ $heard[$_] }, $listeners[$_]->poll_notifications(0.002) for keys @listeners;
}
ok($run->finish, 'concurrent senders ran') or diag $output;
push @{ $heard[$_] }, $listeners[$_]->drain for keys @listeners;

my @order = @{ $heard[0] };
is_deeply(
	[ sort map { texts($_) } @order ],
	[ split /\n/, $admin->query("SELECT channel || ':' || payload FROM sent ORDER BY 1") ],
	'each committed notification arrived once');

for my $i (1 .. $#listeners)
{
	my %listens = map { $_ => 1 } @{ $audiences[$i] };
	ok(texts(@{ $heard[$i] }) eq texts(grep { $listens{ $_->{channel} } } @order),
		"the listener on @{ $audiences[$i] } saw the same order");
}

my @payloads = map { $_->{payload} } @order;
my @transactions = uniq map { s/\.\d$//r } @payloads;
is_deeply(\@payloads, [ map { ("$_.1", "$_.2", "$_.3") } @transactions ], 'transactions are whole');
is_deeply(
	[ map { /^chained(\d+)/ } @transactions ],
	[ 1 .. $admin->query('SELECT n FROM counter') ],
	"a transaction follows those whose effects it saw");

done_testing();
