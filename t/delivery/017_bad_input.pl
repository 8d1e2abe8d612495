# Bad input and wrong places get a clear error, and leave nothing half done.

use v5.36;

use IPC::Run;
use PostgreSQL::Test::Cluster;
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node('main', conf => 'max_prepared_transactions = 2');
my $listener = listener_on($node, 'a', 'n' x 255);
my $client = connect_to($node);

subtest 'names' => sub {
	my %names = ('NULL' => 'NULL', 'an empty name' => "''", '256 bytes' => "repeat('n', 256)");
	for my $function (qw(listen unlisten notify))
	{
		is($client->sqlstate("SELECT fastnotify_$function($names{$_})"), '22023', "$function: $_")
		  for sort keys %names;
	}
	is(texts($listener->drain), '', 'a long name is not truncated');
	$client->query(notify('n' x 255));
	is(texts($listener->drain), 'n' x 255 . ':', '255 bytes fit');
};

subtest 'payloads' => sub {
	for my $size (7999, 8000, 1024 * 1024)
	{
		$client->query("SELECT fastnotify_notify('a', repeat('x', $size))");
		is(length(($listener->wait_notifications(1))[0]{payload}), $size, "$size bytes fit");
	}
	is($client->sqlstate("SELECT fastnotify_notify('a', repeat('x', 1024 * 1024 + 1))"),
		'22023', 'one more does not');
};

subtest 'an error that is caught' => sub {
	$client->query('BEGIN;' . notify(a => 'before') . '; SAVEPOINT s');
	is(
		$client->sqlstate(
			"SELECT fastnotify_listen('b'), fastnotify_notify(c) FROM unnest('{a,NULL}'::text[]) c"
		),
		'22023',
		'in the middle of a statement');
	$client->query('ROLLBACK TO s;' . notify(a => 'after') . '; COMMIT');
	is(texts($listener->drain), 'a:before a:after', 'spares the rest of the transaction');
	is($client->query('SELECT fastnotify_listening_channels()'), '', 'and undoes the statement');
};

subtest 'PREPARE TRANSACTION' => sub {
	my $preparer = listener_on($node, 'kept');
	for my $call ("listen('b')", "unlisten('kept')", 'unlisten_all()', "notify('a')")
	{
		is($preparer->sqlstate("BEGIN; SELECT fastnotify_$call; PREPARE TRANSACTION 'p'"),
			'0A000', "after fastnotify_$call");
	}
	is($preparer->query('SELECT fastnotify_listening_channels()'), 'kept', 'listens are unchanged');

	$preparer->query('BEGIN; SAVEPOINT s;' . notify('a') . '; ROLLBACK TO s');
	$client->query(notify(kept => 1));
	is($preparer->sqlstate("PREPARE TRANSACTION 'p'"), '00000', 'a listener may prepare');
	$client->query("COMMIT PREPARED 'p'");
	$client->query(notify(kept => 2));
	is(texts($preparer->wait_notifications(2)), 'kept:1 kept:2', 'and is pushed to afterwards');
	is(texts($listener->drain), '', 'none of this sent anything');
};

subtest 'recovery' => sub {
	$node->backup('base');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'base', has_streaming => 1);
	$standby->start;

	my $reader = connect_to($standby);
	is($reader->sqlstate(notify('a')), '25006', 'sending is refused');
	is($reader->sqlstate("SELECT fastnotify_listen('a')"),
		'55000', 'so is listening to a channel that is not replicated');

	$standby->promote;
	$reader->query("SELECT fastnotify_listen('a');" . notify('a'));
	is(texts($reader->take_notifications), 'a:', 'both work after promotion');
	$standby->stop('immediate');
};

$node->stop;

subtest 'single-user mode' => sub {
	my $input = join "\n", "SELECT fastnotify_listen('a')", notify('a') . ' IS NULL AS sent', '';
	IPC::Run::run(
		[ qw(postgres --single -c log_error_verbosity=verbose -D), $node->data_dir, 'postgres' ],
		'<', \$input, '>&', \my $output);
	is_deeply([ $output =~ /(?:ERROR|FATAL|PANIC):\s+(\w+)/g ], ['0A000'], 'listening is refused');
	like($output, qr/sent = "f"/, 'sending is not');
};

subtest 'a library that was not preloaded' => sub {
	$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
	$node->start;
	$client = connect_to($node);

	# A call of each function of the extension's schema that a NULL for each argument reaches,
	# except those that a restore and the way back need without the library.
	my $calls = $client->rows(<<~'SQL');
		SELECT format('%s(%s)', proname,
			(SELECT string_agg('NULL::' || t::regtype, ', ') FROM unnest(proargtypes) t))
		FROM pg_proc WHERE probin LIKE '%/fastnotify' AND pronamespace = 'public'::regnamespace
			AND NOT proisstrict AND prorettype::regtype::text !~ 'trigger'
			AND proname NOT IN ('fastnotify_rule_written', 'fastnotify_durable_restored',
				'fastnotify_unwatch', 'fastnotify_drop_watch')
		SQL
	cmp_ok(scalar @$calls, '>=', 5, 'the functions are still there');
	for my $call (map { $_->[0] } @$calls)
	{
		my $error = $client->error("SELECT $call") // {};
		like(join(' ', map { $_ // '' } @{$error}{qw(sqlstate message hint)}),
			qr/^55000 .*shared_preload_libraries/, $call);
	}

	$client->query("LISTEN a; NOTIFY a, 'core'; SELECT pg_notify('a', 'too')");
	is(texts($client->take_notifications), 'a:core a:too', 'core works in that session');
};

done_testing();
