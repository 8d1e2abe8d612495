# Each driver passes over heartbeats, which keep its connection open behind a relay and PgBouncer.
# long

use v5.36;

use Test::More;

use Fastnotify::Driver;
use Fastnotify::Pooler;
use Fastnotify::Relay;
use Fastnotify::Test;

my $node = new_node('main', tcp => 1, conf => "fastnotify.heartbeat = '100ms'");
my $admin = connect_to($node);

my $relay = Fastnotify::Relay->new($node, 3);
for my $driver (Fastnotify::Driver::names())
{
	my $program = Fastnotify::Driver->new($driver, $relay);
	$program->ask('listen', 'a');

	# The driver is in its idle reader for longer than the relay leaves a quiet connection open.
	my $sender = connect_to($node);
	$sender->start("SELECT pg_sleep(4); NOTIFY a, 'late'");
	is($program->ask('wait'), $sender->pid . "\ta\tlate", "$driver waits through heartbeats");
	$sender->finish_query;
	if ($driver eq 'pgjdbc')
	{
		like($program->ask('warning'), qr/fastnotify heartbeat/, 'it keeps them as warnings');
		is($program->ask('warning'), 'null', 'until they are cleared');
	}

	$admin->query('SELECT pg_sleep(0.3)');
	is($program->ask('get', "SELECT 'answer'"), 'answer', 'and through those ahead of a query');
	ok($program->finish, 'it ends without an error');
}

subtest 'PgBouncer' => sub {
	my $pooler = Fastnotify::Pooler->new($node, 1);
	my $console = connect_to($pooler, user => 'pgbouncer', database => 'pgbouncer');
	$console->query("SET pool_mode = 'session'");

	my $first = connect_to($pooler);
	$first->query('LISTEN a');
	is(join('', map { ($first->next_message)[0] } 1 .. 3), 'NNN', 'passes them on');
	$admin->query("NOTIFY a, 'x'");
	is(texts($first->drain), 'a:x', 'and notifications between them');
	$first->next_message;
	$first->disconnect;

	my $next = connect_to($pooler);
	$next->query('');
	is($next->run('SELECT pg_sleep(0.3)')->{types}, 'TDCZ', 'the next client gets none');

	$console->query('SET query_timeout = 1');
	$next->query('LISTEN a');
	like($next->finish->{error}{message}, qr/query.timeout/, 'query_timeout must be off');
};

done_testing();
