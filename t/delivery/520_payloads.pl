# Large payloads, and repeats.

use v5.36;
use Digest::MD5 qw(md5_hex);
use Test::More;
use Fastnotify::Observe;
use Fastnotify::Subscriptions;
use Fastnotify::Test;
use Fastnotify::Workers;

my $LIMIT = 1_048_576;

my $node = new_node();
my $sender = connect_to($node);
my $reader = connect_to($node);

my %listener = (
	'a listener' => listener_on($node, 'a'),
	'a LISTEN client' => connect_to($node),
	'a prefix listener' => connect_to($node),
	'a worker' => workers_on($node, 'a', 1));
$listener{'a LISTEN client'}->query('LISTEN a');
$listener{'a prefix listener'}->query("SELECT fastnotify_listen_prefix('a')");
my $after = subscribe($reader, 'feed', 'a');

sub digest (@payloads)
{
	return join ' ', map { length > 32 ? md5_hex($_) : $_ } @payloads;
}

sub all_get ($name, @payloads)
{
	return subtest $name => sub {
		my %got = (subscription => [ fetch($reader, 'feed', $after) ]);
		$after = $got{subscription}[-1]{id};
		$got{$_} = [ $listener{$_}->wait_notifications(scalar @payloads), $listener{$_}->drain ]
		  for keys %listener;
		is(digest(map { $_->{payload} } @{ $got{$_} }), digest(@payloads), $_) for sort keys %got;
	};
}

# No two parts of such a payload are alike.
sub payload_of ($length) { return substr join(',', $length .. $length + $length / 4), 0, $length; }

my @mixed = map { ($_, payload_of($_)) } 7999, 8000, 32_768, 65_536, 131_072, $LIMIT - 1, $LIMIT;
send_each($sender, 'a', @mixed);
all_get('large payloads, in order with small ones', @mixed);

$sender->query('BEGIN');
send_each($sender, 'a', @mixed, @mixed);
$sender->query('COMMIT');
all_get('in one transaction, where their repeats are dropped', @mixed);

$sender->query("CREATE TABLE stored AS SELECT repeat('ab', $LIMIT / 2) AS body");
$sender->query("SELECT fastnotify_notify('a', body) FROM stored");
all_get('a compressed value from a table', 'ab' x ($LIMIT / 2));

is($sender->sqlstate("SELECT fastnotify_notify('a', repeat('x', $LIMIT + 1))"),
	'22023', 'one byte more is refused');
is($sender->sqlstate("SELECT fastnotify_notify('a', repeat(chr(233), $LIMIT / 2 + 1))"),
	'22023', 'the limit counts bytes');
for my $accelerate (qw(off on))
{
	is($sender->sqlstate("SET LOCAL fastnotify.accelerate = $accelerate; $_"),
		'22023', "the limit of core holds with acceleration $accelerate")
	  for "NOTIFY a, '" . 'x' x 8000 . "'", "SELECT pg_notify('a', repeat('x', 8000))";
}

sub repeat ($payload) { return "SELECT fastnotify_notify('a', '$payload', deduplicate => false)"; }

$sender->query(join ';', map { repeat($_) } qw(x x y x));
all_get('repeats', qw(x x y x));

$sender->query(
	join ';', notify(a => 'x'),
	repeat('x'), repeat('y'),
	notify(a => 'y'),
	notify(a => 'x'));
all_get('each call decides for itself', qw(x x y));

$sender->query(
	join ';', 'BEGIN', repeat('x'), 'SAVEPOINT s',
	repeat('x'), repeat('y'), 'ROLLBACK TO s', notify(a => 'x'),
	notify(a => 'y'), repeat('x'), 'COMMIT');
all_get('repeats follow savepoints', qw(x y x));

$sender->query(repeat('x') . ' FROM generate_series(1, 900);' . notify(a => 'x'));
all_get('many repeats', ('x') x 900);

is($sender->sqlstate("SELECT fastnotify_notify('a', 'x', NULL)"), '22023', 'a null choice');

subtest 'a client in another encoding' => sub {
	my $latin = connect_to($node, parameters => { client_encoding => 'LATIN1' });
	$latin->query('LISTEN b');
	$sender->query("SELECT fastnotify_notify('b', repeat(chr(233), $LIMIT / 2))");
	is(
		digest(payloads($latin->wait_notifications(1))),
		digest("\xe9" x ($LIMIT / 2)),
		'gets its own');
};

subtest 'a fetch of large payloads' => sub {
	my $id = subscribe($reader, 'large', 'c');
	$sender->query("SELECT fastnotify_notify('c', repeat('x', $LIMIT), false)") for 1 .. 70;
	my @counts;
	for (1 .. 2)
	{
		(my $count, $id) = split /\|/,
		  $reader->query(
			"SELECT count(*), (array_agg(id))[count(*)] FROM fastnotify_fetch('large', '$id')");
		push @counts, $count;
	}
	is("@counts", '64 6', 'stops at 64 MB');
};

done_testing();
