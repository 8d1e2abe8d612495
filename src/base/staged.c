/*
 * staged.c
 *	  Lists of what a transaction will do at its commit, that follow savepoints.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/module.h"
#include "base/staged.h"

uint32 transaction_concerns = CONCERN_ALL;
bool staging_is_closed;
bool execution_is_followed;

/* Returns a new, zeroed item that lasts until the end of the transaction. */
void *
staged_add_for(Concern concern, List **list, Size size)
{
	MemoryContext caller;
	SubTransactionId *item;

	staged_check_open();
	enlist(concern);
	caller = MemoryContextSwitchTo(TopTransactionContext);
	item = palloc0(size);
	*item = GetCurrentSubTransactionId();
	*list = lappend(*list, item);
	MemoryContextSwitchTo(caller);
	return item;
}

/* Takes off the last item if it is from this subtransaction; otherwise returns NULL. */
void *
staged_pop(List **list, SubTransactionId subid)
{
	SubTransactionId *item = *list == NIL ? NULL : llast(*list);

	if (item == NULL || *item < subid)
		return NULL;
	*list = list_delete_last(*list);
	return item;
}

void
staged_discard(List **list, SubTransactionId subid)
{
	void *item;

	while ((item = staged_pop(list, subid)) != NULL)
		pfree(item);
}

void
staged_refuse_late(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_TRANSACTION_STATE),
			 errmsg("cannot listen or notify this late in a commit"),
			 errhint("If another library does so from a transaction callback, put fastnotify "
					 "first in \"%s\".",
					 "shared_preload_libraries")));
}

/* Raises core's error if a transaction that has staged something is about to be prepared. */
void
staged_refuse_two_phase(bool has_staged)
{
	if (has_staged)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot PREPARE a transaction that has executed LISTEN, UNLISTEN, or "
						"NOTIFY")));
}
