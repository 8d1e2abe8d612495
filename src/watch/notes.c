/*
 * notes.c
 *	  What the triggers of watched tables remember until the end of the transaction.
 *
 * The triggers also run when the library is not preloaded, and then get no callbacks.  So the
 * notes simply go with the transaction's memory.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "watch/notes.h"

typedef struct Notes
{
	MemoryContextCallback callback;
	List *warned[MAX_CAUSES]; /* the tables or types about which there has been a warning */
	CommandId latest_command; /* of those whose row triggers have fired */

	/* The tables that the latest TRUNCATE has emptied, and what tells that command from others */
	List *truncated;
	SubTransactionId truncated_in;
	CommandId truncated_by;
} Notes;

static Notes *notes;

static void
forget_notes(void *arg)
{
	notes = NULL;
}

static inline void
require_notes(void)
{
	if (likely(notes != NULL))
		return;
	notes = MemoryContextAllocZero(TopTransactionContext, sizeof(Notes));
	notes->callback.func = forget_notes;
	MemoryContextRegisterResetCallback(TopTransactionContext, &notes->callback);
}

static void
add_table(List **tables, Oid table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	*tables = lappend_oid(*tables, table);
	MemoryContextSwitchTo(caller);
}

/* Notes a warning, and tells whether it is the first of its kind. */
bool
note_warning(Oid table, int cause)
{
	Assert(cause >= 0 && cause < MAX_CAUSES);
	require_notes();
	if (list_member_oid(notes->warned[cause], table))
		return false;
	add_table(&notes->warned[cause], table);
	return true;
}

/*
 * Notes that a row trigger fires, and tells whether one of a later command has overtaken it.
 * AFTER triggers fire under the snapshot of the statement that has queued them.
 */
bool
note_row_trigger(void)
{
	CommandId command;

	require_notes();
	if (!ActiveSnapshotSet())
		return true;
	command = GetActiveSnapshot()->curcid;
	notes->latest_command = Max(notes->latest_command, command);
	return command < notes->latest_command;
}

static bool
is_same_truncate(void)
{
	return notes->truncated_in == GetCurrentSubTransactionId() &&
		   notes->truncated_by == GetCurrentCommandId(false);
}

/* Notes that the current command is about to empty a table with all of its partitions. */
void
note_truncation(Oid table)
{
	require_notes();
	if (!is_same_truncate())
	{
		list_free(notes->truncated);
		notes->truncated = NIL;
	}
	notes->truncated_in = GetCurrentSubTransactionId();
	notes->truncated_by = GetCurrentCommandId(false);
	add_table(&notes->truncated, table);
}

bool
truncation_is_noted(Oid table)
{
	return notes != NULL && is_same_truncate() && list_member_oid(notes->truncated, table);
}
