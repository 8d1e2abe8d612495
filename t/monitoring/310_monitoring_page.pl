# Each query in docs/operations.md finds its culprit, and the reference has each column.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Fastnotify::Manual;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

my $node = new_node();
my $admin = connect_to($node);
$admin->query('CREATE ROLE operator LOGIN IN ROLE pg_monitor');

my ($healthy, $stuck) = map { listener_on($node, $_) } qw(fine stuck);
my $hoarder = listener_on($node, 1 .. 5);
my ($worker) = workers_on($node, 'jobs', 1);
my $plain = connect_to($node);
$plain->query('LISTEN plain');
$_->query('BEGIN') for $stuck, $worker, $plain;
subscribe($admin, $_, $_) for qw(current late);

send_each($admin, $_, 'x') for qw(fine stuck stuck jobs late nobody);
send_each($admin, 'late', 'x' x 1000);
$admin->query('SET fastnotify.accelerate = off; NOTIFY plain');
$healthy->wait_notifications(1);
wait_for_idle($admin, $healthy);
wait_for_query($admin, 'SELECT count(courier_pid) > 0 FROM pg_stat_fastnotify_listeners');

my ($stuck_pid, $worker_pid, $plain_pid, $hoarder_pid) = map { $_->pid } $stuck, $worker, $plain,
  $hoarder;
my $bound =
  $admin->query('SELECT upper_bound FROM pg_stat_fastnotify_latency WHERE deliveries > 0');

# The start of a heading, and what its query gives.
my @expected = (
	[ 'Operations' => qr/\A$stuck_pid\|in a transaction\|\|2\|.*\|BEGIN\z/ ],
	[
		'The queue is filling' =>
		  qr/\Asubscription\|late\|.*\nlistener\|$stuck_pid\|.*\ngroup\|crew\|.*\z/
	],
	[ 'The queue of core' => qr/\A$plain_pid\|.*\z/ ],
	[ 'A subscription is behind' => qr/\Alate\|\w+\|2\|.*\ncurrent\|/ ],
	[ 'Jobs wait' => qr/\Acrew\|1\|.*\|$worker_pid\|in a transaction\z/ ],
	[ 'Listening fails' => qr/\A\w+\|$hoarder_pid\|5\n/ ],
	[ 'It is no faster' => qr/\Apostgres\|0\|1\|0\|.*\z/ ],
	[ 'A channel with many' => qr/\A5\|[1-5]\z/ ],
	[ 'Notifications are sent' => qr/\A1\|postgres\|nobody\z/ ],
	[ 'Delivery is slow' => qr/\A\Q$bound\E\z/ ]);

my $operator = connect_to($node, user => 'operator');
my @blocks = grep { $_->{heading} !~ /staging/ } sql_blocks('operations.md');
is(scalar @blocks, scalar @expected, 'each query has a case');
for my $block (@blocks)
{
	my ($case) = grep { index($block->{heading}, $_->[0]) == 0 } @expected;
	like($operator->query($block->{sql}), $case->[1], $block->{heading});
}

my %in_a_table =
  map { $_ => 1 } map { /`(\w+)`/g } slurp_file('docs/reference.md') =~ /^\|(.*?)\|/mg;
my @columns = split /\n/,
  $admin->query(
	"SELECT DISTINCT column_name FROM information_schema.columns WHERE table_name ~ '^pg_stat_fastnotify'"
  );
cmp_ok(scalar @columns, '>', 40, 'the views have columns');
is_deeply([ grep { !$in_a_table{$_} } @columns ], [], 'and the reference explains each');

my %in_the_page = map { $_ => 1 } slurp_file('docs/reference.md') =~ /`(Fastnotify\w+)`/g;
my %in_the_source =
  map { $_ => 1 } map { slurp_file($_) =~ /"(Fastnotify\w+)"/g } glob 'src/*.c src/*/*.c';
is_deeply(\%in_the_page, \%in_the_source, 'the reference has each wait event');

done_testing();
