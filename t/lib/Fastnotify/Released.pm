package Fastnotify::Released;

# An application for each release, and what must hold for it in every later version.

use v5.36;

use Exporter qw(import);
use Test::More;

use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Watch;

our @EXPORT = qw(create_old_applications old_applications_work);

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

# Makes the database "depot", with all that 1.1 can store: rules, watches, durable backlog, and
# grants on the extension's own tables and functions.
sub _create_depot ($node)
{
	connect_to($node)->query('CREATE DATABASE depot');
	connect_to($node, database => 'depot')->query(<<~'SQL');
		CREATE EXTENSION fastnotify;
		REVOKE EXECUTE ON FUNCTION fastnotify_take, fastnotify_watch FROM PUBLIC;
		GRANT EXECUTE ON FUNCTION fastnotify_take, fastnotify_subscribe_durable,
		                          fastnotify_listen_prefix TO app;
		GRANT ALL ON ALL TABLES IN SCHEMA public TO deputy;
		GRANT SELECT (messages) ON fastnotify_durable_log_0 TO guest;

		CREATE TABLE bookmark (id text);
		CREATE TABLE parcels (id integer PRIMARY KEY);
		GRANT ALL ON bookmark TO app;
		GRANT INSERT ON parcels TO app;
		GRANT SELECT ON parcels TO guest;
		SELECT fastnotify_watch('parcels', 'parcels');

		SELECT fastnotify_protect('job.', prefix => true),
		       fastnotify_grant('listen', 'job.', 'app', prefix => true),
		       fastnotify_grant('notify', 'job.', 'app', prefix => true),
		       fastnotify_grant('notify', 'job.open', '-'),
		       fastnotify_grant('notify', 'site.', 'deputy', prefix => true),
		       fastnotify_grant('listen', 'site.', 'app', prefix => true),
		       fastnotify_grant('listen', 'site.north', '-');

		CREATE TABLE scans (site text, id integer, state text, secret text, PRIMARY KEY (site, id))
		    PARTITION BY LIST (site);
		CREATE TABLE scans_north PARTITION OF scans FOR VALUES IN ('north');
		CREATE TABLE scans_other PARTITION OF scans DEFAULT;
		ALTER TABLE scans OWNER TO deputy;
		ALTER TABLE scans_north OWNER TO deputy;
		ALTER TABLE scans_other OWNER TO deputy;
		GRANT ALL ON scans TO app;
		SELECT fastnotify_watch('scans', 'site.{site}', '{state}');
		SQL
	connect_to($node, database => 'depot', user => 'app')->query(<<~'SQL');
		SELECT fastnotify_subscribe('work', prefixes => '{job.}', durable => true);
		INSERT INTO bookmark SELECT fastnotify_subscribe('mirror', prefixes => '{site.}', durable => true);
		SQL
	_move_a_scan(_in_depot($node, 'app'));
	_leave_work($node)->query('ROLLBACK');
	return;
}

sub _in_depot ($node, $role) { return connect_to($node, database => 'depot', user => $role); }

my @SCAN_EVENTS = (
	'site.north INSERT id=1 site=north state=in',
	'site.north DELETE id=1 site=north',
	'site.south INSERT id=1 site=south state=out',
	'site.south DELETE id=1 site=south');

sub _move_a_scan ($app)
{
	$app->query($_)
	  for "INSERT INTO scans VALUES ('north', 1, 'in', 'hidden')",
	  "UPDATE scans SET site = 'south', state = 'out'", 'DELETE FROM scans';
	return;
}

# Leaves a backlog with a row in each state.  Returns the connection that holds the first.
sub _leave_work ($node)
{
	my ($holder, $app) = map { _in_depot($node, 'app') } 1, 2;
	$app->query(qq{NOTIFY "job.$_", '$_'}) for qw(held done failed);
	_in_depot($node, 'guest')->query(q{NOTIFY "job.open", 'fresh'});
	$holder->query('BEGIN; ' . take_sql('work', 1));
	take($app, 'work', 1);
	$app->query('BEGIN; ' . take_sql('work', 1) . '; ROLLBACK');
	return $holder;
}

sub _depot_privileges_hold ($node, $guest)
{
	is($guest->sqlstate($_), '42501', "a guest is refused $_")
	  for 'LISTEN "job.open"', 'NOTIFY "job.a"', 'LISTEN "site.south"', 'NOTIFY "site.north"',
	  "SELECT fastnotify_take('none')";
	my $watch = "SELECT fastnotify_watch('scans', 'site.{site}', '{state}')";
	my $deputy = _in_depot($node, 'deputy');
	is($deputy->sqlstate($watch), '42501', 'a revoked function stays closed');
	return unless _has_new_library($guest);

	my $schema = $guest->query(
		"SELECT relnamespace::regnamespace FROM pg_class WHERE relname = 'fastnotify_rule'");
	is($deputy->sqlstate("TRUNCATE $schema.fastnotify_rule"), '42501', 'no grant opens the rules');
	is($_->sqlstate("SELECT messages FROM $schema.fastnotify_durable_log_0"),
		'42501', 'nor the payloads')
	  for $deputy, $guest;
	return;
}

# Only the libraries from 1.2 on have this setting.
sub _has_new_library ($client) { return $client->sqlstate('SHOW fastnotify.heartbeat') eq '00000'; }

# Each call reads what the one before has left, perhaps under another library, and leaves the same.
sub _depot_works ($node)
{
	my ($app, $guest) = map { _in_depot($node, $_) } qw(app guest);
	_depot_privileges_hold($node, $guest);

	is(drain_all($app, 'work') =~ s/#\d+//gr, 'held failed fresh', 'the durable backlog is whole');
	my @fetched = fetch($app, 'mirror', $app->query('TABLE bookmark'));
	is(brief(@fetched), join('; ', @SCAN_EVENTS), "a fetcher's id leads on");
	$app->execute('UPDATE bookmark SET id = $1', $fetched[-1]{id});

	$guest->query('LISTEN "site.north"');
	_move_a_scan($app);
	is(
		brief($guest->wait_notifications(2), $guest->drain),
		join('; ', @SCAN_EVENTS[ 0, 1 ]),
		'the watch of a partitioned table reaches whom the rules allow');

	state $id = 0;
	$_->query('LISTEN parcels') for $guest, $app;
	$app->query('INSERT INTO parcels VALUES (' . ++$id . ')');
	is(brief($guest->wait_notifications), "parcels INSERT id=$id", 'an open watch announces');
	is(texts($app->drain), '', 'but not to a role without SELECT') if _has_new_library($app);
	$_->disconnect for $app, $guest;
	wait_for_exit($_) for $app, $guest;
	return _leave_work($node);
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

# Returns connections that are in the middle of their work, for the caller to keep until a restart.
sub old_applications_work ($node, $release)
{
	return map { $_->{works}->($node) } _applications_for($release);
}

1;
