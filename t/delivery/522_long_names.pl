# Channels and prefixes of up to 255 bytes, none of which is taken for its first 63.
# long

use v5.36;

use Encode qw(encode);
use List::Util qw(any);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Couriers;
use Fastnotify::Install;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node('main', conf => holding_conf());
my $admin = connect_to($node);
my $USAGE = 'SELECT registry_bytes FROM pg_stat_fastnotify';

# Each of these starts with the short one, and the last two differ in their last byte only.
my $SHORT = 'n' x 63;
my ($LONG, $LONGEST, $TWIN) = ("${SHORT}x", 'n' x 254 . 'a', 'n' x 254 . 'b');
my @NAMES = ($SHORT, $LONG, $LONGEST, $TWIN);

sub send_on (@channels)
{
	return $admin->query(join ';', map { notify($_) } @channels);
}

sub channels_of (@notifications)
{
	return [ map { $_->{channel} } @notifications ];
}

sub taken ($client, $name)
{
	return [ split /\n/, $client->query("SELECT channel FROM fastnotify_take('$name')") ];
}

sub call ($function, $name) { return "SELECT fastnotify_$function('$name');"; }

subtest 'listens, groups and their views' => sub {
	my %listeners = map { $_ => listener_on($node, $_) } @NAMES;
	my %members = map { $_ => connect_to($node) } @NAMES;
	$members{$_}->query("SELECT fastnotify_listen('$_', 'team')") for @NAMES;
	wait_lent($admin, $_) for values %listeners;

	my $carried = by_courier($admin);
	send_on(@NAMES, @NAMES);
	for my $name (@NAMES)
	{
		for my $client ($listeners{$name}, $members{$name})
		{
			is_deeply(channels_of($client->wait_notifications, $client->drain),
				[$name], length($name) . ' bytes arrive once and whole');
			is($client->query('SELECT fastnotify_listening_channels()'), $name, 'and are listed');
		}
	}
	cmp_ok(by_courier($admin), '>', $carried + 1, 'couriers carry long names');
	is_deeply(
		[ sort split /\n/, $admin->query("SELECT channel FROM pg_stat_fastnotify_$_") ],
		[ sort @NAMES ],
		"the view of $_") for qw(channels groups);

	$members{$TWIN}->query('BEGIN');
	send_on($TWIN);
	for my $client (values %listeners, values %members)
	{
		$client->disconnect;
		wait_for_exit($client);
	}
	like(slurp_file($node->logfile), qr/worker group "team" on channel "$TWIN"/, 'the log');

	for my $name ($LONGEST, $SHORT, $LONG)
	{
		send_on($name);
		is($admin->query('SELECT last_unheard_channel FROM pg_stat_fastnotify'),
			$name, 'the last unheard channel');
	}
};

subtest 'plain SQL keeps the limit of core' => sub {
	my ($plain, $native) = (connect_to($node), listener_on($node, $LONG));
	is($plain->run("LISTEN $LONG")->{notices}[0]{sqlstate}, '42622', 'LISTEN truncates');
	is($plain->query('SELECT pg_listening_channels()'), $SHORT, 'to 63 bytes');
	is($native->query('SELECT pg_listening_channels()'), '', 'a long listen is not among those');
	$native->query("UNLISTEN $LONG");

	for my $setting (qw(off on))
	{
		$admin->query("SET fastnotify.accelerate = $setting");
		is(
			$admin->error("SELECT pg_notify('$LONG', '')")->{message},
			'channel name too long',
			"pg_notify() refuses, accelerate = $setting");
		is($admin->run("NOTIFY $LONG, 'cut'")->{notices}[0]{sqlstate}, '42622', 'NOTIFY truncates');
		$admin->query(notify($LONG, 'whole'));
		is(texts($plain->wait_notifications, $plain->drain), "$SHORT:cut",
			'LISTEN hears only that');
		is(texts($native->drain), "$LONG:whole", 'and the long listen only its own');
	}
	is($admin->sqlstate("SET fastnotify.group_channels = '$LONG'"),
		'22023', 'a name that no LISTEN can have is refused in fastnotify.group_channels');
	$_->query('UNLISTEN *') for $plain, $native;
};

