package Fastnotify::Workers;

# Members of worker groups, whose jobs are numbers.

use v5.36;

use Exporter qw(import);

use Fastnotify::Test;

our @EXPORT = qw(workers_on collect_jobs all_jobs);

# So many new connections, each an idle member of the group.
sub workers_on ($node, $channel, $count, $group = 'crew')
{
	my @workers = map { connect_to($node) } 1 .. $count;
	$_->execute('SELECT fastnotify_listen($1, $2)', $channel, $group) for @workers;
	return @workers;
}

# Reads, sending nothing, until the workers have so many jobs between them.
# Returns a list of jobs for each.
sub collect_jobs ($count, @workers)
{
	my @jobs = map { [] } @workers;
	my $poll = sub {
		for my $i (keys @workers)
		{
			my @new = map { 0 + $_->{payload} } $workers[$i]->poll_notifications;
			push @{ $jobs[$i] }, @new;
			$count -= @new;
		}
		return $count <= 0;
	};
	wait_until("the workers have $count jobs", $poll);
	return @jobs;
}

# The jobs of such lists, sorted, as one string.
sub all_jobs (@lists)
{
	return join ' ', sort { $a <=> $b } map { @$_ } @lists;
}

1;
