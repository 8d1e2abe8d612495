# The columns of the views of channels, subscriptions and worker groups.

use v5.36;
use Test::More;
use Fastnotify::Backlog qw(reconfigure);
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Views;

my $node = new_node('main', conf => holding_conf() . 'fastnotify.queue_memory = 1MB');
my $admin = connect_to($node);
my $sender = connect_to($node);

my %OWNER;
@OWNER{qw(datid datname usesysid usename)} = split /\|/,
  $admin->query(
	'SELECT datid, datname, usesysid, usename FROM pg_stat_activity WHERE pid = pg_backend_pid()');
my %NO_BACKLOG = (pending => 0, pending_bytes => 0, lag => undef, blocked_by => undef);

sub pids (@clients)
{
	return [ sort { $a <=> $b } map { $_->pid } @clients ];
}

sub channel_is ($channel, $name, %expected)
{
	return row_is($admin, 'channels', "channel = '$channel' AND datname = 'postgres'", \%expected,
		$name);
}

subtest 'a channel' => sub {
	my @listeners = (listener_on($node, 'news'), connect_to($node));
	$listeners[1]->query('LISTEN news');
	channel_is(
		'news', 'with two listeners', %OWNER{qw(datid datname)},
		is_prefix => 0,
		listeners => 2,
		listener_pids => pids(@listeners),
		last_send => undef,
		map { $_ => 0 } qw(subscriptions worker_groups sent sent_bytes));

	my $before = now_on($admin);
	send_range($sender, 'news', 1, 3);
	$sender->query("NOTIFY news, 'core'; NOTIFY other");
	$sender->query('BEGIN;' . notify('news') . '; ROLLBACK');
	channel_is('news', 'counts committed sends of any kind', sent => 4, sent_bytes => 3 * 5 + 8);
	cmp_ok(view_row($admin, 'channels')->{last_send}, 'gt', $before,
		'and has the time of the last');

	$_->query('UNLISTEN *') for @listeners;
	is(scalar view_rows($admin, 'channels'), 0, 'goes with its last listener');
};

subtest 'a prefix' => sub {
	my $listener = listener_on($node, 'user.1');
	$listener->query("SELECT fastnotify_listen_prefix('user.')");
	send_each($sender, $_, 'x') for qw(user.1 user.2 other);
	channel_is('user.', 'counts what matches', is_prefix => 1, sent => 2, sent_bytes => 14);
	channel_is('user.1', 'beside the channel', is_prefix => 0, sent => 1);
	$listener->query('UNLISTEN *');
};

subtest 'a channel with each kind of listener' => sub {
	my @workers = map { connect_to($node) } 1 .. 2;
	$_->query("SELECT fastnotify_listen('mix', 'one'), fastnotify_listen('mix', 'two')")
	  for @workers;
	$workers[0]->query("SELECT fastnotify_listen('mix')");
	subscribe($admin, 'mixed', 'mix');
	channel_is(
		'mix', 'has each connection once',
		listeners => 2,
		listener_pids => pids(@workers),
		subscriptions => 1,
		worker_groups => 2);

	$_->query('UNLISTEN *') for @workers;
	channel_is('mix', 'a subscription keeps it', listeners => 0, listener_pids => []);
	reconfigure($node, 'subscription_idle_timeout', '1s');
	ok(wait_for_query($admin, 'SELECT count(*) FROM pg_stat_fastnotify_channels', 0),
		'until that expires');
	reconfigure($node, 'subscription_idle_timeout', '1h');
};

