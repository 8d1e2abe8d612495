package Fastnotify::Released;

# An application for each release, and what must hold for it in every later version.

use v5.36;

use Cwd qw(getcwd);
use Exporter qw(import);
use Test::More;

use Fastnotify::Manual;
use Fastnotify::Test;

our @EXPORT = qw(create_old_applications old_applications_work old_manual_holds);

# A call of each function of 1.0 that applications use, and what it returns.
my @CALLS = (
	[ subscribe => "fastnotify_subscribe('s', '{a}') IS NOT NULL", 't' ],
	[ listen => "fastnotify_listen('a')", '' ],
	[ listen_prefix => "fastnotify_listen_prefix('p')", '' ],
	[ listening_channels => 'fastnotify_listening_channels()', 'a' ],
	[ notify => "fastnotify_notify('a', 'x', deduplicate => false)", '' ],
	[ wait => "fastnotify_wait('s', current_setting('app.after'), '1min')", 't' ],
	[
		fetch => "(fastnotify_fetch('s', current_setting('app.after'), max_count => 1)).payload",
		'x'
	],
	[ unsubscribe => "fastnotify_unsubscribe('s')", 't' ],
	[ unlisten_prefix => "fastnotify_unlisten_prefix('p')", '' ],
	[ unlisten => "fastnotify_unlisten('a')", '' ],
	[ unlisten_all => 'fastnotify_unlisten_all()', '' ],
	[ stats_reset => 'fastnotify_stats_reset()', '' ]);

# Each view of 1.0, and the function behind it.
my %FUNCTION_OF = (
	pg_stat_fastnotify => 'fastnotify_stat_server',
	map { ("pg_stat_fastnotify_$_" => "fastnotify_stat_$_") }
	  qw(listeners channels subscriptions groups latency standby));

# Makes the database "shop".  There, a view of the application's depends on each function and view
# of the extension.  The role "app" may use all of them, "deputy" by the grant of "app", and "guest"
# none.
sub _create_shop ($node)
{
	my $admin = connect_to($node);
	$admin->query('CREATE ROLE app LOGIN; CREATE ROLE deputy LOGIN; CREATE ROLE guest LOGIN');
	$admin->query('CREATE DATABASE shop');
	$admin = connect_to($node, database => 'shop');
	$admin->query(<<~'SQL');
		CREATE SCHEMA "Events";
		GRANT USAGE ON SCHEMA "Events" TO PUBLIC;
		CREATE EXTENSION fastnotify SCHEMA "Events";
		SET search_path = public, "Events";

		REVOKE ALL ON ALL FUNCTIONS IN SCHEMA "Events" FROM PUBLIC;
		REVOKE ALL ON ALL TABLES IN SCHEMA "Events" FROM PUBLIC;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA "Events" TO app WITH GRANT OPTION;
		GRANT SELECT ON ALL TABLES IN SCHEMA "Events" TO app, deputy;
		SET ROLE app;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA "Events" TO deputy;
		RESET ROLE;

		CREATE TABLE orders (id integer);
		CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
		    PERFORM "Events".fastnotify_notify('orders', 'native'), pg_notify('orders', 'plain');
		    RETURN NULL;
		END $$;
		CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
		CREATE FUNCTION resume(name text) RETURNS text
		RETURN fastnotify_subscribe(name, '{a}', resume => true);
		SQL
	$admin->query("CREATE VIEW call_$_->[0] AS SELECT ($_->[1])::text AS result") for @CALLS;
	while (my ($view, $function) = each %FUNCTION_OF)
	{
		$admin->query("CREATE VIEW over_$view AS SELECT * FROM $view");
		$admin->query("CREATE VIEW over_$function AS SELECT * FROM $function()");
	}
	$admin->query('GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC');
	return;
}

sub _connect ($node, @options)
{
	my $client = connect_to($node, database => 'shop', @options);
	$client->query(q{SET search_path = public, "Events"; SET app.after = ''});
	return $client;
}

