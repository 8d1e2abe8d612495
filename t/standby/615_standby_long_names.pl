# Channels and prefixes of up to 255 bytes in the primary's list, and on a standby.

use v5.36;
use Test::More;

use Fastnotify::Observe;
use Fastnotify::Standby;
use Fastnotify::Test;

my $SHORT = 'n' x 63;
my ($LISTED, $UNLISTED) = map { 'n' x 254 . $_ } qw(a b);
my $PREFIX = 'p' x 200;

my $primary = new_primary('primary', "$SHORT, $LISTED, $PREFIX*");
my $standby = standby_of($primary, 'standby');

my @listeners = map { listener_on($standby, 'fence', $_) } $SHORT, $LISTED;
my $under = listener_on($standby, 'fence');
$under->query("SELECT fastnotify_listen_prefix('${PREFIX}x')");

connect_to($primary)
  ->query(join ';', map { notify($_) } $SHORT, $LISTED, $UNLISTED, $PREFIX, "${PREFIX}xy");
is(until_fence($primary, $listeners[0]), "$SHORT:", 'a short name gets none that starts with it');
is(until_fence($primary, $listeners[1]), "$LISTED:", 'a long one arrives whole');
is(until_fence($primary, $under), "${PREFIX}xy:", 'also under a long prefix');

is(
	$under->error("SELECT fastnotify_listen('$UNLISTED')")->{message},
	qq(channel "$UNLISTED" is not in the primary's "fastnotify.replicate_channels"),
	'the list is compared to the last byte');
is($under->sqlstate("SELECT fastnotify_listen_prefix(repeat('p', 199))"),
	'55000', 'for prefixes too');

$_->stop for $standby, $primary;
done_testing();
