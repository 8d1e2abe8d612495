# Each listener gets channels and payloads in its own encoding.

use v5.36;

use Encode qw(encode);
use Test::More;

use Fastnotify::Client qw(:messages);
use Fastnotify::Observe;
use Fastnotify::Test;

my $node = new_node();
my $admin = connect_to($node);

my %PERL_NAMES = (
	UTF8 => 'UTF-8',
	LATIN1 => 'iso-8859-1',
	WIN1251 => 'cp1251',
	SJIS => 'shiftjis',
	EUC_JP => 'euc-jp');
my %WORDS = (
	french => "d\x{e9}j\x{e0}",
	russian => "\x{43c}\x{438}\x{440}",
	japanese => "\x{8868}\x{793a}");

sub connect_in ($encoding, $database = 'postgres')
{
	return connect_to($node, database => $database, parameters => { client_encoding => $encoding });
}

sub check_word ($language, $database, $from, $to)
{
	my ($sent, $expected) = map { encode($PERL_NAMES{$_}, $WORDS{$language}) } $from, $to;
	my $listener = connect_in($to, $database);
	$listener->execute('SELECT fastnotify_listen($1)', $expected);

	for my $wakeup ('latch', 'signal')
	{
		$listener->send_bytes(flush_message()) if $wakeup eq 'signal';
		wait_asleep($listener);
		connect_in($from, $database)->execute('SELECT fastnotify_notify($1, $2)', $sent, "<$sent>");
		is(texts($listener->wait_notifications(1)),
			"$expected:<$expected>", "$from to $to in database $database, by $wakeup");
	}
	return;
}

$admin->query('CREATE DATABASE euc_jp ENCODING EUC_JP TEMPLATE template0');
connect_in('UTF8', 'euc_jp')->query('CREATE EXTENSION fastnotify');

check_word(french => 'postgres', UTF8 => 'LATIN1');
check_word(french => 'postgres', LATIN1 => 'UTF8');
check_word(russian => 'postgres', UTF8 => 'WIN1251');
check_word(japanese => 'postgres', EUC_JP => 'SJIS');
check_word(japanese => 'euc_jp', SJIS => 'UTF8');

my $french = encode('UTF-8', $WORDS{french});

subtest 'a change of encoding' => sub {
	my $listener = listener_on($node, 'a');
	$listener->query('BEGIN');
	$admin->query(notify(a => $french));
	$listener->query('SET client_encoding = LATIN1; COMMIT');
	is(texts($listener->drain), "a:$WORDS{french}", 'applies to what is pending');
};

subtest "a payload that the client's encoding cannot hold" => sub {
	my ($narrow, $wide) = (connect_in('LATIN1'), connect_in('UTF8'));
	$_->query("SELECT fastnotify_listen('b')") for $narrow, $wide;
	my $russian = encode('UTF-8', $WORDS{russian});
	is($admin->sqlstate(notify(b => $russian)), '00000', 'does not fail the sender');
	is(texts($wide->wait_notifications(1)), "b:$russian", 'reaches other listeners');

	my $error = $narrow->finish->{error};
	is("$error->{severity} $error->{sqlstate}", 'FATAL 22P05', 'and ends that one, not silently');
};

subtest 'the limit on names' => sub {
	my $client = connect_in('LATIN1');
	is($client->sqlstate(notify("\x{e9}" x 127 . 'x')), '00000', '255 bytes on the server fit');
	is($client->sqlstate(notify("\x{e9}" x 128)), '22023', '256 do not');
};

done_testing();
