package Fastnotify::Manual;

# Runs the SQL blocks of a page of the manual.
#
# A block that starts with a comment such as "-- Worker 1" runs in the psql session
# of that name, and any other in the session of the block before it.  Lines that
# start with "--> " are what psql prints for the block, without headers.

use v5.36;

use Exporter qw(import);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Client;

our @EXPORT = qw(sql_blocks examples_hold);

my $END = 'end of the block';

# Returns a { heading, sql } for each block.
sub sql_blocks ($page)
{
	my $text = slurp_file("docs/$page");
	my ($heading, @blocks);
	while ($text =~ /^#+ ([^\n]+)$|^```sql\n(.*?)^```$/msg)
	{
		$heading = $1 if defined $1;
		push @blocks, { heading => $heading, sql => $2 } if defined $2;
	}
	return @blocks;
}

sub examples_hold ($node, $page, $database = 'postgres')
{
	return subtest $page => sub {
		my ($name, %sessions) = ('');
		for my $block (sql_blocks($page))
		{
			$name = $1 if $block->{sql} =~ /\A-- (\w+(?: \d)?)$/m;
			my $output = _run($sessions{$name} //= _start_psql($node, $database), $block->{sql});
			my $expected = join '', $block->{sql} =~ /^--> (.*\n)/mg;
			is(_tidy($output), _tidy($expected), $block->{heading});
		}
		$_->{process}->finish for values %sessions;
	};
}

sub _start_psql ($node, $database)
{
	my $session = { input => '', output => '' };
	$session->{process} = IPC::Run::start([ qw(psql -XAtq -d), $node->connstr($database) ],
		'<', \$session->{input}, '>&', \$session->{output},
		IPC::Run::timeout(Fastnotify::Client::default_timeout()));
	return $session;
}

sub _run ($session, $sql)
{
	$session->{output} = '';
	$session->{input} .= "$sql\n\\echo $END\n";
	$session->{process}->pump until $session->{output} =~ /^$END\n/m;
	return $session->{output} =~ s/^$END\n//mr;
}

# A void result prints an empty line, and process ids differ.
sub _tidy ($text) { return $text =~ s/^\n//mgr =~ s/PID \d+/PID/gr; }

1;
