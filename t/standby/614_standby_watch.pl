# A standby judges a watch's events, and tells of withheld ones, as the primary does.

use v5.36;
use Test::More;

use Fastnotify::Consumer;
use Fastnotify::Couriers;
use Fastnotify::Standby;
use Fastnotify::Test;
use Fastnotify::Watch;

my $primary = new_primary('primary', 't.*');
my $admin = connect_to($primary);
Fastnotify::Consumer::allow_all($admin);
$admin->query(<<~'SQL');
	CREATE ROLE keeper; CREATE ROLE heir; CREATE ROLE ann LOGIN; CREATE ROLE eve LOGIN;
	CREATE TABLE pay (id int PRIMARY KEY, amount text);
	ALTER TABLE pay OWNER TO keeper;
	GRANT SELECT ON pay TO ann;
	SELECT fastnotify_watch('pay', 't.a', '{amount}');
	SQL
my $standby = standby_of($primary, 'standby');
my @kinds = grep { !/durable/ } Fastnotify::Consumer::kinds();
my @ann = map { Fastnotify::Consumer->new($standby, $_, 'ann', 't.a') } @kinds;
my @eve = map { Fastnotify::Consumer->new($standby, $_, 'eve', 't.a') } @kinds;

sub warning_for ($role)
{
	return qq([42501 role "$role" gets no events of watched table public.pay]);
}

sub run ($sql)
{
	$admin->query($_) for $sql, "SELECT fastnotify_notify('t.a', 'fence')";
	return catch_up($primary, $standby);
}

sub all_hear ($consumers, $expected, $name)
{
	return is_deeply({ map { $_->kind => $_->hears } @$consumers },
		{ map { $_->kind => $expected } @$consumers }, $name);
}

run("INSERT INTO pay VALUES (1, '5')");
all_hear(\@ann, 't.a INSERT id=1 amount=5', 'a role with SELECT gets the event');
all_hear(\@eve, warning_for('eve'), 'another gets a warning');

wait_lent(connect_to($standby), $ann[0]->client);
run("INSERT INTO pay VALUES (2, '5'); REVOKE SELECT ON pay FROM ann; GRANT SELECT ON pay TO eve");
all_hear(\@ann, warning_for('ann'), 'a revoke holds from its replay, also for a courier');
all_hear(\@eve, 't.a INSERT id=2 amount=5', 'and so does a grant');

$admin->query(<<~'SQL');
	SELECT fastnotify_grant('listen', 't.a', '-'), fastnotify_grant('notify', 't.a', 'keeper');
	REASSIGN OWNED BY keeper TO heir; DELETE FROM pay WHERE id = 1; REASSIGN OWNED BY heir TO keeper
	SQL
run('DELETE FROM pay');
is(
	$_->hears,
	$_->kind eq 'subscription' ? 'FN001' : 't.a TRUNCATE reload; t.a DELETE id=2',
	'a withheld event is made known: ' . $_->kind) for @ann;
$_->stop for @ann, @eve;

subtest 'a transaction of many records, with events of the largest size' => sub {
	my $listener = listener_on($standby, 't.a');
	my $room = 1_048_576 -
	  length '{"op": "INSERT", "table": "public.pay", "key": {"id": 1}, "row": {"amount": ""}}';
	$admin->query(<<~"SQL");
		SELECT fastnotify_notify('t.a', repeat('x', 300000));
		INSERT INTO pay SELECT n, repeat('x', $room) FROM generate_series(1, 5) n
		SQL
	is_deeply(
		[ map { length $_->{payload} } $listener->wait_notifications(6) ],
		[ 300_000, (1_048_576) x 5 ],
		'arrives whole');
};

$_->stop for $standby, $primary;

done_testing();
