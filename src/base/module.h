/*
 * module.h
 *	  How a module is wired to the server and to the end of a transaction.
 *
 * A session that uses nothing of ours must not pay for it.  So the callbacks that could run for each
 * statement are narrow, and a participant is called only in a transaction that has enlisted it.
 * enlist.h has the rule for that.
 */
#ifndef FASTNOTIFY_MODULE_H
#define FASTNOTIFY_MODULE_H

#include "catalog/objectaccess.h"

#include "base/enlist.h"

struct PlannedStmt;
struct UtilityCall;
struct XLogReaderState;

/* A set of resource managers has one bit for each. */
#define RMGR_BIT(manager) ((uint32) 1 << (manager))

/*
 * A module that has shared memory, or must hear from the server.  fastnotify.c lists them, and
 * the hooks in src/hooks call each callback in the order of that list.  Any callback may be NULL.
 */
typedef struct Module
{
	/* Sets the module up, while the library is being preloaded.  It installs no hook. */
	void (*install)(void);

	/*
	 * Gets the module's shared memory with the functions of shared.h, and initializes it if it is
	 * new.  It is also called before that memory exists, to learn its size.  It allocates in
	 * TopMemoryContext.
	 */
	void (*set_up_shmem)(bool is_new);

	/* Runs a utility statement, usually by passing it on; see utility_call.h. */
	void (*run_utility)(struct UtilityCall *call);

	/*
	 * Does run_utility also get the routine statements?  Those are NOTIFY, LISTEN, UNLISTEN, and the
	 * transaction commands other than COMMIT PREPARED.  They enlist nobody.
	 */
	bool runs_routine_statements;

	/* Tells whether the planner must not inline this SQL function. */
	bool (*forbids_inlining)(Oid function);

	/*
	 * These may change a plan that has just been made, and one that is about to run.  The second is
	 * called only in a process in which some module has set execution_is_followed.
	 */
	void (*after_planning)(struct PlannedStmt *statement);
	void (*before_execution)(struct PlannedStmt *statement);

	/* Hears that an object is being created, altered, dropped or truncated. */
	void (*object_accessed)(ObjectAccessType access, Oid classid, Oid objectid, int subid);

	/* Hears that pg_notify(), or a function that is not built in, will be used.  Enlists nobody. */
	void (*function_used)(Oid function);

	/* May refuse a statement that needs these privileges of this role on a table. */
	void (*table_accessed)(Oid relid, uint64 privileges, Oid role);

	/* May change an error or other message on its way to the log. */
	void (*before_logging)(ErrorData *error);

	/*
	 * Hears, in the startup process, that WAL is about to be replayed.  Returns the set of resource
	 * managers whose records the module needs in this recovery.  Only those are passed to the two
	 * other callbacks, which cannot fail.
	 */
	uint32 (*redo_begins)(void);
	void (*before_redo)(struct XLogReaderState *record);
	void (*after_redo)(struct XLogReaderState *record);
} Module;

/* See before_execution.  Nothing clears it. */
extern bool execution_is_followed;

/*
 * A module that has work to do at the end of a transaction.  hooks/transaction.c lists them,
 * and calls each callback in the order of that list, if the transaction has enlisted the module.
 * One that is enlisted late misses the callbacks that have begun.  Any callback may be NULL.
 */
typedef struct Participant
{
	/* Does all that can fail, before the commit.  Allocates in TopTransactionContext. */
	void (*pre_commit)(void);

	/* Raises an error if the transaction cannot be prepared for two-phase commit. */
	void (*check_two_phase)(void);

	/* Undoes what an aborted subtransaction and its children did.  Cannot fail. */
	void (*rollback_to)(SubTransactionId subid);

	/* Acts on the outcome, while the transaction still has its locks.  Cannot fail. */
	void (*at_end)(bool committed);

	/* Acts on the outcome, once the transaction has released its locks.  Cannot fail. */
	void (*after_locks)(bool committed);

	/* Tells whether it has anything to do or forget.  Asserted to be false unless it is enlisted. */
	bool (*has_work)(void);
} Participant;

#endif
