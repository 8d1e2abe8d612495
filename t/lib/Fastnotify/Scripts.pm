package Fastnotify::Scripts;

# For tests of the extension's SQL scripts.

use v5.36;

use Exporter qw(import);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Test;

our @EXPORT = qw(
  newest_version routes install_by new_database description same_objects %DEFAULT_PRIVILEGES
);

# Default privileges under which a script runs.  They need the roles "app" and "Odd role".
our %DEFAULT_PRIVILEGES = (
	none => '',
	generous => <<~'SQL',
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app WITH GRANT OPTION;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO "Odd role";
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app, "Odd role", PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TYPES TO app;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO app, PUBLIC;
		SQL
	strict => <<~'SQL');
		ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC;
		ALTER DEFAULT PRIVILEGES REVOKE ALL ON TYPES FROM PUBLIC;
		SQL

sub newest_version ()
{
	return (slurp_file('fastnotify.control') =~ /^default_version = '(.*)'/m)[0];
}

# Each way to a version, as a list of the version that is created and perhaps the one that it is
# updated to.
sub routes ($node)
{
	my $client = connect_to($node);
	return map { @{ $client->rows($_) } }
	  "SELECT version FROM pg_available_extension_versions WHERE name = 'fastnotify' ORDER BY 1",
	  "SELECT source, target FROM pg_extension_update_paths('fastnotify') WHERE path IS NOT NULL"
	  . ' ORDER BY 1, 2';
}

# The commands for such a route.  They install the extension in the current schema.
sub install_by ($created, @updates)
{
	return join '; ', "CREATE EXTENSION fastnotify VERSION '$created'",
	  map { "ALTER EXTENSION fastnotify UPDATE TO '$_'" } @updates;
}

# Creates a database with the options, and returns a superuser's connection to it.
sub new_database ($node, $options = '')
{
	state $count = 0;
	my $name = 'database_' . ++$count;
	connect_to($node)->query("CREATE DATABASE $name $options");
	return connect_to($node, database => $name);
}

# All that the catalog says about the extension's objects, as a list of lines.
sub description ($client)
{
	my $path = $client->query('SHOW search_path');
	$client->query('SET search_path = pg_catalog');
	my $rows = $client->rows(slurp_file('t/lib/describe_extension.sql'));
	$client->execute(q{SELECT set_config('search_path', $1, false)}, $path);
	die "the extension has no objects\n" if @$rows < 100;
	return [ map { $_->[0] } @$rows ];
}

# Tests that two descriptions are equal, and shows the lines in which they differ.
sub same_objects ($got, $expected, $name)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
	my %surplus;
	$surplus{$_}++ for @$got;
	$surplus{$_}-- for @$expected;
	my @differences = map { ($surplus{$_} > 0 ? '+' : '-') . " $_\n" } grep { $surplus{$_} }
	  sort keys %surplus;
	return is(join('', @differences), '', $name);
}

1;
