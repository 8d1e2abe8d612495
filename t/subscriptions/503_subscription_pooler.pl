# Subscriptions through PgBouncer in transaction mode, with clients that die in mid-stream.

use v5.36;
use Test::More;
use Fastnotify::Pooler;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);
my $pooler = Fastnotify::Pooler->new($node, 3);

my $RESUME = "SELECT fastnotify_subscribe('feed', '{a}', resume => true)";

# Closes the socket as the death of its process would.
sub kill_client ($client) { return close $client->handle; }

subtest 'each call on another backend' => sub {
	my @clients = map { connect_to($pooler) } 1 .. 3;
	$_->query('BEGIN') for @clients;
	$_->query('COMMIT') for @clients;
	my ($reader, $sender) = @clients;

	my $after = subscribe($reader, 'feed', 'a');
	my (%backends, @payloads);
	for my $n (1 .. 6)
	{
		send_each($sender, 'a', $n);
		my ($row) = @{
			$reader->rows(
				"SELECT id, payload, pg_backend_pid() FROM fastnotify_fetch('feed', '$after')")
		};
		$after = $row->[0];
		push @payloads, $row->[1];
		$backends{ $row->[2] } = 1;
	}
	is("@payloads", '1 2 3 4 5 6', 'gets everything');
	cmp_ok(scalar keys %backends, '>', 1, 'from several backends');

	$reader->start(wait_sql('feed', $after));
	wait_for_query(
		$admin,
		"SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND wait_event_type = 'Extension'",
		1);
	$sender->query("NOTIFY a, 'woken'");
	is($reader->finish_query, 't', 'a wait is woken');
	fetch($reader, 'feed', (fetch($reader, 'feed', $after))[0]{id});
};

# Each client takes a few steps and dies: before it has read an answer, or between
# two statements.  The next one resumes.  Work and acknowledgement commit together.
subtest 'a consumer that keeps dying' => sub {
	my $total = 1500;
	my $sender = connect_to($pooler);
	my ($sent, $deaths) = (0, 0);
	srand 8;
	$admin->query('CREATE TABLE done (place serial, n int)');

	my $consume = sub ($client, $steps) {
		my $step = sub ($sql) {
			$client->start($sql);
			return $steps-- > 0 ? $client->finish_query : undef;
		};

		# Resuming in the transaction locks the name, so a predecessor's COMMIT comes first.
		while (defined $step->('BEGIN'))
		{
			my $after = $step->($RESUME) // return;
			my $max_count = 1 + int rand 20;
			my $last = $step->(<<~"SQL") // return;
				WITH batch AS (SELECT * FROM fastnotify_fetch('feed', '$after', $max_count)
				               WITH ORDINALITY),
				     work AS (INSERT INTO done (n) SELECT payload::int FROM batch ORDER BY ordinality)
				SELECT id FROM batch ORDER BY ordinality DESC LIMIT 1
				SQL
			$step->($_) // return for fetch_sql('feed', $last || $after, 0), 'COMMIT';
		}
		return;
	};

	until ($admin->query('SELECT count(*) FROM done') >= $total)
	{
		send_range($sender, 'a', $sent + 1, $sent += 25) if $sent < $total;
		my $client = connect_to($pooler);
		$consume->($client, int rand 20);
		kill_client($client);
		die 'the consumer makes no progress' if ++$deaths > $total;
	}
	cmp_ok($deaths, '>=', 60, 'died many times');
	is(
		$admin->query("SELECT string_agg(n::text, ' ' ORDER BY place) FROM done"),
		"@{[1 .. $total]}",
		'and handled each notification once, in order');
};

subtest 'a client that dies while it waits' => sub {
	my $client = connect_to($pooler);
	my $after = $client->query($RESUME);
	$client->start(wait_sql('feed', $after));
	kill_client($client);
	send_each($admin, 'a', 'meanwhile');
	$client = connect_to($pooler);
	is(payloads(fetch($client, 'feed', $client->query($RESUME))), 'meanwhile', 'loses nothing');

	undef $pooler;
	send_each($admin, 'a', 'later');
	$pooler = Fastnotify::Pooler->new($node, 1);
	is(
		payloads(fetch(connect_to($pooler), 'feed', $after)),
		'meanwhile later',
		'nor does a restart of the pooler');
};

undef $pooler;
done_testing();
