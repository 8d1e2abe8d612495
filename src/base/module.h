/*
 * module.h
 *	  How a module is wired to the server and to the end of a transaction.
 */
#ifndef FASTNOTIFY_MODULE_H
#define FASTNOTIFY_MODULE_H

/* A module that has shared memory or hooks.  fastnotify.c lists them.  Any callback may be NULL. */
typedef struct Module
{
	/* Installs hooks and registers callbacks, while the library is being preloaded. */
	void (*install)(void);

	/* Requests shared memory and locks. */
	void (*shmem_request)(void);

	/* Finds the shared memory, and initializes it if it is new. */
	void (*shmem_init)(void);
} Module;

/*
 * A module that has work to do at the end of a transaction.  transaction.c lists them, and
 * calls each callback in the order of that list.  Any callback may be NULL.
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
} Participant;

#endif