subtest 'all 256 prefixes of a channel' => sub {
	my $listener = listener_on($node, $LONGEST);
	$listener->query(
		"SELECT fastnotify_listen_prefix(left('$LONGEST', n)) FROM generate_series(0, 255) n");
	$admin->query(<<~"SQL");
		BEGIN;
		SELECT fastnotify_grant('notify', left('$LONGEST', n), '-', true) FROM generate_series(0, 255) n;
		SELECT fastnotify_protect('$LONGEST');
		SQL
	is($admin->query("SELECT fastnotify_has_privilege('pg_monitor', '$LONGEST', 'listen')"),
		'f', 'can have rules');
	$admin->query('ROLLBACK');
	send_on($LONGEST, $TWIN);
	is_deeply(channels_of($listener->drain), [ $LONGEST, $TWIN ], 'and listens, which hear once');
	$listener->query('UNLISTEN *');
};

subtest 'random listens and unlistens agree with a model' => sub {
	srand 26;
	my $empty = $admin->query($USAGE);
	my $listener = connect_to($node);
	my @names = map { ('n' x $_, 'n' x ($_ - 1) . 'x') } 62 .. 65, 127 .. 129, 191 .. 193, 254, 255;
	my (%listens, @wrong);
	my $covers = sub ($channel) {
		return $listens{"listen $channel"}
		  || any { $listens{"listen_prefix $_"} && index($channel, $_) == 0 } @names;
	};

	for my $round (1 .. 150)
	{
		# What is sent before the changes is still owed, if the listens cover it without a break.
		my @before = grep { $covers->($_) } @names;
		$listener->query('BEGIN');
		send_on(@names);
		for (0 .. rand 6)
		{
			my @held = sort keys %listens;
			my $ends = rand(8) < @held;
			my $listen =
				$ends
			  ? $held[ rand @held ]
			  : (qw(listen listen_prefix))[ rand 2 ] . " $names[rand @names]";
			my $sql = call(split ' ', $ends ? "un$listen" : $listen);
			if (rand() < 0.2) { $sql = "SAVEPOINT s; $sql ROLLBACK TO s"; }
			elsif ($ends) { delete $listens{$listen}; }
			else { $listens{$listen} = 1; }
			$listener->query($sql);
		}
		$listener->query('COMMIT');
		send_on(@names);
		my @expected = grep { $covers->($_) } @before, @names;
		push @wrong, $round if "@{ channels_of($listener->drain) }" ne "@expected";
	}
	is("@wrong", '', 'in every round');
	$listener->query('UNLISTEN *');
	is($admin->query($USAGE), $empty, 'and all memory is given back');
};

for my $durable (qw(false true))
{
	subtest "subscriptions, durable => $durable" => sub {
		$admin->query(<<~"SQL");
			SELECT fastnotify_subscribe('named', '{$LONG,$TWIN}', durable => $durable);
			SELECT fastnotify_subscribe('short', '{$SHORT}', durable => $durable);
			SELECT fastnotify_subscribe('under', prefixes => ARRAY[repeat('n', 200)], durable => $durable);
			SELECT fastnotify_add_channel('named', '$LONGEST'), fastnotify_remove_channel('named', '$TWIN')
			SQL

		# A sender of many channels rules most of them out by a filter.
		$admin->query("SELECT fastnotify_notify('other' || n) FROM generate_series(1, 500) n");
		send_on(@NAMES);
		is(view_of($admin, 'named', 'channels'), "{$LONGEST,$LONG}", 'the view');
		my @clients = ($admin);
		if ($durable eq 'true')
		{
			my $file = temporary_directory() . '/dump';
			must('pg_dump', '-d', $node->connstr('postgres'), '-f', $file);
			$admin->query('CREATE DATABASE restored');
			must(qw(psql -Xq -v ON_ERROR_STOP=1 -d), $node->connstr('restored'), '-f', $file);
			push @clients, connect_to($node, database => 'restored');
		}
		for my $client (@clients)
		{
			$client->query(notify($LONG));
			is_deeply(
				[ map { taken($client, $_) } qw(named short under) ],
				[ [ $LONG, $LONGEST, $LONG ], [$SHORT], [ $LONGEST, $TWIN ] ],
				'each has its own, in ' . $client->query('SELECT current_database()'));
			$client->query(call(unsubscribe => $_)) for qw(named short under);
		}
	};
}

