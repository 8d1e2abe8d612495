# Who sees what in the views.

use v5.36;
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Views;

my $node = new_node('main', conf => holding_conf());
my $admin = connect_to($node);
$admin->query(<<~'SQL');
	CREATE ROLE alice LOGIN;
	CREATE ROLE stranger LOGIN;
	CREATE ROLE heir LOGIN IN ROLE alice;
	CREATE ROLE deputy LOGIN NOINHERIT IN ROLE alice;
	CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
	CREATE ROLE stats LOGIN IN ROLE pg_read_all_stats;
	SQL

# A situation in which no column is null, but for the courier, which only an idle listener has,
# and for what only takers and durable subscriptions have.
my $alice = connect_to($node, user => 'alice');
$alice->query("SELECT fastnotify_listen('secret'), fastnotify_listen('secret', 'secret crew')");
my $after = subscribe($alice, 'secret feed', 'secret');
send_each($admin, 'secret', 'confidential');
$alice->wait_notifications(2);
fetch($alice, 'secret feed', (fetch($alice, 'secret feed', $after))[0]{id});
$alice->query('BEGIN');
my $held = hold_commit($node, notify('secret', 'confidential'));
send_each($admin, 'secret', 'confidential');

my %PUBLIC_COLUMNS = (
	listeners => [qw(datid datname pid usename usesysid)],
	channels => [qw(datid datname)],
	subscriptions => [qw(datid datname usename usesysid)],
	groups => [qw(datid datname usename usesysid)]);
my @VIEWS = sort keys %PUBLIC_COLUMNS;

# The lag grows, so it is only noted as present.
sub seen_by ($client, $view)
{
	my $row = view_row($client, $view);
	$row->{lag} = 'some' if $row->{lag};
	delete @$row{qw(courier_pid taken_lag ordered retry_delay max_attempts retain history_only)};
	return $row;
}

my %full = map { $_ => seen_by($admin, $_) } @VIEWS;
is_deeply([ grep { !defined } map { values %$_ } values %full ],
	[], 'a superuser sees every column');
unlike(join(' ', explain(\%full)), qr/confidential/, 'and no payload');

sub sees_all ($client, $who)
{
	is_deeply({ map { $_ => seen_by($client, $_) } @VIEWS }, \%full, "$who sees all");
	return;
}

sub sees_no_details ($client, $who)
{
	for my $view (@VIEWS)
	{
		my %hidden = map { $_ => undef } keys %{ $full{$view} };
		my %public = $full{$view}->%{ @{ $PUBLIC_COLUMNS{$view} } };
		is_deeply(seen_by($client, $view), { %hidden, %public }, "$who sees no details of $view");
	}
	return;
}

my %client =
  map { $_ => connect_to($node, user => $_) } qw(alice heir monitor stats stranger deputy);
sees_all($client{$_}, $_) for qw(alice heir monitor stats);
sees_no_details($client{$_}, $_) for qw(stranger deputy);

$client{deputy}->query('SET ROLE alice');
sees_all($client{deputy}, 'a member who has set the role');
$admin->query('SET ROLE stranger');
sees_no_details($admin, 'a superuser who has set a plain role');
$admin->query('RESET ROLE');

for my $role (qw(stranger monitor))
{
	is_deeply(
		[ view_rows($client{$role}, $_) ],
		[ view_rows($admin, $_) ],
		"$role sees the $_ view, which names no one") for qw(server latency);
	is($client{$role}->sqlstate('SELECT fastnotify_stats_reset()'), '42501', 'and may not reset');
}

release_commit($held);
$client{stranger}->query('LISTEN secret');
row_is(
	$client{stranger},
	'channels',
	'true',
	{
		channel => 'secret',
		listeners => 1,
		listener_pids => [ $client{stranger}->pid ],
		subscriptions => 0,
		worker_groups => 0
	},
	'a role that knows a channel sees only its own listeners there');
is(view_row($client{monitor}, 'channels')->{listeners}, 2, 'and a monitor sees both');

$admin->query('GRANT EXECUTE ON FUNCTION fastnotify_stats_reset TO monitor');
$client{monitor}->query('SELECT fastnotify_stats_reset()');
is(view_row($admin, 'server')->{sent}, 0, 'the reset can be granted');

done_testing();