sub _calls_work ($client, $way, $sql_of)
{
	my @results;
	for my $call (@CALLS)
	{
		push @results, $client->query($sql_of->($call)) =~ s/^true$/t/r;
		$client->query("SELECT set_config('app.after', resume('s'), false)")
		  if $call->[0] eq 'subscribe';
	}
	is_deeply(\@results, [ map { $_->[2] } @CALLS ], "each function works, $way");
	is(texts($client->drain), 'a:x', 'and the listen has heard');
	return;
}

sub _shop_works ($node)
{
	my ($app, $deputy, $guest) = map { _connect($node, user => $_) } qw(app deputy guest);
	my $direct = sub ($call) { "SELECT $call->[1]" };
	my $stored = sub ($call) { "TABLE call_$call->[0]" };

	_calls_work($app, 'called directly', $direct);
	_calls_work($app, 'through a stored view', $stored);
	_calls_work($deputy, 'by a grant that was passed on', $direct);

	my @reads = map { ("TABLE $_", "SELECT * FROM $FUNCTION_OF{$_}()") } sort keys %FUNCTION_OF;
	is_deeply(
		[
			grep { $guest->sqlstate($_) ne '42501' } @reads,
			map { ($direct->($_), $stored->($_)) } @CALLS
		],
		[],
		'what was revoked is refused');

	$app->query("SELECT fastnotify_listen('orders'), fastnotify_listen('orders', 'crew')");
	$app->query("SELECT fastnotify_subscribe('feed', '{orders}'), fastnotify_stats_reset()");
	$guest->query('LISTEN orders');
	$deputy->query('INSERT INTO orders VALUES (1)');
	is(
		join(' ', sort split ' ', texts($guest->wait_notifications(2), $guest->drain)),
		'orders:native orders:plain',
		'the trigger reaches LISTEN');
	is(scalar(() = ($app->wait_notifications(4), $app->drain)), 4, 'and a listen and a group');

	# The first and the last columns of 1.0 show whether the values are in their places.
	my %expected = (
		pg_stat_fastnotify => [ 'sent, queue_limit, stats_reset < now()', '2|8589934592|t' ],
		pg_stat_fastnotify_listeners =>
		  [ 'channels, last_delivery < now()', '2|t', 'pid = pg_backend_pid()' ],
		pg_stat_fastnotify_channels =>
		  [ 'datname, sent, last_send < now()', 'shop|2|t', "channel = 'orders'" ],
		pg_stat_fastnotify_subscriptions =>
		  [ 'name, pending, last_used < now()', 'feed|2|t', "name = 'feed'" ],
		pg_stat_fastnotify_groups =>
		  [ 'worker_group, delivered, last_delivery < now()', 'crew|2|t' ],
		pg_stat_fastnotify_latency => [ 'count(upper_bound), sum(deliveries) > 0', '31|t' ],
		pg_stat_fastnotify_standby => [ 'count(*)', '0' ]);
	for my $view (sort keys %expected)
	{
		my ($columns, $row, $condition) = (@{ $expected{$view} }, 'true');
		my @sources = ($view, "over_$view", "$FUNCTION_OF{$view}()", "over_$FUNCTION_OF{$view}");
		is_deeply(
			[ map { $app->query("SELECT $columns FROM $_ WHERE $condition") } @sources ],
			[ ($row) x @sources ],
			"$view, its function, and the views over both");
	}

	my $admin = _connect($node);
	$admin->query(
		'BEGIN; GRANT SELECT ON pg_stat_fastnotify_subscriptions TO guest; SET ROLE guest');
	is($admin->sqlstate('TABLE pg_stat_fastnotify_subscriptions'),
		'42501', 'a revoked function still closes its view');
	$admin->query('ROLLBACK');

	my @grants = map { "GRANT EXECUTE ON FUNCTION fastnotify_$_->[0] TO guest" } @CALLS;
	is($admin->sqlstate(join '; ', 'BEGIN', @grants, 'ROLLBACK'),
		'00000', 'a GRANT needs no arguments');

	$app->query("SELECT fastnotify_unsubscribe('feed')");
	$_->disconnect for $app, $deputy, $guest, $admin;
	wait_for_exit($_) for $app, $guest;
	return;
}

