# Senders that wait for each other, or fail at the last moment.

setup
{
	SET client_min_messages = warning;
	CREATE EXTENSION IF NOT EXISTS fastnotify;
	CREATE TABLE counters AS SELECT id, 0 AS n FROM generate_series(1, 2) id;
	CREATE PROCEDURE bump(which int) LANGUAGE sql AS $$
		UPDATE counters SET n = n + 1 WHERE id = which
		RETURNING fastnotify_notify('counters', id || '=' || n)
	$$;
}

teardown
{
	DROP PROCEDURE bump;
	DROP TABLE counters;
}

session listener
setup { DO $$ BEGIN PERFORM fastnotify_listen('counters'); END $$; }
step l_check { RESET work_mem; }
teardown { UNLISTEN *; }

session first
step f_begin { BEGIN; }
step f_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(n) FROM counters; }
step f_bump { CALL bump(1); }
step f_commit { COMMIT; }
step f_rollback { ROLLBACK; }

session second
step s_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(n) FROM counters; }
step s_bump { CALL bump(1); }
step s_bump_other { CALL bump(2); }
step s_commit { COMMIT; }

# A sender that waited for another's row lock comes after it.
permutation f_begin f_bump s_bump f_commit l_check
permutation f_begin f_bump s_bump f_rollback l_check

# A commit that fails to serialize sends nothing, and holds up nothing behind it.
permutation f_serializable s_serializable f_bump s_bump_other f_commit s_commit f_bump l_check
