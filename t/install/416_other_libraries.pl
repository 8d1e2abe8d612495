# Beside pg_stat_statements, auto_explain and pgaudit, in both preload orders.

use v5.36;
use PostgreSQL::Test::Utils;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

# Debian has pgaudit for its own server only.
my $has_pgaudit = server_major() == 15;
my $others = 'pg_stat_statements, auto_explain' . ($has_pgaudit ? ', pgaudit' : '');

my $node = new_node('main', preload => "fastnotify, $others", conf => <<~'CONF');
	auto_explain.log_min_duration = 0
	auto_explain.log_analyze = on
	auto_explain.log_verbose = on
	pgaudit.log = all
	CONF
connect_to($node)->query('CREATE EXTENSION pg_stat_statements');
connect_to($node)->query('CREATE EXTENSION pgaudit') if $has_pgaudit;

my @STATEMENTS = (
	"NOTIFY a, '1'",
	"SELECT pg_notify('a', '2')",
	"SELECT fastnotify_notify('a', '3')",
	"DO 'BEGIN NOTIFY a, ''4''; PERFORM pg_notify(''a'', ''5''); END'");

# Sends in each way.  Returns what the other libraries have made of that.
sub send_and_observe ($accelerate)
{
	my $client = connect_to($node);
	$client->query("SET fastnotify.accelerate = $accelerate; SELECT pg_stat_statements_reset()");
	my $offset = -s $node->logfile;
	$client->query($_) for @STATEMENTS;
	my $log = slurp_file($node->logfile, $offset);

	return {
		counted => $client->query(<<~'SQL'),
			SELECT query, calls FROM pg_stat_statements WHERE query ~* 'notify[ (]' ORDER BY query
			SQL
		explained => [ $log =~ /Query Text: (.*)/g ],
		audited => [ $log =~ /AUDIT: (.*)/g ]
	};
}

my $expected;
for my $preload ("fastnotify, $others", "$others, fastnotify")
{
	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$preload'");
	$node->restart;
	my ($native, $core) = (listener_on($node, 'a'), connect_to($node));
	$core->query('LISTEN a');

	for my $accelerate (qw(off on))
	{
		subtest "$preload; accelerate = $accelerate" => sub {
			$core->query('SELECT fastnotify_stats_reset()');
			my $seen = send_and_observe($accelerate);
			is(
				join(' ', sort split ' ', texts($_->wait_notifications(5), $_->drain)),
				'a:1 a:2 a:3 a:4 a:5',
				'each arrives once') for $native, $core;
			is(
				$core->query('SELECT sent_through_core FROM pg_stat_fastnotify'),
				$accelerate eq 'on' ? 0 : 4,
				'by the right path');

			is(
				scalar(() = $seen->{counted} =~ /\|1$/mg),
				scalar @STATEMENTS,
				'each is counted once');
			ok((grep { $_ eq $STATEMENTS[1] } @{ $seen->{explained} }), 'pg_notify() is explained');
			is(scalar(grep { /,MISC,NOTIFY,/ } @{ $seen->{audited} }), 2, 'each NOTIFY is audited')
			  if $has_pgaudit;
			is_deeply($seen, $expected //= $seen, 'neither the order nor the setting shows');
		};
	}
}

$node->stop;
done_testing();