# Makes the database "depot", with what 1.1 can store: a rule, a watch, and a durable backlog of
# which a part is acknowledged.
sub _create_depot ($node)
{
	connect_to($node)->query('CREATE DATABASE depot');
	my $admin = connect_to($node, database => 'depot');
	$admin->query(<<~'SQL');
		CREATE EXTENSION fastnotify;
		GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable TO app;
		CREATE TABLE parcels (id integer PRIMARY KEY);
		GRANT INSERT ON parcels TO app;
		GRANT SELECT ON parcels TO guest;
		SELECT fastnotify_watch('parcels', 'parcels');
		SELECT fastnotify_protect('jobs'),
		       fastnotify_grant('listen', 'jobs', 'app'), fastnotify_grant('notify', 'jobs', 'app');
		SQL
	my $app = connect_to($node, database => 'depot', user => 'app');
	$app->query($_)
	  for "SELECT fastnotify_subscribe_durable('work', '{jobs}')",
	  (map { "NOTIFY jobs, '$_'" } qw(done first second)), "SELECT fastnotify_take('work', 1)";
	return;
}

sub _depot_works ($node)
{
	my ($app, $guest) = map { connect_to($node, database => 'depot', user => $_) } qw(app guest);
	is($guest->sqlstate($_), '42501', "the rule refuses $_") for 'LISTEN jobs', 'NOTIFY jobs';

	# What is taken is sent again, so that the next call finds the same backlog.
	is($app->query("SELECT payload FROM fastnotify_take('work')"),
		"first\nsecond", 'the durable backlog is whole');
	$app->query("NOTIFY jobs, '$_'") for qw(first second);

	state $id = 0;
	$_->query('LISTEN parcels') for $guest, $app;
	$app->query('INSERT INTO parcels VALUES (' . ++$id . ')');
	like(texts($guest->wait_notifications), qr/^parcels:.*"id": ?$id\b/, 'the watch announces');

	# Only the libraries from 1.2 on have this setting.
	is(texts($app->drain), '', 'but not to a role without SELECT')
	  if $app->sqlstate('SHOW fastnotify.heartbeat') eq '00000';
	$_->disconnect for $app, $guest;
	wait_for_exit($_) for $app, $guest;
	return;
}

my @APPLICATIONS = (
	{ since => '1.0', database => 'shop', create => \&_create_shop, works => \&_shop_works },
	{ since => '1.1', database => 'depot', create => \&_create_depot, works => \&_depot_works });

sub _applications_for ($release)
{
	return grep { $_->{since} le $release } @APPLICATIONS;
}

# Makes the applications that a release can run, and returns the names of their databases.
sub create_old_applications ($node, $release)
{
	$_->{create}->($node) for _applications_for($release);
	return map { $_->{database} } _applications_for($release);
}

sub old_applications_work ($node, $release)
{
	$_->{works}->($node) for _applications_for($release);
	return;
}

# Runs the SQL of a release's manual in the database "postgres".
sub old_manual_holds ($node, $sources)
{
	my ($admin, $here) = (connect_to($node), getcwd());
	chdir $sources or die "$sources: $!\n";
	examples_hold($node, $_) for qw(subscriptions.md worker-groups.md prefixes-and-payloads.md);
	is($admin->sqlstate($_->{sql}), '00000', $_->{heading})
	  for sql_blocks('monitoring.md'), grep { $_->{heading} =~ /views/ } sql_blocks('adopting.md');
	chdir $here or die "$here: $!\n";

	$admin->query('DROP OWNED BY gateway; DROP ROLE gateway; DROP ROLE IF EXISTS mailer');
	$admin->query("SELECT fastnotify_unsubscribe('archive')");
	return;
}

1;
