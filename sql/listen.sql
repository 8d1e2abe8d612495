-- What fastnotify_listening_channels() shows as listens come and go.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS fastnotify;
RESET client_min_messages;
\pset format unaligned
\pset tuples_only on
\set channels 'SELECT array(SELECT c FROM fastnotify_listening_channels() c ORDER BY c COLLATE "C")'

:channels;

-- Names are taken as they are, and listening twice is listening once.
SELECT count(fastnotify_listen(c)) FROM unnest(ARRAY['a', 'A', 'a', 'two words', '12+"34']) c;
:channels;
SELECT count(fastnotify_unlisten(c)) FROM unnest(ARRAY['A', 'unknown']) c;
:channels;
SELECT fastnotify_unlisten_all();
:channels;

-- Changes take effect at commit.
BEGIN;
SELECT fastnotify_listen('a');
:channels;
COMMIT;
:channels;

BEGIN;
SELECT fastnotify_unlisten('a'), fastnotify_listen('b');
:channels;
ROLLBACK;
:channels;

-- The last word on a channel counts.
SELECT fastnotify_listen('b'), fastnotify_unlisten_all(), fastnotify_listen('c'),
       fastnotify_listen('d'), fastnotify_unlisten('d');
:channels;

-- Savepoints
BEGIN;
SAVEPOINT kept;
SELECT fastnotify_listen('kept');
RELEASE kept;
SAVEPOINT undone;
SELECT fastnotify_unlisten_all(), fastnotify_listen('undone');
ROLLBACK TO undone;
COMMIT;
:channels;

-- Exception blocks
DO $$
BEGIN
    PERFORM fastnotify_unlisten('kept');
    BEGIN
        PERFORM fastnotify_listen('undone');
        RAISE division_by_zero;
    EXCEPTION WHEN division_by_zero THEN
        PERFORM fastnotify_listen('handler');
    END;
END $$;
:channels;

-- Core's statements end these listens too.
UNLISTEN handler;
:channels;
UNLISTEN *;
:channels;
SELECT fastnotify_listen('a');
DISCARD ALL;
:channels;
