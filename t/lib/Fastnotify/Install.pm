package Fastnotify::Install;

# For tests that build and install the extension themselves, away from the
# checkout and from the server that the other tests use.

use v5.36;

use Cwd qw(getcwd);
use Exporter qw(import);
use File::Path qw(make_path);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More ();

our @EXPORT = qw(
  attempt must server_major temporary_directory clone_checkout
  copy_debian_server installed_files forget_column_versions release_sources stage_release install_over @QUICK_BUILD
);

# Arguments for make, where optimization does not matter.
our @QUICK_BUILD = qw(COPT=-O0);

my $DEBIAN_PG_CONFIG = '/usr/lib/postgresql/15/bin/pg_config';

# Runs a command, and returns whether it succeeded and all that it printed.
sub attempt (@command)
{
	my $succeeded = IPC::Run::run(\@command, \undef, '>&', \my $output);
	return ($succeeded, $output =~ s/\n\z//r);
}

# Runs a command that must succeed, and returns what it printed.
sub must (@command)
{
	my ($succeeded, $output) = attempt(@command);
	die "@command failed:\n$output\n" unless $succeeded;
	return $output;
}

sub server_major () { return must(qw(pg_config --version)) =~ s/\D*(\d+).*/$1/r; }

sub temporary_directory () { return PostgreSQL::Test::Utils::tempdir_short(); }

# Commits the checkout's files as they are to a new repository, and returns a clone of that.
sub clone_checkout ()
{
	my $top = temporary_directory();
	my @git = ('git', "--git-dir=$top/origin", '--work-tree=' . getcwd());
	must(qw(git init --bare), "$top/origin");
	must(@git, qw(add --all));
	must(@git, qw(-c user.name=test -c user.email=test -c commit.gpgsign=false commit -m test));
	must(qw(git clone), "file://$top/origin", "$top/fastnotify");
	return "$top/fastnotify";
}

# Copies Debian's PostgreSQL 15, which finds its files wherever it is.
# Returns the copy's top directory and its directory of programs.
sub copy_debian_server ()
{
	my $top = temporary_directory();
	my @directories = split /\n/,
	  must($DEBIAN_PG_CONFIG, qw(--bindir --pkglibdir --sharedir --includedir-server));
	must(qw(rsync -rlpR --copy-unsafe-links --exclude=bitcode/ --exclude=man/),
		'--exclude=*fastnotify*', @directories, $top);

	my $programs = "$top$directories[0]";
	my @relocated = split /\n/, must("$programs/pg_config", qw(--libdir --pkglibdir --sharedir));
	die "the copy still leads to @relocated\n" if grep { !/^\Q$top\E/ } @relocated;
	make_path($relocated[0]);
	return ($top, $programs);
}

# From 15.20 on, each column has an option that older builds of later major versions do not
# know, so that pg_upgrade to them fails for any table.  This takes it out of a running node.
sub forget_column_versions ($node)
{
	my $sql = "UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'";
	$node->safe_psql($_, $sql)
	  for split /\n/,
	  $node->safe_psql('postgres', 'SELECT datname FROM pg_database WHERE datallowconn');
	return;
}

# The directory into which scripts/setup has put a release's sources.  Without it the test is
# skipped, except in CI.
sub release_sources ($version)
{
	my $sources = "$ENV{FASTNOTIFY_TOOLS}/releases/$version";
	return $sources if -d $sources;
	die "$sources is missing; run scripts/setup in a clone with the whole history\n" if $ENV{CI};
	return Test::More::plan(skip_all => "scripts/setup has not found $version in the git history");
}

# Installs a release, by its own scripts, in a copy of the server under test.
# Returns the copy's top directory and its directory of programs.
sub stage_release ($sources)
{
	local @ENV{qw(FASTNOTIFY_WORK CFLAGS)} = (temporary_directory(), '-O0 -Wno-error');
	my $output = must("$sources/scripts/stage", $ENV{PG_CONFIG});
	my ($programs, $top) = $output =~ m{^((\Q$ENV{FASTNOTIFY_WORK}\E/[^/]+/server)/.*)/pg_config\z}m
	  or die "no pg_config in: $output\n";
	return ($top, $programs);
}

# Installs the version under test in such a copy, over the release.
sub install_over ($top)
{
	return must('make', 'install', "DESTDIR=$top");
}

# The base names of fastnotify's files and directories below a directory, sorted.
sub installed_files ($top)
{
	return join ' ', sort split /\n/, must('find', $top, qw(-name *fastnotify* -printf %f\n));
}

1;
