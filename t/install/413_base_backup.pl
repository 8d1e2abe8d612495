# pg_basebackup while backlog is on disk.

use v5.36;
use Test::More;

use Fastnotify::Install;
use Fastnotify::Test;

my $COUNT = 200;

my $node =
  new_node('main', conf => 'fastnotify.queue_memory = 1MB', initdb => ['--data-checksums']);
my $admin = connect_to($node);
my $listener = listener_on($node, 'a');
$listener->query('BEGIN');
$admin->query("SELECT fastnotify_notify('a', rpad('$_', 20000))") for 1 .. $COUNT;

sub queue_files ($directory) { return must('find', $directory, qw(-path *.fastnotify/*)); }
isnt(queue_files($node->data_dir), '', 'backlog is on disk');

my $backup = $node->backup_dir . '/backup';
is(must(qw(pg_basebackup --no-sync --checkpoint=fast -d), $node->connstr, '-D', $backup),
	'', 'pg_basebackup says nothing');
is(queue_files($backup), '', 'and leaves the backlog out');
like(must('pg_verifybackup', $backup), qr/successfully verified/, 'the backup is sound');

my $copy = new_node('copy', start => 0);
must('mv', $copy->data_dir . '/postgresql.conf', $backup);
must('rm', '-r', $copy->data_dir);
must('mv', $backup, $copy->data_dir);
$copy->start;
my $client = listener_on($copy, 'a');
is($client->query('SELECT memory_bytes + disk_bytes FROM pg_stat_fastnotify'),
	0, 'a copy starts empty');
$client->query("SELECT fastnotify_notify('a', 'new')");
is(texts($client->drain), 'a:new', 'and works');
$copy->stop;

$listener->query('COMMIT');
is_deeply(
	[ map { $_->{payload} =~ s/ +$//r } $listener->wait_notifications($COUNT), $listener->drain ],
	[ 1 .. $COUNT ],
	"the original's listener gets all of it");

$node->stop;
done_testing();
