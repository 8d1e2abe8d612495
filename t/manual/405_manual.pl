# The manual's links lead somewhere, it leaves out no page or function, and the README's examples hold.

use v5.36;
use File::Basename qw(dirname);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Manual;
use Fastnotify::Test;

sub prose_of ($page) { return slurp_file($page) =~ s/^```.*?^```//msgr; }

# Whether a link's target exists.  A heading's anchor is formed as GitHub does it.
sub leads_somewhere ($page, $link)
{
	my ($path, $anchor) = split /#/, $link;
	my $target = $path eq '' ? $page : dirname($page) . "/$path";
	return -e $target if !defined $anchor || !-e $target;
	return grep { lc(s/[^\w -]//gr) =~ tr/ /-/r eq $anchor } prose_of($target) =~ /^#+ (.*)/mg;
}

for my $page (glob '*.md */*.md src/*/*.md')
{
	my @links = grep { !/^https?:/ } prose_of($page) =~ /\]\(([^)]+)\)/g;
	is_deeply([ grep { !leads_somewhere($page, $_) } @links ], [], "the links of $page") if @links;
}

my $readme = slurp_file('README.md');
is_deeply([ grep { index($readme, "($_)") < 0 } glob 'docs/*.md' ],
	[], 'the README lists each page');

my $node = new_node();
my $reference = slurp_file('docs/reference.md');
my @functions = split /\n/, connect_to($node)->query(<<~'SQL');
	SELECT proname FROM pg_proc
	WHERE proname ~ '^fastnotify_(?!stat_|pg_|grantee_|rule_|durable_)' AND prorettype <> 'trigger'::regtype
	SQL
cmp_ok(scalar @functions, '>', 20, 'the extension has functions');
is_deeply([ grep { index($reference, "`$_(") < 0 } @functions ], [], 'the reference has each');

my ($plain, $durable) = map { $_->{sql} } sql_blocks('../README.md');
my $client = connect_to($node);
$client->query($_) for split /\n/, $plain;
is(texts($client->drain), 'orders:17', "the README's notification arrives");
is($client->query('SELECT sent, sent_through_core FROM pg_stat_fastnotify'),
	'1|0', 'by the fast path');
my @results = map { $client->query($_) } grep { !/^-->/ } split /\n/, $durable;
is($results[-1], ($durable =~ /^--> (.*)/m)[0], 'and its durable subscription gives what it shows');

done_testing();
