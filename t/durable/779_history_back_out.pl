# fastnotify_backout.sql asks before it discards history, and follows seeks.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Failures;
use Fastnotify::History;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $script = slurp_file('fastnotify_backout.sql') =~ s/^(BEGIN .*|COMMIT);$//gmr;
my $client = connect_to(new_node('main'));
my $DAY = "retain => '1 day'";

# Returns what the script will not discard, if it may discard these things.  It changes nothing.
sub refusal (@allowed)
{
	$client->query('BEGIN');
	$client->query("SET LOCAL fastnotify_backout.discard_$_ = on") for @allowed;
	my $error = $client->run($script)->{error};
	$client->query('ROLLBACK');
	return $error ? "$error->{message} $error->{detail}" =~ s/.*discard the (\w+).*:/$1:/r : '';
}

my $start = position_of($client, outbox($client, 'jobs', $DAY, 'max_attempts => 1'));
is(refusal(), '', 'an empty history is no obstacle');
send_keyed($client, 'jobs', qw(a1 a2));
is(refusal('backlog'), '', 'a backlog is no history');
take($client, 'jobs');
is(refusal('backlog'), 'history: jobs.', 'what has been acknowledged is');
is(refusal('history'), '', 'and needs a setting of its own');

seek_to($client, 'jobs', $start);
is(refusal('history'), 'backlog: jobs.', 'a seek back makes a backlog');
take($client, 'jobs', 1);
fail_next($client, 'jobs');
is(refusal('history'), 'backlog: jobs.', 'as does a dead row after it');
seek_to($client, 'jobs', 'infinity');
is(refusal('history'), '', 'a seek to the end leaves neither');
send_keyed($client, 'jobs', 'a3');
take($client, 'jobs');
is(refusal('history'), '', 'later acknowledgements count');
configure($client, 'jobs', "retain => '0'");
is(refusal(), '', 'history that has been switched off does not');
configure($client, 'jobs', $DAY);
is(refusal(), '', 'even if it is switched on again');

outbox($client, 'web', $DAY, 'history_only => true');
send_keyed($client, 'web', 'a1');
is(refusal(), 'history: web.', 'with history_only, all is history');
is(refusal('history'), '', 'and nothing is backlog');

done_testing();
