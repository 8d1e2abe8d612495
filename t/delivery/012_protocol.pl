# Pipelines, and the rest of what a client may send.

use v5.36;

use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Observe;
use Fastnotify::Test;
use Fastnotify::Transport;

my $node = new_node();
check_transport($node, sub { connect_to($node) });

my $sender = connect_to($node);
my $client = listener_on($node, 'a');

sub next_types ($count)
{
	return join '', map { ($client->next_message)[0] } 1 .. $count;
}

sub is_pushed_to ($name)
{
	$client->take_notifications;
	wait_asleep($client);
	$sender->query(notify(a => 'pushed'));
	return is(texts($client->wait_notifications(1)), 'a:pushed', "pushed to $name");
}

subtest 'pipeline mode' => sub {
	$client->send_bytes(map { statement_messages(notify(a => $_)) . sync_message() } 1 .. 50);
	is(join('', map { $client->finish->{types} } 1 .. 50), '12DCAZ' x 50, 'many transactions');
	is(texts($client->take_notifications), join(' ', map { "a:$_" } 1 .. 50), 'in order');
	is_pushed_to('after them');

	$client->send_bytes(statement_messages(notify(a => 'own')), flush_message());
	is(next_types(4), '12DC', 'a transaction waits for its Sync');
	$sender->query(notify(a => 'other'));
	$client->send_bytes(statement_messages('SELECT 1'), flush_message());
	is(next_types(4), '12DC', 'and nothing arrives inside it');
	is($client->send_bytes(sync_message())->finish->{types}, 'AAZ', 'but at the Sync');
	is(texts($client->take_notifications), 'a:other a:own', 'in commit order');

	$client->send_bytes((map { statement_messages($_) } notify('a'), 'nonsense', notify('a')),
		sync_message());
	is($client->finish->{types}, '12DCEZ', 'a failed pipeline sends nothing');
	is_pushed_to('after it');
};

subtest 'a suspended portal' => sub {
	$client->send_bytes(parse_message('VALUES (1), (2), (3)'),
		bind_message(), execute_message(1), flush_message());
	is(next_types(4), '12Ds', 'gives its first row');
	$sender->query(notify('a'));
	is($client->send_bytes(execute_message(), sync_message())->finish->{types},
		'DDCAZ', 'and is not interrupted');
};

subtest 'COPY' => sub {
	$client->query('CREATE TEMP TABLE t (id int)');
	is($client->start('COPY t FROM STDIN') && next_types(1), 'G', 'starts');
	$sender->query(notify('a'));
	is($client->send_bytes(message('d', "1\n"), message('c'))->finish->{types},
		'CAZ', 'and is not interrupted');
	is_pushed_to('after it');
};

subtest 'a function call message' => sub {
	my $oid = $sender->query("SELECT 'fastnotify_notify'::regproc::oid");
	$client->send_bytes(message('F', pack 'N n n (N/a*)3 n', $oid, 0, 3, qw(a call true), 0));
	is($client->finish->{types}, 'VAZ', 'can send');
	is_pushed_to('after it');
};

subtest 'a query that comes in pieces' => sub {
	my $query = query_message('SELECT 1');
	for my $cut (1, 3, 8)
	{
		$client->send_bytes(substr $query, 0, $cut);
		wait_asleep($client);
		$sender->query(notify(a => $cut));
		my $answer = $client->send_bytes(substr $query, $cut)->finish_query;
		is("$answer " . texts($client->take_notifications), "1 a:$cut", "cut after $cut bytes");
	}
};

done_testing();
