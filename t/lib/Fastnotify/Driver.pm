package Fastnotify::Driver;

# One connection of a stock driver, held by a program in t/drivers/.  The program answers
# each line of tab-separated words with a line:
#
#	listen CHANNEL     uses the driver's way to LISTEN
#	run SQL VALUE...   runs a statement, with a value for each "?"
#	get SQL            answers with the text column of a query's rows, tab-separated
#	wait               sends nothing, and answers with the next notification's pid, channel and payload
#	warning            answers with the connection's first warning, and clears all; for pgjdbc only

use v5.36;

use IPC::Run;

use Fastnotify::Client;

my $TOOLS = "$ENV{FASTNOTIFY_TOOLS}/drivers";
my %PROGRAMS = (
	psycopg => [ "$TOOLS/bin/python", 't/drivers/with_psycopg.py' ],
	asyncpg => [ "$TOOLS/bin/python", 't/drivers/with_asyncpg.py' ],
	'node-postgres' => [qw(node t/drivers/with_node_postgres.js)],
	pgjdbc => [qw(java -cp /usr/share/java/postgresql.jar t/drivers/WithPgjdbc.java)],);

sub names ()
{
	my @names = sort keys %PROGRAMS;
	return @names;
}

# Connects to the database "postgres" of a node that listens on TCP.
sub new ($class, $name, $node)
{
	local @ENV{qw(NODE_PATH PYTHONUTF8)} = ("$TOOLS/node_modules", 1);
	my $url = sprintf 'postgresql://127.0.0.1:%d/postgres?user=%s', $node->port, scalar getpwuid $>;
	my $self = bless { input => '', output => '' }, $class;
	$self->{process} = IPC::Run::start([ @{ $PROGRAMS{$name} }, $url ],
		\$self->{input}, \$self->{output},
		IPC::Run::timeout(Fastnotify::Client::default_timeout()));
	return $self;
}

sub ask ($self, @words)
{
	@{$self}{qw(input output)} = (join("\t", @words) . "\n", '');
	$self->{process}->pump until substr($self->{output}, -1) eq "\n";
	return $self->{output} =~ s/\n\z//r;
}

# Returns whether the program ended without an error.
sub finish ($self) { return $self->{process}->finish; }

1;
