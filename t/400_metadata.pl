# META.json, the version numbers, and the refusal of other server versions.

use v5.36;
use JSON::PP qw(decode_json encode_json);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;

my $meta = decode_json(slurp_file('META.json'));
my $provided = $meta->{provides}{fastnotify};

my $validator = "$ENV{FASTNOTIFY_TOOLS}/pgxn/bin/pgxn_meta";
like(must($validator, 'META.json'), qr/is OK/, "PGXN's validator accepts META.json");

my $spoilt = temporary_directory() . '/META.json';
append_to_file($spoilt, encode_json({ %$meta, version => '1.0' }));
my ($accepted) = attempt($validator, $spoilt);
ok(!$accepted, 'and refuses a version of two parts');

my ($version) = slurp_file('fastnotify.control') =~ /^default_version = '(.*)'/m;
like($meta->{version}, qr/^\Q$version\E\.\d+$/,
	'the distribution has the version of the extension');
is($provided->{version}, $meta->{version}, 'so has what it provides');
is($provided->{file}, "fastnotify--$version.sql", 'so has the script');
is((slurp_file('CHANGELOG.md') =~ /^## (\S+)/m)[0], $meta->{version}, 'so has the changelog');
ok(-f, "$_ exists") for @{$provided}{qw(file docfile)};

my ($oldest, $beyond) = $meta->{prereqs}{runtime}{requires}{PostgreSQL} =~ /(\d+)\.\d+\.0/g;
my $newest = $beyond - 1;
my $message = qr/fastnotify supports PostgreSQL $oldest to $newest/;

for my $major ($oldest .. $newest)
{
	my ($succeeded) = attempt(qw(make -n clean), "MAJORVERSION=$major");
	ok($succeeded, "make accepts $major");
}
for my $major ($oldest - 1, $beyond)
{
	my ($succeeded, $output) = attempt(qw(make -n), "MAJORVERSION=$major");
	ok(!$succeeded, "make refuses $major");
	like($output, qr/$message, not $major/, 'and says why');

	(undef, $output) =
	  attempt(qw(gcc -E -o /dev/null), "-DPG_VERSION_NUM=${major}0000", 'src/base/compat.h');
	like($output, $message, 'so does the compiler');
}

like(
	(attempt(qw(make -n PG_CONFIG=false)))[1],
	qr/install the server's development package, or set PG_CONFIG/,
	'make says what to do without PGXS');

done_testing();
