package Fastnotify::Stress;

# Runs the stress checker of stress/ from a test.  FASTNOTIFY_STRESS holds more
# options for it, which override a test's own:
#
#	FASTNOTIFY_STRESS='--seed=7 --deliveries=100000000 --bulk=20000' PROVE_FLAGS=-v \
#		scripts/check 18 t/stress/181_stress.pl

use v5.36;

use Exporter qw(import);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT = qw(stress_conf stress_ok);

# Little memory, so that backlog goes to disk; fsync, so that commit_delay works.
sub stress_conf ()
{
	return <<~'CONF';
		fastnotify.queue_memory = 1MB
		fastnotify.couriers = 2
		fsync = on
		log_min_error_statement = panic
		CONF
}

# Senders connect to the first node, and readers to the second.
sub stress_ok ($senders, $readers, @options)
{

	# Sanitizers are for the server.  With libasan, the checker would hang in p11-kit as it exits.
	delete local @ENV{qw(CFLAGS LD_PRELOAD)};

	# Tests that run side by side must not build it at the same time.
	system_or_bail(qw(flock stress make -s -C stress));
	my @command = (
		'stress/fastnotify_stress',
		"--timeout=$PostgreSQL::Test::Utils::timeout_default",
		@options,
		split(' ', $ENV{FASTNOTIFY_STRESS} // ''),
		'--readers=' . $readers->connstr('postgres'),
		$senders->connstr('postgres'));

	my $report;
	my $passed = ok(IPC::Run::run(\@command, '>', \$report), 'every guarantee holds');
	return diag($report) unless $passed;
	note($report);

	my %counts = $report =~ /^([a-z ]+): (\d+)$/mg;
	cmp_ok($counts{$_}, '>', 0, "the run had $_")
	  for (
		'deliveries to subscriptions',
		'deliveries to worker groups',
		(
			$senders == $readers
			? (
				'deliveries to durable subscriptions',
				'commands of an operator',
				'rows taken in order',
				'rows retried')
			: ()),
		'rows taken',
		'rows taken again',
		'deliveries by courier',
		'couriers terminated',
		'large payloads',
		'savepoint rollbacks',
		'serialization failures at commit',
		'backends terminated',
		'changes of channels',
		'changes of channels rolled back',
		'sightings of backlog on disk');
	return;
}

1;
