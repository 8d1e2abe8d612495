# Where notifications arrive, as the transactions of two senders and a listener interleave.

setup
{
	SET client_min_messages = warning;
	CREATE EXTENSION IF NOT EXISTS fastnotify;
}

session listener
setup { DO $$ BEGIN PERFORM fastnotify_listen('a'), fastnotify_listen('b'); END $$; }
step l_begin { BEGIN; }
step l_unlisten { DO $$ BEGIN PERFORM fastnotify_unlisten('a'); END $$; }
step l_listen { DO $$ BEGIN PERFORM fastnotify_listen('a'); END $$; }
step l_commit { COMMIT; }
step l_rollback { ROLLBACK; }
step l_check { RESET work_mem; }
teardown { UNLISTEN *; }

session first
step f_send { BEGIN; DO $$ BEGIN PERFORM fastnotify_notify('a', 'f1'); END $$; }
step f_more { DO $$ BEGIN PERFORM fastnotify_notify('b', 'f2'); END $$; }
step f_commit { COMMIT; }
step f_rollback { ROLLBACK; }

session second
step s_send { DO $$ BEGIN PERFORM fastnotify_notify('a', 's1'); END $$; }

# The order is that of the commits, and a transaction stays together.
permutation f_send s_send f_more f_commit l_check
permutation f_send s_send l_check f_rollback l_check

# Nothing arrives inside a transaction block.
permutation l_begin s_send l_check l_commit
permutation l_begin s_send l_check l_rollback

# An unlisten counts from its commit, and drops what is pending on that channel.
permutation l_begin l_unlisten f_send f_more f_commit l_commit
permutation l_begin l_unlisten s_send l_rollback
permutation l_begin l_unlisten s_send l_listen l_commit

# A listen hears a transaction that sent before it but commits after it.
permutation l_unlisten f_send l_listen f_commit l_check

# It hears one that committed after its statement, and before its own commit.
permutation l_unlisten l_begin l_listen s_send l_commit l_check
