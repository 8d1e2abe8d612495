# A new install and an update end with the same objects and privileges.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Scripts;
use Fastnotify::Test;

my $newest = newest_version();
my $node = new_node('main', extension => 0);
my $admin = connect_to($node);
$admin->query('CREATE ROLE app; CREATE ROLE "Odd role"');

my @updates = grep { @$_ == 2 && $_->[1] eq $newest } routes($node);
is_deeply([ map { $_->[0] } @updates ], [qw(1.0 1.1)], 'each release can be installed and updated');

my %defaults = (%DEFAULT_PRIVILEGES, 'for the schema' => <<~'SQL');
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO app;
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT, DELETE ON TABLES TO app;
		SQL

sub installed ($defaults, @route)
{
	my $client = new_database($node);
	$client->query($_) for $defaults, split /; /, install_by(@route);
	return description($client);
}

for my $kind (sort keys %defaults)
{
	my $expected = installed($defaults{$kind}, $newest);
	same_objects(installed($defaults{$kind}, @$_),
		$expected, "from $_->[0], with default privileges: $kind")
	  for @updates;
}

# The server takes the script of the version itself if there is one.
my $script = slurp_file("fastnotify--$newest.sql") =~ s/--.*//gr;
unlike(
	$script,
	qr/\b(?:UPDATE|INSERT\s+INTO|DELETE\s+FROM|MERGE\s+INTO)\s+(?:ONLY\s+)?pg_/i,
	'a new install edits no catalog');
is_deeply(
	[ $script =~ /^.*\b(?:OR\s+REPLACE|IF\s+NOT\s+EXISTS|DROP)\b.*/gim ],
	['DROP SCHEMA IF EXISTS fastnotify_data RESTRICT;'],
	'and replaces nothing but an empty schema');

# The scripts' path starts with pg_catalog, so what they forget to qualify would be made there.
$admin->query('CREATE EXTENSION fastnotify');
is(
	$admin->query(
			"SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace"
		  . ' AND oid >= 16384 ORDER BY 1'),
	join("\n", sort $script =~ /CREATE FUNCTION pg_catalog\.(\w+)/g),
	'pg_catalog gets only the functions that are meant for it');

$node->stop;
done_testing();
