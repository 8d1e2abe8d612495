# Stock drivers listen and send, with plain SQL and with fastnotify's functions.
# long

use v5.36;

use Test::More;

use Fastnotify::Driver;
use Fastnotify::Couriers;
use Fastnotify::Routes;
use Fastnotify::Test;

my $node = new_node('main', tcp => 1);

my $CHANNEL = '12+"34:#.';
my $QUOTED = '"12+""34:#."';
my $LONG_CHANNEL = 'n' x 255;
my $TEXT = "gr\xc3\xbc\xc3\x9fe";
my $LARGE = substr join(',', 1 .. 200_000), 0, 1024 * 1024;

my $program;
my $peer = connect_to($node);

sub ask (@words) { return $program->ask(@words); }

sub hears_every_sender ($how)
{
	for my $setting (qw(off on))
	{
		$peer->query("SET fastnotify.accelerate = $setting");
		for my $sql (
			"NOTIFY $QUOTED, '%s'",
			"SELECT pg_notify('$CHANNEL', '%s')",
			"SELECT fastnotify_notify('$CHANNEL', '%s')")
		{
			# A copy of an earlier one would come in its place.
			my $payload = "$TEXT " . Test::More->builder->current_test;
			$peer->query(sprintf $sql, $payload);
			is(ask('wait'), join("\t", $peer->pid, $CHANNEL, $payload), "$how, $setting: $sql");
		}
	}
	$peer->execute('SELECT fastnotify_notify($1, $2)', $CHANNEL, $LARGE);
	ok(ask('wait') eq join("\t", $peer->pid, $CHANNEL, $LARGE), "$how: 1 MB");
	hears_by_courier($how);
	return;
}

# A listener that has just had a large payload sends the next notification itself.
sub hears_by_courier ($how, $channel = $CHANNEL)
{
	my $before = by_courier($peer);
	my $intact = 1;
	wait_until(
		'a courier has delivered',
		sub {
			$peer->query("SELECT fastnotify_notify('$channel', '$TEXT')");
			$intact = 0 if ask('wait') ne join("\t", $peer->pid, $channel, $TEXT);
			return by_courier($peer) >= $before + 3;
		});
	return ok($intact, "$how: on a lent socket");
}

# Sends often enough for the drivers to prepare the statement on the server.
sub sends ($setting, $route, $payload, @statement)
{
	my @listeners = (core_listener_on($node, 'out'), listener_on($node, 'out'));
	ask('run', "SET fastnotify.accelerate = $setting");
	my $counts = sent_counts($peer, sub { ask('run', @statement) for 1 .. 12 });
	is($counts, $route eq 'fast' ? '12 fast, 0 core' : '0 fast, 12 core',
		"$setting: $statement[0]");
	for my $listener (@listeners)
	{
		ok(
			texts($listener->wait_notifications(12), $listener->drain) eq
			  join(' ', ("out:$payload") x 12),
			'each is heard once');
		$listener->disconnect;
	}
	return;
}

for my $driver (Fastnotify::Driver::names())
{
	subtest $driver => sub {
		$program = Fastnotify::Driver->new($driver, $node);

		ask('listen', $CHANNEL);
		hears_every_sender('LISTEN');

		# asyncpg reports only channels for which it has run LISTEN, so this one comes second.
		ask('run', 'SELECT fastnotify_listen(?)', $CHANNEL);
		hears_every_sender('both ways');
		ask('run', "UNLISTEN $QUOTED");
		ask('run', 'SELECT fastnotify_listen(?)', $CHANNEL);
		hears_every_sender('fastnotify_listen');

		# The server truncates the name in this LISTEN, but asyncpg remembers all of it.
		ask('listen', $LONG_CHANNEL) if $driver eq 'asyncpg';
		ask('run', 'SELECT fastnotify_listen(?)', $LONG_CHANNEL);
		hears_by_courier('255 bytes', $LONG_CHANNEL);

		for my $setting (qw(off on))
		{
			my $route = $setting eq 'on' ? 'fast' : 'core';
			sends($setting, $route, 'x', "NOTIFY out, 'x'");
			sends($setting, $route, $TEXT, 'SELECT pg_notify(?, ?)', 'out', $TEXT);
			sends($setting, 'fast', $TEXT, 'SELECT fastnotify_notify(?, ?)', 'out', $TEXT);
		}

		ask('run', 'SELECT fastnotify_notify(?, ?)', $CHANNEL, $LARGE);
		ok((split /\t/, ask('wait'))[2] eq $LARGE, 'it sends 1 MB, and hears itself');
		ok($program->finish, 'it ends without an error');
	};
}

done_testing();