subtest 'another database, with another encoding' => sub {
	$admin->query("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
	my @listeners = (listener_on($node, 'same'), connect_to($node, database => 'latin'));
	$listeners[1]->query("LISTEN same; LISTEN \"caf\xe9\"");
	is(
		$admin->query('SELECT datname, channel FROM pg_stat_fastnotify_channels ORDER BY 1, 2'),
		"latin|caf\\xe9\nlatin|same\npostgres|same",
		'has rows of its own, with bytes escaped that are not text here');
	$_->query('UNLISTEN *') for @listeners;
};

subtest 'a subscription' => sub {
	my $is = sub ($name, %expected) { row_is($admin, 'subscriptions', 'true', \%expected, $name) };
	$sender->query('BEGIN');
	my $after = subscribe($sender, 'feed', qw(b a b));
	is(scalar view_rows($admin, 'subscriptions'), 0, 'is not shown before its commit');
	$sender->query('COMMIT');
	$is->(
		'new', %OWNER, %NO_BACKLOG,
		name => 'feed',
		channels => [qw(a b)],
		delivered => 0,
		last_delivery => undef);

	send_each($sender, 'a', qw(x yy zzz));
	my $before = now_on($admin);
	my @rows = fetch($admin, 'feed', $after);
	$is->('fetching delivers nothing', pending => 3, pending_bytes => 9, delivered => 0);
	cmp_ok(view_row($admin, 'subscriptions')->{last_used}, 'gt', $before, 'but is a use');

	$before = now_on($admin);
	fetch($admin, 'feed', $rows[1]{id});
	$is->('acknowledging does', pending => 1, pending_bytes => 4, delivered => 2);
	cmp_ok(view_row($admin, 'subscriptions')->{last_delivery}, 'gt', $before, 'at that time');

	fetch($admin, 'feed', $rows[2]{id});
	my $held = hold_commit($node, notify('b'));
	$is->('behind a commit in doubt', %NO_BACKLOG, blocked_by => $held->pid);
	release_commit($held);
	$admin->query("SELECT fastnotify_unsubscribe('feed')");
	is(scalar view_rows($admin, 'subscriptions'), 0, 'dropped');
};

subtest 'the lag of a subscription that is partway through a file' => sub {
	my $after = subscribe($admin, 'slow', 'a');
	send_each($sender, 'a', ('x' x 5000) x 60);
	cmp_ok(view_row($admin, 'server')->{disk_bytes}, '>', 0, 'the backlog is on disk');
	my @rows = fetch($admin, 'slow', $after);
	fetch($admin, 'slow', $rows[9]{id});
	is($admin->query(<<~"SQL"), 't', 'is the age of the first that is not acknowledged');
		SELECT lag BETWEEN statement_timestamp() - '$rows[10]{time}'
		               AND clock_timestamp() - '$rows[10]{time}'
		FROM pg_stat_fastnotify_subscriptions
		SQL
};

subtest 'a worker group' => sub {
	my $is = sub ($name, %expected) { row_is($admin, 'groups', 'true', \%expected, $name) };
	my @workers = map { connect_to($node) } 1 .. 3;
	$_->query("SELECT fastnotify_listen('jobs', 'crew')") for reverse @workers;
	$is->(
		'new', %OWNER, %NO_BACKLOG,
		worker_group => 'crew',
		channel => 'jobs',
		member_pids => pids(@workers),
		idle_members => 3,
		delivered => 0,
		last_delivery => undef);

	$_->query('BEGIN') for @workers;
	send_each($sender, 'jobs', 1, 2);
	$is->('all busy', idle_members => 0, pending => 2, pending_bytes => 10);
	cmp_ok(view_row($admin, 'groups')->{lag}, '>', 0, 'has a lag');

	my $before = now_on($admin);
	$workers[0]->query('COMMIT');
	$is->('one comes back', %NO_BACKLOG, idle_members => 1, delivered => 2);
	cmp_ok(view_row($admin, 'groups')->{last_delivery}, 'gt', $before, 'at that time');

	my $held = hold_commit($node, notify('jobs'));
	$is->('behind a commit in doubt', blocked_by => $held->pid);
	release_commit($held);
	$_->query('UNLISTEN *; COMMIT') for @workers;
	is(scalar view_rows($admin, 'groups'), 0, 'goes with its last member');
};

subtest 'many channels' => sub {
	my $listener = connect_to($node);
	$listener->query("SELECT count(fastnotify_listen('c' || n)) FROM generate_series(1, 100000) n");
	is(
		$admin->query(
			"SELECT count(*), sum(listeners) FROM pg_stat_fastnotify_channels WHERE channel ^@ 'c'"
		),
		'100000|100000',
		'each has its row');
};

done_testing();
