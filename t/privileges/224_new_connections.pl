# A new connection follows the rules as they are committed, whatever earlier ones have found.

use v5.36;

use Test::More;

use Fastnotify::Test;

my $node = new_node('main', conf => 'autovacuum = off');
my $admin = connect_to($node);
$admin->query('CREATE ROLE bob LOGIN');

sub new_bob () { return connect_to($node, user => 'bob'); }

sub outcome ($client) { return $client->sqlstate('LISTEN secret'); }

my $early = new_bob();
$early->query('NOTIFY a');
$admin->query("BEGIN; SELECT fastnotify_protect('secret')");
is(outcome(new_bob()), '00000', 'a rule that is not committed does not count');
$admin->query('COMMIT');
is(outcome(new_bob()), '42501', 'a committed one does, for a new connection');
is(outcome($early), '42501', 'and for one that has found no rules before');

my $remover = connect_to($node);
$remover->query("BEGIN; SELECT fastnotify_unprotect('secret'); NOTIFY secret");
is(outcome(new_bob()), '42501', 'a transaction that has removed the last rule tells nobody');
$remover->query('COMMIT');
is(outcome(new_bob()), '00000', 'until it commits');

is(connect_to($node)->sqlstate(<<~'SQL'), '42501', 'a new connection sees its own rule');
	SELECT fastnotify_protect('secret'); SET LOCAL ROLE bob; LISTEN secret
	SQL

done_testing();
