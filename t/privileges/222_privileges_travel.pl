# Rules hold on standbys, after a restore, and on logical subscribers.

use v5.36;

use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Standby;
use Fastnotify::Test;

my $primary =
  new_primary('primary', 'ch', conf => "wal_level = logical\nmax_prepared_transactions = 1\n");
my $admin = connect_to($primary);
$admin->query(<<~'SQL');
	CREATE ROLE team;
	CREATE ROLE ann LOGIN IN ROLE team;
	CREATE ROLE "Odd ""name""";
	CREATE ROLE gone;
	CREATE ROLE gone_too
	SQL
my $RULES = 'SELECT * FROM fastnotify_privileges ORDER BY 1, 2, 3, grantee::text';

subtest 'a dump of a schema, in a database without rules' => sub {
	my ($text) = run_command([ qw(pg_dump -n public), $primary->connstr('postgres') ]);
	like($text, qr/CREATE SCHEMA public/, 'works');
	unlike($text, qr/COPY \S*fastnotify/, 'and needs no extension at its restore');
};

subtest 'two first rules at once' => sub {
	$admin->query('CREATE DATABASE first');
	my ($one, $two) = map { connect_to($primary, database => 'first') } 1, 2;
	$one->query('CREATE EXTENSION fastnotify');
	$one->query("BEGIN; SAVEPOINT s; SELECT fastnotify_protect('a'); ROLLBACK TO s");
	$one->query("SELECT fastnotify_protect('b')");
	wait_for_event($primary, $two->start("SELECT fastnotify_protect('c')"), 'Lock');
	$one->query('COMMIT');
	is($two->finish->{error}, undef, 'take turns');
	my ($text) = run_command([ 'pg_dump', $primary->connstr('first') ]);
	like($text, qr/^COPY fastnotify_data.fastnotify_rule .*\nb\t.*\nc\t/m, 'and are dumped');
};

subtest 'on a standby' => sub {
	my $standby = standby_of($primary, 'standby');
	my $GRANT = "SELECT fastnotify_grant('listen', 'ch', 'team')";
	for my $case (
		[ '', "SELECT fastnotify_protect('ch')" ],
		[ $GRANT, "SELECT fastnotify_revoke('listen', 'ch', 'team')" ],
		[ $GRANT, 'REVOKE team FROM ann' ])
	{
		my ($before, $loss) = @$case;
		$admin->query($before);
		catch_up($primary, $standby);
		my ($idle, $busy) = map { connect_to($standby, user => 'ann') } 1, 2;
		$_->query('LISTEN ch') for $idle, $busy;
		$admin->query("NOTIFY ch, 'before'");
		is(texts($_->wait_notifications(1)), 'ch:before', 'a listener hears') for $idle, $busy;
		$busy->query('BEGIN');

		$admin->query($loss);
		is($idle->finish->{error}{sqlstate}, '42501', "an idle one is ended by: $loss");
		$admin->query("NOTIFY ch, 'after'");
		catch_up($primary, $standby);
		is($busy->sqlstate('COMMIT') . texts($busy->take_notifications), '42501', 'a busy one too');
		is(connect_to($standby, user => 'ann')->sqlstate('LISTEN ch'), '42501',
			'a new one refused');
	}
	is(connect_to($standby)->sqlstate("SELECT fastnotify_protect('a')"), '25006', 'is read-only');
	$standby->stop;
};

$admin->query(<<~'SQL');
	SELECT fastnotify_protect(E'tab\t', true), fastnotify_grant('notify', 'ch', 'ann'),
		fastnotify_grant('listen', 'ch', '-'), fastnotify_grant('notify', 'ch', '"Odd ""name"""'),
		fastnotify_grant('notify', 'theirs', 'gone'), fastnotify_grant('notify', 'theirs', 'gone_too')
	SQL

# The roles have other OIDs here, and three are missing.
my $target = new_node('target', extension => 0, conf => 'max_prepared_transactions = 1');
my $restorer = connect_to($target);
$restorer->query('CREATE ROLE "Odd ""name"""; CREATE ROLE ann LOGIN; CREATE ROLE boss LOGIN');
my $expected = $admin->query($RULES) =~ s/\n[^\n]*\|(team|gone\w*)//gr;

