# long
# The scripts run as a superuser.  They use nothing that another role has put in their way.

use v5.36;
use List::Util qw(uniq);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Scripts;
use Fastnotify::Test;

# The name needs quoting, and would break the literal of an array or the pattern of format().
my $SCHEMA = '"Odd %s, {name}"';

# The update to 1.1 meets a namesake of fastnotify_subscribe() in a catalog's unique index.
my $DUPLICATE = qr/42723|42P07|42710|23505/;

my $backout = slurp_file('fastnotify_backout.sql');
my $node = new_node('main', conf => 'max_locks_per_transaction = 256');
my $admin = connect_to($node);
$admin->query('CREATE ROLE app; CREATE ROLE "Odd role"; CREATE ROLE owner');
my @routes = routes($node);

# Returns a superuser's connection to a copy of a database.  Its path is the worst that the
# database's owner can set.  The default privileges make the scripts' loops run.
sub copy_of ($template)
{
	my $client = new_database($node, "TEMPLATE $template OWNER owner");
	$client->query("$DEFAULT_PRIVILEGES{generous}; SET search_path = $SCHEMA, pg_catalog");
	return $client;
}

sub as_owner ($sql) { return "SET ROLE owner; $sql; RESET ROLE"; }

# The message of the error that some SQL raises, if any.
sub failure ($client, $sql) { return ($client->error($sql) // {})->{message}; }

# Keywords such as IN and BETWEEN stand for operators that need not be spelled out.
my $text = join "\n", map { slurp_file($_) =~ s/--.*//gr } glob 'fastnotify*.sql';
my @words = uniq map { ($_, lc) } $text =~ m{\w+|[-+*/<>=~!@#%^&|?]+}g, qw(= <> < <= > >= ~~ !~~);
my $traps = $admin->execute(slurp_file('t/lib/overloads.sql'),
	'{' . join(',', map { qq{"$_"} } @words) . '}');

for my $name (qw(clean hostile))
{
	$admin->query("CREATE DATABASE $name OWNER owner");
	my $client = connect_to($node, database => $name);
	$client->query(as_owner("CREATE SCHEMA $SCHEMA; SET search_path = $SCHEMA"));
	$client->query(as_owner($traps)) if $name eq 'hostile';
	$client->disconnect;
}

subtest 'the traps catch a careless script' => sub {
	my $client = copy_of('hostile');
	$client->query("SET search_path = $SCHEMA");
	like(failure($client, "SELECT $_"), qr/trapped|is not unique/, $_)
	  for "format('%s', 'a'::text)", "format('%s %s', 1::regprocedure, 'a'::text)",
	  'int8range(0, 1::bigint)', '1::oid = 1::regclass', '1::oid IN (1)', "'a' || 1::regclass";
};

for my $route (@routes)
{
	subtest "overloads, version @{[ join ' to ', @$route ]}" => sub {
		my ($clean, $hostile) = map { copy_of($_) } qw(clean hostile);
		my $path = $hostile->query('SHOW search_path');
		$clean->query(install_by(@$route));
		is(failure($hostile, 'BEGIN; ' . install_by(@$route)), undef, 'it installs') or return;
		is($hostile->query('SHOW search_path; COMMIT'), $path, "the caller's path is restored");
		same_objects(description($hostile), description($clean), 'it has the usual objects');
	};
}

# Backs out, and uses each function that is left.
sub backs_out ($client)
{
	is(failure($client, $backout), undef, 'the script runs') or return;
	$client->query(
		"SELECT fastnotify_listen('a'), fastnotify_listen('b'), fastnotify_unlisten('b')");
	$client->query("SELECT fastnotify_notify('a', 'x')");
	is(texts($client->drain), 'a:x', 'its functions deliver');
	is($client->query('SELECT fastnotify_listening_channels()'), 'a', 'and list');
	$client->query('SELECT fastnotify_unlisten_all()');
	return;
}

for my $version (map { @$_ } grep { @$_ == 1 } @routes)
{
	subtest "overloads, backing out of $version" => sub {
		my $client = copy_of('hostile');
		is(failure($client, install_by($version)), undef, 'it installs') or return;
		if ($version ne '1.0')
		{
			$client->query("SELECT fastnotify_subscribe_durable('s', '{d}'::pg_catalog.text[])");
			$client->query('NOTIFY d');
			like(failure($client, $backout), qr/would discard the backlog/, 'a backlog is seen');
			$client->query("ROLLBACK; SELECT fastnotify_take('s')");
		}
		backs_out($client);
	};
}

subtest 'overloads, backing out without the extension' => sub { backs_out(copy_of('hostile')) };

# For each function and relation in the schema, a command that takes its name.
sub namesakes ($client)
{
	return map { $_->[0] } @{ $client->rows(<<~"SQL") };
		SELECT format('CREATE FUNCTION %I(%s) RETURNS void LANGUAGE sql AS %L',
		              proname, oidvectortypes(proargtypes), '')
		FROM pg_proc WHERE pronamespace = '$SCHEMA'::regnamespace
		    AND oidvectortypes(proargtypes) !~ 'cstring|internal|fastnotify'
		UNION ALL
		SELECT format('CREATE VIEW %I AS SELECT', relname)
		FROM pg_class WHERE relnamespace = '$SCHEMA'::regnamespace
		SQL
}

# Runs the SQL after each of the owner's commands in turn.  Returns those commands after which it
# does not fail with such a SQLSTATE.
sub not_refused ($client, $sql, $sqlstate, @commands)
{
	return grep {
		$client->query('BEGIN; ' . as_owner($_));
		my $result = $client->sqlstate($sql);
		$client->query('ROLLBACK');
		$result !~ $sqlstate;
	} @commands;
}

for my $route (@routes)
{
	my ($client, $done) = map { copy_of('clean') } 1, 2;
	my @steps = split /; /, install_by(@$route);
	$done->query($_) for @steps;
	my $last_step = pop @steps;
	$client->query($_) for @steps;

	my %existed = map { $_ => 1 } namesakes($client);
	my @commands = grep { !$existed{$_} } namesakes($done) or next;
	is_deeply([ not_refused($client, $last_step, $DUPLICATE, @commands) ],
		[], "a name that is taken is refused, version @{[ join ' to ', @$route ]}");
}

# A function whose arguments all have defaults is as good a match for a call as one without any.
subtest 'no view, trigger or constraint calls a namesake with defaults' => sub {
	my $done = copy_of('clean');
	$done->query('CREATE EXTENSION fastnotify');
	my @commands = map { s/\(\)/(integer DEFAULT 0)/r } grep { /\(\)/ } namesakes($done);
	my $client = copy_of('clean');
	my $uses = <<~'SQL';
		SELECT count(*) FROM pg_depend JOIN pg_proc p ON (refclassid, refobjid) = (p.tableoid, p.oid)
		WHERE proowner = 'owner'::regrole
		SQL
	for my $version (map { @$_ } grep { @$_ == 1 } @routes)
	{
		my @harmless = not_refused($client, install_by($version), qr/42725/, @commands);
		$client->query('BEGIN; ' . as_owner(join '; ', @harmless));
		is(failure($client, install_by($version)), undef, "$version refuses it, or installs");
		is($client->query("$uses; ROLLBACK"), 0, 'without it');
	}
};

subtest "backing out does not adopt another role's function" => sub {
	my $done = copy_of('clean');
	$done->query($backout) for 1, 2;
	my @definitions = map { $_->[0] } @{ $done->rows(<<~"SQL") };
		SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = '$SCHEMA'::regnamespace
		SQL
	is(scalar @definitions, 5, 'a superuser can run the script twice');

	for my $definition (@definitions)
	{
		my $client = copy_of('clean');
		$client->query(as_owner($definition));
		is($client->sqlstate($backout), '42723', ($definition =~ /(fastnotify_\w+)/)[0]);
	}
};

$node->stop;
done_testing();
