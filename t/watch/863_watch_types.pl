# Values read as to_json() and SELECT give them under the default settings, whatever the writer's are.

use v5.36;
use Test::More;

use Fastnotify::Test;
use Fastnotify::Watch;

my $node = new_node();
my $writer = connect_to($node);
my $observer = observer_of($node);

$writer->query(<<~'SQL');
	CREATE TYPE mood AS ENUM ('so "so"');
	CREATE DOMAIN days AS interval[];
	CREATE TYPE plain AS (d date, t time, i inet, m mood, j json, b bytea);
	CREATE TYPE mixed AS (p plain, at timestamptz, f float8, r regclass);
	SQL

my $odd = "SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET bytea_output = escape;"
  . "SET extra_float_digits = -5; SET TimeZone = 'Asia/Kolkata'; SET quote_all_identifiers = on";
my $plain = q{ROW('2020-01-02', '03:04:05.6', '::1', 'so "so"', '{"a":  1}', '\x00ff')::plain};

for my $value (
	"'1 day 2 hours'::interval",
	q{'{"1 day 2 hours"}'::days},
	"'2020-01-02'::date",
	"'{infinity,2020-01-02}'::date[]",
	q{'\x00ff'::bytea},
	"'{0.1234567890123,NaN,-Infinity}'::float8[]",
	"'(0.1234567890123,1)'::point",
	q{'{"2020-01-02 03:04+05"}'::timestamptz[]},
	"'[2020-01-02,2020-03-04)'::daterange",
	"'[2020-01-02 00:00+01,2020-07-02 00:00+01)'::tstzrange",
	"'{[2020-01-02 00:00+01,)}'::tstzmultirange",
	"'a b'::name",
	q{'\377'::"char"},
	q{'{"b": [1.0]}'::jsonb},
	$plain,
	"ROW($plain, '2020-01-02 03:04+05', 0.1234567890123, 'pg_class')::mixed")
{
	my ($text, $json) = split /\n/, $node->safe_psql('postgres', <<~"SQL");
		SET TimeZone = UTC;
		DROP TABLE IF EXISTS t;
		CREATE TABLE t AS SELECT 1 AS id, $value AS v;
		ALTER TABLE t ADD PRIMARY KEY (id);
		DO \$\$ BEGIN PERFORM fastnotify_watch('t', 't.{v}', '{v}'); END \$\$;
		SELECT v FROM t;
		SELECT to_json(v) FROM t;
		SQL
	$observer->drain;
	for my $settings (
		'RESET ALL',
		'SET TimeZone = UTC',
		"SET TimeZone = 'Europe/London'",
		"SET TimeZone = 'Etc/GMT-3'", $odd)
	{
		my ($event) = events_of($observer, $writer, $settings, 'UPDATE t SET id = id');
		is(
			"$event->{channel} " . $event->{payload} =~ s/.*?"row": //r,
			qq(t.$text {"v": $json}}),
			"$value after " . substr($settings, 0, 30));
	}
}

done_testing();
