/*
 * staged.h
 *	  Lists of what a transaction will do at its commit, that follow savepoints.
 *
 * An item is a struct whose first field is a SubTransactionId.  Those ids only
 * grow, so all that a subtransaction and its children added is at the end of the
 * list, and committing a subtransaction takes no work.
 */
#ifndef FASTNOTIFY_STAGED_H
#define FASTNOTIFY_STAGED_H

#include "nodes/pg_list.h"

#include "base/enlist.h"

/* Nothing can be staged from our pre-commit work to the end of the transaction. */
extern bool staging_is_closed;

extern void *staged_add_for(Concern concern, List **list, Size size);
extern void *staged_pop(List **list, SubTransactionId subid);
extern void staged_discard(List **list, SubTransactionId subid);

extern void staged_refuse_late(void);
extern void staged_refuse_two_phase(bool has_staged);

static inline void *
staged_add(List **list, Size size)
{
	return staged_add_for(CONCERN_ALL, list, size);
}

static inline void
staged_check_open(void)
{
	if (unlikely(staging_is_closed))
		staged_refuse_late();
}

#endif