sub holds_in ($database, $ann = connect_to($target, database => $database, user => 'ann'))
{
	is($ann->query($RULES), $expected, 'the rules are there');
	is(join(' ', map { $ann->sqlstate("NOTIFY $_") } qw(ch theirs)), '00000 42501', 'and hold');
	return;
}

my $dump = $primary->basedir . '/dump';
system_or_bail('pg_dump', '-U', 'ann', '-Fc', '-f', $dump, $primary->connstr('postgres'));

sub restore ($database, @options)
{
	my (undef, $errors) =
	  run_command([ 'pg_restore', @options, '-d', $target->connstr($database), $dump ]);
	unlike($errors, qr/error/i, 'the restore succeeds');
	return;
}

subtest "a restore of an ordinary role's dump" => sub {
	$restorer->query('CREATE DATABASE restored');
	restore('restored', '--single-transaction');
	like(slurp_file($target->logfile), qr/WARNING:  role "gone" does not exist/, 'and warns');
	holds_in('restored');

	$restorer->query('CREATE ROLE gone LOGIN');
	is(connect_to($target, database => 'restored', user => 'gone')->sqlstate('NOTIFY theirs'),
		'42501', 'a later role of that name gets nothing');
	$restorer->query('DROP ROLE gone');
};

for my $options (['--disable-triggers'], [ '-U', 'boss' ])
{
	subtest "a restore of the data alone, with @$options" => sub {
		$restorer->query($_)
		  for 'DROP DATABASE IF EXISTS live WITH (FORCE)', 'CREATE DATABASE live OWNER boss';
		my $listener = connect_to($target, database => 'live', user => 'ann');
		$listener->query('LISTEN theirs');
		connect_to($target, database => 'live')->query('CREATE EXTENSION fastnotify');
		restore('live', '--data-only', '--table=fastnotify_rule', @$options);
		holds_in('live');
		is($listener->finish->{error}{sqlstate}, '42501', 'a listener from before is ended');
	};
}

subtest 'on a logical subscriber' => sub {
	$admin->query('CREATE PUBLICATION p FOR TABLE fastnotify_data.fastnotify_rule');
	$restorer->query('CREATE EXTENSION fastnotify');

	# As a restore with --disable-triggers does.
	$restorer->query("ALTER TABLE fastnotify_data.fastnotify_rule $_ TRIGGER ALL")
	  for qw(DISABLE ENABLE);
	$restorer->query('CREATE SUBSCRIPTION s CONNECTION $$'
		  . $primary->connstr('postgres')
		  . '$$ PUBLICATION p WITH (binary = true, two_phase = true)');
	wait_for_query($target, $RULES, $expected);
	my $ann = connect_to($target, user => 'ann');
	holds_in('postgres', $ann);

	$admin->query("SELECT fastnotify_revoke('notify', 'ch', 'ann')");
	wait_for_query($target, "SELECT NOT fastnotify_has_privilege('ann', 'ch', 'notify')");
	is($ann->sqlstate('NOTIFY ch'), '42501', 'and so does a revoke');

	$admin->query("SELECT fastnotify_unprotect('theirs')");
	wait_for_query($target, "SELECT fastnotify_has_privilege('ann', 'theirs', 'notify')");
	is($ann->sqlstate('NOTIFY theirs'), '00000', 'and a change that only deletes');

	wait_for_query($target, "SELECT subtwophasestate = 'e' FROM pg_subscription");
	$admin->query("BEGIN; SELECT fastnotify_protect('late'); PREPARE TRANSACTION 'p'");
	wait_for_query($target, 'SELECT count(*) = 1 FROM pg_prepared_xacts');
	$ann->query('LISTEN late');
	wait_for_idle($target, $ann);
	$admin->query("COMMIT PREPARED 'p'");
	is($ann->finish->{error}{sqlstate}, '42501',
		'one that was prepared ends a listener unprompted');
};

done_testing();
