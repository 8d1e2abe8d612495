# long
# Tries each cell of the table in docs/guarantees.md.

use v5.36;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use Fastnotify::Driver;
use Fastnotify::Pooler;
use Fastnotify::Test;

my $node = new_node('main', tcp => 1);
my $admin = connect_to($node);
my $LARGE = 'x' x (1 << 20);

# A client has these subs: run(SQL), get(SQL), listen(CHANNEL), and heard(), which gives the
# payload of the notification that has just been sent to it, or nothing.
sub driver_client ($name)
{
	my $driver = Fastnotify::Driver->new($name, $node);
	my $next = sub { (split /\t/, $driver->ask('wait'))[2] };
	$driver->ask(listen => 'fence');
	return {
		run => sub ($sql) { $driver->ask(run => $sql) },
		get => sub ($sql) { $driver->ask(get => $sql) },
		listen => sub ($channel) { $driver->ask(listen => $channel) },
		heard => sub {
			$admin->query("NOTIFY fence, 'fence'");
			my $payload = $next->();
			return '' if $payload eq 'fence';
			$next->();
			return $payload;
		},
		finish => sub { $driver->finish }
	};
}

sub pooled_client ($mode)
{
	my $pooler = Fastnotify::Pooler->new($node, 2);
	connect_to($pooler, user => 'pgbouncer', database => 'pgbouncer')
	  ->query("SET pool_mode = '$mode'");
	my $client = connect_to($pooler);
	my $log = $node->logfile . '.pgbouncer';
	my $logged = -s $log;
	my $query = sub ($sql) { $client->query($sql) };
	return {
		run => $query,
		get => $query,
		listen => sub ($channel) { $query->("LISTEN $channel") },
		heard => sub {

			# The pooler either passes it on, or logs that it knows no client for it.
			my @heard;
			wait_until(
				'the pooler has dealt with the notification',
				sub {
					(@heard = $client->poll_notifications)
					  || slurp_file($log, $logged) =~ /not linked/;
				});
			$logged = -s $log;
			return @heard ? $heard[0]{payload} : '';
		},
		finish => sub { undef $pooler }
	};
}

# Sends, and returns whether the client hears it.  Each trial has a channel of its own.
sub hears ($client, $channel, $payload = 'x')
{
	my $delivered = 'SELECT delivered FROM pg_stat_fastnotify';
	my $before = $admin->query($delivered);
	$admin->execute('SELECT fastnotify_notify($1, $2)', $channel, $payload);
	wait_for_query($admin, "SELECT ($delivered) > $before");
	return $client->{heard}->() eq $payload;
}

sub hears_after ($sql)
{
	return sub ($client, $channel) {
		$client->{run}->(sprintf $sql, $channel);
		return hears($client, $channel);
	};
}

sub reads_after ($arguments, $read)
{
	return sub ($client, $channel) {
		my $id = $client->{get}
		  ->("SELECT fastnotify_subscribe('s', " . sprintf($arguments, $channel) . ')');
		my $after = $read eq 'take' ? 'NULL' : "'$id'";
		$admin->query("NOTIFY $channel, 'x'");
		my $woken = $client->{get}->("SELECT fastnotify_wait('s', $after, '1min')::text");
		my $payload = $client->{get}->("SELECT payload FROM "
			  . ($read eq 'take' ? "fastnotify_take('s')" : "fastnotify_fetch('s', $after)"));
		$admin->query("SELECT fastnotify_unsubscribe('s')");
		return "$woken $payload" eq 'true x';
	};
}

my %TRIALS = (
	'Sending' => sub ($client, $channel) {
		$admin->query("LISTEN $channel");
		$client->{run}->($_)
		  for "NOTIFY $channel, '1'", "SELECT pg_notify('$channel', '2')",
		  "SELECT fastnotify_notify('$channel', '3')";
		my @payloads = map { $_->{payload} } $admin->wait_notifications(3);
		$admin->query('UNLISTEN *');
		return "@payloads" eq '1 2 3';
	},
	'LISTEN' => sub ($client, $channel) {
		$client->{listen}->($channel);
		return hears($client, $channel);
	},
	'LISTEN, 1 MB payload' => sub ($client, $channel) {
		$client->{listen}->($channel);
		return hears($client, $channel, $LARGE);
	},
	'fastnotify_listen()' => hears_after("SELECT fastnotify_listen('%s')"),
	'Prefix listen' => hears_after("SELECT fastnotify_listen_prefix(left('%s', -1))"),
	'Worker group by fastnotify_listen()' => hears_after("SELECT fastnotify_listen('%s', 'crew')"),
	'Worker group by fastnotify.group_channels' => sub ($client, $channel) {
		$client->{run}->("SET fastnotify.group_channels = '$channel'");
		$client->{listen}->($channel);
		my $groups = $admin->query(
			"SELECT count(*) FROM pg_stat_fastnotify_groups WHERE channel = '$channel'");
		return hears($client, $channel) && $groups == 1;
	},
	'Subscription: wait and fetch' => reads_after("ARRAY['%s']", 'fetch'),
	'Subscription with a prefix' => reads_after("prefixes => ARRAY[left('%s', -1)]", 'fetch'),
	'Durable subscription: wait and take' => reads_after("ARRAY['%s'], durable => true", 'take'));

my ($table) = slurp_file('docs/guarantees.md') =~ /^(\| Feature .*?)\n\n/ms;
my ($head, undef, @rows) =
  map {
	[ map { s/^ | $|`//gr } split /\|/ ]
  } $table =~ /^\|(.*)\|$/mg;
is_deeply([ sort map { $_->[0] } @rows ], [ sort keys %TRIALS ], 'each row has a trial');

for my $column (1 .. $#$head)
{
	my $name = $head->[$column];
	my $client = $name =~ /^PgBouncer, (\w+)/ ? pooled_client($1) : driver_client($name);
	while (my ($number, $row) = each @rows)
	{
		my $works = $TRIALS{ $row->[0] }->($client, "trial_${column}_${number}_x");
		is($works ? 'yes' : 'no', $row->[$column], "$name: $row->[0]");
	}
	$client->{finish}->();
	wait_for_query($admin, 'SELECT count(*) FROM pg_stat_fastnotify_listeners', 0);
}

$node->stop;
done_testing();
