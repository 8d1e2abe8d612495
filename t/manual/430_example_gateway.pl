# long
# examples/gateway: whatever happens, a browser ends with its tenant's rows.

use v5.36;
use HTTP::Tiny;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Browser;
use Fastnotify::Pooler;
use Fastnotify::Standby;
use Fastnotify::Test;

my $node = new_node('main', extension => 0);
my $admin = connect_to($node);
$admin->query(slurp_file('examples/gateway/schema.sql'));
my $pooler = Fastnotify::Pooler->new($node, 2, 'gateway');

my @instances;

END
{
	local $?;
	$_->kill_kill for @instances;
}

# Starts an instance, and returns its port.
sub start_gateway ($server, $heartbeat)
{
	local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER PORT HEARTBEAT_MS)} =
	  ($server->host, $server->port, 'postgres', 'gateway', 0, $heartbeat);
	local $ENV{NODE_PATH} = "$ENV{FASTNOTIFY_TOOLS}/drivers/node_modules";
	delete local $ENV{HOST};
	my $output = '';
	push @instances, IPC::Run::start([qw(node examples/gateway/gateway.js)], '>', \$output);
	$instances[-1]->pump until $output =~ /\n/;
	return $output =~ m{^http://127\.0\.0\.1:(\d+)/} ? $1 : BAIL_OUT($output);
}

# These two have no heartbeat within the test, which could hide a missed wakeup.
my ($direct, $pooled) = map { start_gateway($_, 3_600_000) } $node, $pooler;

sub browser (@arguments) { return Fastnotify::Browser->new(@arguments); }

sub rename_to ($name, $id = 1)
{
	return $admin->execute('UPDATE products SET name = $1 WHERE id = $2', $name, $id);
}

# Reads until the copy equals the table, and returns the types of the events since the last call.
sub settle ($browser, $tenant = 'acme')
{
	my $rows = $admin->query(
		"SELECT string_agg(id || ':' || name, ' ' ORDER BY id) FROM products WHERE tenant = '$tenant'"
	);
	$browser->read_until('the copy is right', sub { $browser->copy eq $rows });
	return $browser->events;
}

sub wait_for_pause ($browser)
{
	$browser->read_until('a pause', sub { $browser->events eq 'paused' });
	return is($browser->copy . $browser->id, '', 'a paused browser has no copy and no id');
}

my ($acme, $globex) = (browser($direct, 'acme'), browser($pooled, 'globex'));

subtest 'changes' => sub {
	is(settle($acme) . ' ' . settle($globex, 'globex'), 'reload reload', 'first comes a reload');
	$admin->query("BEGIN; UPDATE products SET name = 'never'; ROLLBACK");
	rename_to("a\n\nevent: reload\rdata: []\r\n\n<b>'\"");
	is(settle($acme), 'change', 'text stays text');
	$admin->query("UPDATE products SET tenant = 'globex' WHERE id = 2");
	is(settle($acme), 'change', 'a row moves away');
	is(settle($globex, 'globex'), 'change', 'and its new tenant has heard nothing else');

	my $borrower = browser($pooled, 'globex', $acme->id);
	rename_to('secret');
	rename_to('torch', 3);
	$borrower->read_until('a change', sub { $borrower->copy =~ /torch/ });
	unlike($borrower->copy, qr/secret/, "another tenant's id gives only one's own events");
	settle($acme);
};

subtest 'requests and rights' => sub {
	my $http = HTTP::Tiny->new(no_proxy => '127.0.0.1');
	like($http->get("http://127.0.0.1:$direct/?tenant=acme")->{content},
		qr/EventSource/, 'the page');
	is($http->get("http://127.0.0.1:$direct/events$_")->{status}, 403, "no tenant in \"$_\"")
	  for '', '?tenant=', '?tenant=acme,globex';
	my ($timeline) = $acme->id =~ /^(\w+:)/;
	is(settle(browser($pooled, 'acme', $_)), 'reload', 'a bad id gives a reload')
	  for 'x', $timeline, "$timeline'; --\xff", $acme->id =~ s/.{8}$/ffffffff/r;
	is(connect_to($node, user => 'gateway')->query('SELECT count(*) FROM products'),
		0, 'the role sees no row without naming a tenant');
};

subtest 'another instance' => sub {
	$acme->leave;
	rename_to("away $_") for 1 .. 600;
	is(settle($acme->open_at($pooled)), join(' ', ('change') x 600), 'has each change once');
	for my $n (1 .. 6)
	{
		$acme->open_at($n % 2 ? $direct : $pooled);
		rename_to("hop $n.$_") for 1 .. 3;
		is(settle($acme), 'change change change', 'also while they are made');
	}
};

subtest 'many browsers' => sub {
	my @crowd = map { browser($direct, 'acme') } 1 .. 50;
	settle($_) for @crowd;
	rename_to('in step');
	settle($_) for @crowd, $acme;

	$admin->query("ALTER ROLE gateway SET log_statement = 'all'");
	my $sessions = "FROM pg_stat_activity WHERE usename = 'gateway'";
	cmp_ok($admin->query("SELECT count(pg_terminate_backend(pid, 60000)) $sessions"),
		'<=', 3, 'take no connections');
	rename_to('reconnected');
	settle($_) for @crowd, $acme;
	my $offset = -s $node->logfile;
	rename_to('shared');
	is(scalar(grep { settle($_) eq 'change' } @crowd, $acme), 51, 'all get a change');
	my $reads = () = slurp_file($node->logfile, $offset) =~ /SELECT id, payload/g;
	ok($reads > 0 && $reads < 10, "and share the reads: $reads");
	$admin->query('ALTER ROLE gateway RESET log_statement');
};

