-- A connection hears what it sends.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS fastnotify;
RESET client_min_messages;
\pset format unaligned
\pset tuples_only on

-- psql prints the sender's pid, so its output goes through a filter.  What was
-- heard appears when the filter is closed.
\set filter '| sed -n "s/^Asynchronous notification \\(.*\\) received from .*/heard \\1/p"'

SELECT fastnotify_listen('a'), fastnotify_listen('b');

-- Payloads and names
\o :filter
SELECT fastnotify_notify('a', 'text');
SELECT fastnotify_notify('a');
SELECT fastnotify_notify('a', NULL);
SELECT fastnotify_notify(payload => 'named', channel => 'b');
SELECT fastnotify_notify('A', 'another channel');
\o

-- Duplicates arrive once, at the place of the first.
\o :filter
SELECT fastnotify_notify(c, p)
FROM (VALUES ('a', '1'), ('b', '1'), ('a', '2'), ('a', '1')) v (c, p);
\o

-- Only what commits is sent.
\o :filter
BEGIN;
SELECT fastnotify_notify('a', 'rolled back');
ROLLBACK;
BEGIN;
SELECT fastnotify_notify('a', 'first');
SAVEPOINT s;
SELECT fastnotify_notify('a', 'last');
ROLLBACK TO s;
SELECT fastnotify_notify('a', 'second');
SELECT fastnotify_notify('a', 'last');
COMMIT;
\o

-- From a trigger
CREATE TEMP TABLE orders (id int);
CREATE FUNCTION pg_temp.announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fastnotify_notify('a', to_json(NEW)::text);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION pg_temp.announce();
\o :filter
INSERT INTO orders VALUES (1), (2);
\o

-- Beside core
LISTEN c;
\o :filter
NOTIFY a, 'from core';
NOTIFY c, 'within core';
SELECT fastnotify_notify('c', 'to core');
\o

-- After an unlisten
\o :filter
SELECT fastnotify_unlisten('a');
SELECT fastnotify_notify('a', 'unheard'), fastnotify_notify('b', 'heard');
\o