subtest 'ordered channels' => sub {
	$admin->query(<<~'SQL');
		SELECT fastnotify_subscribe('ordered', prefixes => '{n}', durable => true);
		SELECT fastnotify_configure('ordered', ordered => true)
		SQL
	send_on($_) for $LONGEST, $LONGEST, $TWIN;
	$admin->query(
		"SELECT fastnotify_retry('ordered', id, delay => '1h') FROM fastnotify_take('ordered', 1)");
	is_deeply(taken($admin, 'ordered'), [$TWIN], 'a failure holds up only its own channel');
	is($admin->query("SELECT channel FROM fastnotify_failed('ordered')"), $LONGEST, 'and names it');
	$admin->query(call(unsubscribe => 'ordered'));
};

subtest 'rules' => sub {
	my $prefix = 'p' x 130;
	$admin->query(<<~"SQL");
		CREATE ROLE plain LOGIN; GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix TO plain;
		SELECT fastnotify_protect('$SHORT'), fastnotify_protect('$LONGEST'), fastnotify_protect('$prefix', true)
		SQL
	my $plain = connect_to($node, user => 'plain');
	my @open = ($LONG, $TWIN, 'p' x 129);
	my @closed = ($SHORT, $LONGEST, $prefix, 'p' x 255);

	# The second time, the sender has built a filter of what it may not use.
	for my $function (qw(listen notify notify))
	{
		is_deeply(
			[ map { $plain->sqlstate(call($function => $_)) } @open, @closed ],
			[ ('00000') x @open, ('42501') x @closed ],
			"each covers only its own: $function");
		$plain->query("SELECT fastnotify_notify('other' || n) FROM generate_series(1, 5000) n");
	}
	$plain->query('UNLISTEN *;' . call(listen_prefix => ''));
	$plain->drain;
	send_on(@open, @closed);
	is_deeply(channels_of($plain->drain), \@open, 'a prefix leaves the protected ones out');
	$plain->query('UNLISTEN *');
	$admin->query(<<~"SQL");
		SELECT fastnotify_unprotect('$SHORT'), fastnotify_unprotect('$LONGEST'), fastnotify_unprotect('$prefix', true)
		SQL
};

subtest 'a new listen waits for a sender on its channel only' => sub {
	my $listener = connect_to($node);
	$listener->query("SET lock_timeout = '20ms'");

	# The names of the second sender do not fit into its announcement.
	for my $others (0, 50)
	{
		my $sender = hold_commit($node,
			notify($LONGEST)
			  . "; SELECT fastnotify_notify(rpad('$SHORT' || n, 255, '.')) FROM generate_series(1, $others) n"
		);
		for my $case (
			[ listen => $LONGEST, '55P03' ],
			[ listen_prefix => 'n' x 254, '55P03' ],
			[ listen => $SHORT, '00000' ],
			[ listen => $TWIN, '00000' ],
			[ listen_prefix => $TWIN, '00000' ])
		{
			my ($function, $name, $expected) = @$case;
			is($listener->sqlstate(call($function => $name)),
				$expected, "$function of " . length($name) . " bytes, beside $others others");
		}
		$listener->query('UNLISTEN *');
		release_commit($sender);
	}
};

subtest 'watches' => sub {
	my $observer = observer_of($node);
	my @tenants = map { 'n' x 252 . $_ } qw(a b);
	my $hears = sub (@statements) { return brief(events_of($observer, $admin, @statements)); };
	$hears->(
		'CREATE TABLE w (id int PRIMARY KEY, tenant text)',
		"SELECT fastnotify_watch('w', 't.{tenant}')");
	is(
		$hears->("INSERT INTO w VALUES (1, '$tenants[0]'), (2, '$tenants[1]')"),
		"t.$tenants[0] INSERT id=1; t.$tenants[1] INSERT id=2",
		'send on long names');
	$hears->("SELECT fastnotify_unwatch('w')", 'DELETE FROM w');
	is(
		$hears->("SELECT fastnotify_watch('w', 't.{tenant}')"),
		join('; ', map { "t.$_ TRUNCATE reload" } @tenants),
		'and remember them through a pause');
	$observer->query('UNLISTEN *');
};

