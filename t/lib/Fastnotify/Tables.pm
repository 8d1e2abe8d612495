package Fastnotify::Tables;

# For tests of what the extension stores in its tables.  They need the role "app".

use v5.36;

use Exporter qw(import);
use Test::More;

use Fastnotify::Subscriptions;
use Fastnotify::Test;

our @EXPORT = qw(@TABLES same_database store_some still_holds);

our @TABLES =
  ('fastnotify_rule', map { "fastnotify_durable_$_" } qw(subscriptions channels log_0 log_1));

# Another connection to a client's database.
sub same_database ($node, $client, $user)
{
	return connect_to(
		$node,
		database => $client->query('SELECT current_database()'),
		user => $user);
}

# Protects the channel "secret", and leaves one notification waiting in the subscription "s".
sub store_some ($admin)
{
	$admin->query("SELECT fastnotify_protect('secret'), fastnotify_subscribe_durable('s', '{a}')");
	$admin->query("NOTIFY a, 'waiting'");
	return;
}

# Tests that all of that is still there, and leaves it so.
sub still_holds ($node, $admin)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
	my $app = same_database($node, $admin, 'app');
	is(join(' ', map { $app->sqlstate("NOTIFY $_") } qw(secret open)),
		'42501 00000', 'the rule holds');
	$app->query("NOTIFY a, 'new'");
	is(take($admin, 's'), 'waiting new', 'the subscription has its backlog, and gets more');
	$app->query("NOTIFY a, 'waiting'");
	$app->disconnect;
	return;
}

1;
