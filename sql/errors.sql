-- The messages for bad input.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS fastnotify;
RESET client_min_messages;

SELECT fastnotify_listen(NULL);
\echo :SQLSTATE
SELECT fastnotify_listen('');
\echo :SQLSTATE
SELECT fastnotify_listen(repeat('n', 256));
\echo :SQLSTATE
SELECT fastnotify_unlisten(NULL);
\echo :SQLSTATE
SELECT fastnotify_notify(NULL, 'payload');
\echo :SQLSTATE
SELECT fastnotify_notify(repeat('n', 256));
\echo :SQLSTATE
SELECT fastnotify_notify('a', repeat('x', 1024 * 1024 + 1));
\echo :SQLSTATE

BEGIN;
SELECT fastnotify_listen('a');
PREPARE TRANSACTION 'fastnotify';
\echo :SQLSTATE

SELECT count(*) FROM fastnotify_listening_channels();
