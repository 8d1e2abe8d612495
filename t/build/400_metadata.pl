# META.json, the version numbers, and the refusal of other server versions.

use v5.36;
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;

my $meta = decode_json(slurp_file('META.json'));
my $provided = $meta->{provides}{fastnotify};

my $VERSION = qr/(?:0|[1-9]\d*)(?:\.(?:0|[1-9]\d*)){2}/;
my $TERM = qr{\A[^/\\\s]{2,}\z};

subtest "META.json follows version 1.0 of PGXN's specification" => sub {
	my @required = qw(name version abstract maintainer license provides meta-spec);
	my %known = map { $_ => 1 } @required,
	  qw(description generated_by no_index prereqs release_status resources tags);
	ok($meta->{$_}, "it has $_") for @required;
	is_deeply([ grep { !$known{$_} } keys %$meta ], [], 'and no unknown key');
	like($meta->{'meta-spec'}{version}, qr/\A1\.0\.\d+\z/, 'meta-spec');
	like($meta->{name}, $TERM, 'name');
	like($meta->{version}, qr/\A$VERSION\z/, 'version');
	is($meta->{license}, 'postgresql', 'license');
	like($_, qr{\A[^/\\]{2,255}\z}, "the tag $_") for @{ $meta->{tags} };
	like(
		$meta->{prereqs}{runtime}{requires}{PostgreSQL},
		qr/\A>= $VERSION, < $VERSION\z/,
		'the range of servers');
	ok(-f, "$_ exists") for @{$provided}{qw(file docfile)};
};

subtest 'the version has one source' => sub {
	my $copy = clone_checkout();
	must("$copy/scripts/sync-version");
	is(must('git', '-C', $copy, 'diff'), '', 'scripts/sync-version has nothing to do');
	is((slurp_file('CHANGELOG.md') =~ /^## (\S+)/m)[0], $meta->{version}, 'the changelog has it');

	must('sed', '-i', 's/^  "version": .*/  "version": "7.8.9",/', "$copy/META.json");
	must("$copy/scripts/sync-version");
	is(decode_json(slurp_file("$copy/META.json"))->{provides}{fastnotify}{version},
		'7.8.9', 'a new one reaches what the distribution provides');
	like(slurp_file("$copy/META.json"), qr/"fastnotify--7\.8\.sql"/, 'the name of its script');
	like(slurp_file("$copy/fastnotify.control"), qr/^default_version = '7\.8'$/m, 'the extension');
	like(slurp_file("$copy/debian/changelog"), qr/\Afastnotify \(7\.8\.9\) /, 'and the package');
};

my ($oldest, $beyond) = $meta->{prereqs}{runtime}{requires}{PostgreSQL} =~ /(\d+)\.\d+\.0/g;
my $newest = $beyond - 1;
my $message = qr/fastnotify supports PostgreSQL $oldest to $newest/;

is(
	slurp_file('debian/pgversions'),
	join('', map { "$_\n" } $oldest .. $newest),
	'the package is built for the same servers');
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
