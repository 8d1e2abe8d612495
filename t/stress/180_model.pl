# long
# Checks each model under model/ with spin: as it stands it has no error, and
# each fault that its header lists violates the property named there.
use v5.36;

use File::Basename qw(basename);
use File::Spec;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

# The models do not depend on the server, so one version's run is enough.
plan skip_all => 'the models are checked with PostgreSQL 15'
  unless check_pg_config('#define PG_MAJORVERSION_NUM 15');

my $directory = PostgreSQL::Test::Utils::tempdir();

# Returns the report of an exhaustive search.
sub verify ($model, @defines)
{
	my $output;
	for my $command (
		[ 'spin', @defines, '-a', $model ],
		[qw(cc -w -DSAFETY -o pan pan.c)],
		[ "$directory/pan", qw(-n -w22) ])
	{
		IPC::Run::run($command, '>&', \$output, init => sub { chdir $directory or die "$!\n" })
		  or BAIL_OUT("@$command failed: $output");
	}
	return $output;
}

for my $model (map { File::Spec->rel2abs($_) } glob 'model/*.pml')
{
	my $name = basename($model);
	my $report = verify($model);
	like($report, qr/errors: 0$/m, "$name has no error");
	unlike($report, qr/not completed|too small/, "$name is searched in full");

	my %faults = slurp_file($model) =~ /^ \* ([A-Z_]+) +violates (\w+)/mg;
	ok(%faults, "$name lists faults");
	like(
		verify($model, "-D$_"),
		qr/assertion violated $faults{$_}\b/,
		"$name with $_ violates $faults{$_}") for sort keys %faults;
}

done_testing();
