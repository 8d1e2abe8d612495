# A durable subscription gets all or nothing of what one transaction sends on a channel.

use v5.36;
use Test::More;

use Fastnotify::Faults;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main');
my ($sender, $other, $late) = map { connect_to($node) } 1 .. 3;

# With an uncommitted subscription on it, a channel's recipients are not cached.
subscribe_as(durable => $other, 'other', 'b');
$other->query("BEGIN; SELECT fastnotify_add_channel('other', 'a')");

arm($sender, pause => 'durable-looked-up')
  ->start("NOTIFY a, '1'; NOTIFY b, 'between'; NOTIFY a, '2'");
wait_paused($node, $sender);
$late->start("SELECT fastnotify_subscribe('late', '{a}', durable => true)");
wait_for_event(connect_to($node), $late, 'virtualxid');
resume($node, $sender)->finish_query;
$late->finish_query;
$other->query('COMMIT');

send_each($sender, 'a', 3);
is(take($late, 'late'), '3', 'one that is made while the sender looks up its channels');
is(take($other, 'other'), '1 between 2 3', 'one that was there before');

subtest 'many channels under prefixes' => sub {
	my %wanted = (
		short => [ "prefixes => '{p.}'", qr/^p\./ ],
		long => [ "prefixes => '{p.1, p.22}'", qr/^p\.(1|22)/ ],
		stem => [ "channels => '{p.1}'", qr/^p\.1$/ ],
		single => [ "channels => '{p.777, p.2200}'", qr/^p\.(777|2200)$/ ]);
	$other->query("SELECT fastnotify_subscribe('$_', $wanted{$_}[0], durable => true)")
	  for sort keys %wanted;
	my @channels = (map({ "p.$_" } reverse 0 .. 3000), 'p.', 'p', 'q.1');
	my $list = join ',', @channels;
	$sender->query("SELECT count(pg_notify(c, c)) FROM unnest('{$list}'::text[]) c");
	is_deeply(
		[ split "\n", $other->query("SELECT payload FROM fastnotify_take('$_', 5000)") ],
		[
			do
			{
				my $pattern = $wanted{$_}[1];
				grep { /$pattern/ } @channels;
			}
		],
		"each reaches just its subscriptions: $_") for sort keys %wanted;

	my $count = sub {
		$sender->query('SELECT pg_stat_force_next_flush()');
		return $sender->query("SELECT idx_scan FROM pg_stat_all_tables"
			  . " WHERE relname = 'fastnotify_durable_channels'");
	};
	my $before = $count->();
	$sender->query("SELECT count(pg_notify('p.x' || n, '')) FROM generate_series(1, 3000) n");
	cmp_ok($count->() - $before, '<', 100, 'and few are looked up in the table');
};

done_testing();