subtest 'an encoding that makes a name longer' => sub {
	$admin->query("CREATE DATABASE latin TEMPLATE template0 LOCALE 'C' ENCODING 'LATIN1'");
	my $client =
	  connect_to($node, database => 'latin', parameters => { client_encoding => 'UTF8' });
	my $name = encode('UTF-8', "\x{e9}" x 255);
	$client->query('CREATE EXTENSION fastnotify;' . call(listen => $name));
	$client->query(notify($name));
	is_deeply(channels_of($client->drain), [$name], 'the client gets its 510 bytes');
};

subtest 'a restore that makes names too long' => sub {
	my ($open, $closed) = map { encode('UTF-8', "\x{e9}" x 200 . $_) } qw(a b);
	my @in_utf8 = (parameters => { client_encoding => 'UTF8' });
	my $latin = connect_to($node, database => 'latin', @in_utf8);
	$latin->query(<<~"SQL");
		SELECT fastnotify_subscribe('named', '{$open,$closed}', durable => true);
		SELECT fastnotify_subscribe('failing', '{$open,$closed}', durable => true);
		SELECT fastnotify_configure('failing', ordered => true);
		CREATE ROLE reader LOGIN;
		GRANT EXECUTE ON FUNCTION fastnotify_listen_prefix, fastnotify_subscribe_durable TO reader;
		SET ROLE reader; SELECT fastnotify_subscribe('all', prefixes => '{""}', durable => true); RESET ROLE
		SQL
	$latin->query(notify($_)) for $open, $open, $closed;
	$latin->query(
		"SELECT fastnotify_retry('failing', id, delay => '1h') FROM fastnotify_take('failing', 1)");
	$latin->query(call(protect => $_)) for $closed, 'another';

	# Each of these encodings needs two bytes or more for an accented letter.
	my $file = temporary_directory() . '/dump';
	for my $encoding (qw(utf8 euc_jp))
	{
		must('pg_dump', '-d', $node->connstr('latin'), '-E', 'UTF8', '-f', $file);
		$admin->query(
			"CREATE DATABASE in_$encoding TEMPLATE template0 LOCALE 'C' ENCODING $encoding");
		must(qw(psql -Xq -v ON_ERROR_STOP=1 -d), $node->connstr("in_$encoding"), '-f', $file);
		my $copy = connect_to($node, database => "in_$encoding", @in_utf8);
		is_deeply(
			taken($copy, 'named'),
			[ $open, $open, $closed ],
			"$encoding: rows keep their names");
		is_deeply(taken($copy, 'failing'), [$closed], 'a failure holds up its own channel only');
		is($copy->sqlstate(notify($open)), '22023', 'a sender is refused');

		my $reader = connect_to($node, database => "in_$encoding", user => 'reader', @in_utf8);
		is($reader->sqlstate(call(listen => 'other')), '00000', 'a rule closes no other channel');
		is($reader->sqlstate(call(take => 'all')), 'FN001', 'but still keeps its own rows back');
		$copy->query(call(unprotect => $closed));
		is($copy->query("SELECT count(*) FROM fastnotify_privileges WHERE channel <> 'another'"),
			0, 'and can be removed');

		$copy->query(call(unsubscribe => $_)) for qw(named failing all);
		is($copy->query('SELECT count(*) FROM fastnotify_data.fastnotify_durable_channels'),
			0, 'the channels go with their subscriptions');

		# In the next copy, the rule that is too long is the only one.
		$latin->query(call(unprotect => 'another'));
	}
};

subtest 'the limits' => sub {
	my $error = $admin->error(notify('n' x 256));
	is(
		"$error->{sqlstate} $error->{detail}",
		'22023 It has 256 bytes, and the limit is 255.',
		'of a name');

	my $client = connect_to($node);
	my $empty = $admin->query($USAGE);
	my $listen =
	  "SELECT count(fastnotify_listen(lpad(n::text, 255))) FROM generate_series(%d, %d) n";

	# All these names would not fit unless the space of the earlier ones was given back.
	for my $first (map { $_ * 1_000_000 } 1 .. 4)
	{
		$client->query(sprintf $listen, $first, $first + 136_000 - 1);
		is($admin->query($USAGE) - $empty, 136_000 * 368, 'a role can have 136,000, at 368 bytes');
		is($client->sqlstate(sprintf $listen, -1000, -1), '54000', 'and not 137,000');
		$client->query('UNLISTEN *');
	}
	is($admin->query($USAGE), $empty, 'all memory is given back');
};

done_testing();
