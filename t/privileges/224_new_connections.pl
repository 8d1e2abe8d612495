# A new connection learns from earlier ones that there are no rules, and only while that is so.

use v5.36;

use Test::More;

use Fastnotify::Test;

my $node = new_node('main', conf => 'autovacuum = off');
my $admin = connect_to($node);
$admin->query('CREATE ROLE bob LOGIN');

sub new_bob (@options) { return connect_to($node, user => 'bob', @options); }

sub outcome ($client) { return $client->sqlstate('LISTEN secret'); }

# Whether a new connection's first listen looks into the table of rules.
sub reads_rules ()
{
	return new_bob()->query(<<~'SQL');
		LISTEN a;
		SELECT pg_stat_get_xact_numscans(oid) > 0 FROM pg_class WHERE relname = 'fastnotify_rule'
		SQL
}

is(reads_rules(), 't', 'the first connection looks for rules');
is(reads_rules(), 'f', 'the next does not');

my $early = new_bob();
$early->query('NOTIFY a');
$admin->query("BEGIN; SELECT fastnotify_protect('secret')");
is(outcome(new_bob()), '00000', 'a rule that is not committed does not count');
$admin->query('COMMIT');
is(outcome(new_bob()), '42501', 'a committed one does, for a new connection');
is(outcome($early), '42501', 'and for one that has never looked');

my $remover = connect_to($node);
$remover->query("BEGIN; SELECT fastnotify_unprotect('secret'); NOTIFY secret");
is(outcome(new_bob()), '42501', 'a transaction that has removed the last rule tells nobody');
$remover->query('COMMIT');
is(outcome(new_bob()), '00000', 'until it commits');

is(connect_to($node)->sqlstate(<<~'SQL'), '42501', 'a new connection sees its own rule');
	SELECT fastnotify_protect('secret'); SET LOCAL ROLE bob; LISTEN secret
	SQL

done_testing();