subtest 'events without rows' => sub {
	rename_to('x' x 1_100_000);
	is(settle($acme), 'reload', 'an oversized row');
	$admin->query('NOTIFY "products.acme"');
	ok($acme->read_until('a reload', sub { $acme->events eq 'reload' }), 'a NOTIFY by hand');
	$admin->query('TRUNCATE products');
	is(settle($acme), 'reload', 'TRUNCATE');
	$admin->query("INSERT INTO products VALUES (1, 'acme', 'anvil'), (3, 'globex', 'lamp')");
	settle($acme);

	$admin->query('ALTER TABLE products DISABLE TRIGGER USER');
	wait_for_pause($acme);
	rename_to('unannounced');
	wait_for_pause($acme->open_at($direct));
	$admin->query('ALTER TABLE products ENABLE TRIGGER USER');
	is(settle($acme), 'reload', 'the end of the pause');
};

subtest 'gaps' => sub {
	$admin->query('CREATE ROLE mute; ALTER TABLE products OWNER TO mute');
	rename_to('withheld');
	$admin->query('ALTER TABLE products OWNER TO CURRENT_USER');
	like(settle($acme), qr/^reload/, 'a withheld event');

	$admin->query("SELECT fastnotify_unsubscribe('gateway')");
	rename_to('unheard');
	like(settle($acme), qr/reload/, 'a subscription that is dropped');
	is($admin->query('SELECT history_only, gap FROM pg_stat_fastnotify_subscriptions'),
		't|f', 'is made again');
};

subtest 'heartbeats' => sub {
	my $port = start_gateway($node, 200);
	my ($quiet, $absent) = map { browser($port, 'globex') } 1, 2;
	settle($_, 'globex') for $quiet, $absent;
	$absent->leave;

	# Drops the history up to here, as time would.
	rename_to('old');
	my $position = $admin->query("SELECT fastnotify_position('gateway')");
	$quiet->read_until('the id is fresh', sub { $quiet->id =~ /:$position$/ });
	$quiet->leave;
	$admin->query("SELECT fastnotify_configure('gateway', retain => '0', history_only => false)");
	$admin->query('SELECT subscribe_gateway()');
	rename_to('new', 3);
	is(settle($quiet->open_at($pooled), 'globex'), 'change', "a quiet browser's id does not age");
	is(settle($absent->open_at($pooled), 'globex'), 'reload', "an absent one's does");

	# The rows are more than the kernel buffers.  The kernel shows when the gateway has closed its end.
	$admin->query(
		"INSERT INTO products SELECT n, 'big', repeat('x', 1000000) FROM generate_series(101, 116) n"
	);
	my $stuck = browser($port, 'big');
	my $local_port = sprintf '%04X', $stuck->handle->sockport;
	my $established = qr/:${\ sprintf '%04X', $port} \w+:$local_port 01 /;
	ok(wait_until('it is cut off', sub { slurp_file('/proc/net/tcp') !~ $established }),
		'a browser that does not read is cut off');
	$admin->query("DELETE FROM products WHERE tenant = 'big'");
	pop(@instances)->kill_kill;
};

my $other = browser($pooled, 'acme');
rename_to('before the crash');
settle($_) for $acme, $other;

subtest 'a crash of the database' => sub {
	$node->stop('immediate');
	$node->start;
	$admin = connect_to($node);
	rename_to('restarted');
	is(settle($_), 'change', 'needs no reload') for $acme, $other;
};

subtest 'a failover that loses the last writes' => sub {
	my $standby = standby_of($node, 'standby');
	wait_for_replay($node, $standby);
	reconfigure($standby, primary_conninfo => '');
	wait_for_query($standby, 'SELECT count(*) FROM pg_stat_wal_receiver', 0);

	# This browser gets a position that survives, and then a row that does not.
	$admin->query("BEGIN; LOCK products; UPDATE products SET name = 'lost' WHERE id = 1");
	my $late = browser($direct, 'acme');
	wait_for_query($node, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'relation'", 1);
	$admin->query('COMMIT');
	is(settle($late), 'reload', 'a reload shows a write that follows its position');
	is(settle($_), 'change', 'as do events') for $acme, $other;
	$_->leave for $late, $other;

	# The primary's address now leads to the standby, which is promoted a moment later.
	$node->stop('immediate');
	my ($old, $new) = map { $_->host . '/.s.PGSQL.' . $_->port } $node, $standby;
	unlink $old;
	symlink $new, $old or die "cannot link $old: $!\n";
	$standby->promote;
	$admin = connect_to($standby);
	$admin->query("INSERT INTO products VALUES ($_, 'acme', 'promoted')") for 11 .. 15;
	like(settle($acme), qr/^reload/, 'a browser that has stayed');
	is(settle($other->open_at($direct)), 'reload', 'one with an id from the lost tail');
	is(settle($late->open_at($pooled)), 'reload', 'one with only a row from it');
	rename_to('goes on');
	is(settle($_), 'change', 'changes go on') for $other, $late;
};

done_testing();
