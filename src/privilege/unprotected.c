/*
 * unprotected.c
 *	  Lets a new backend learn from an earlier one that its database has no rules.
 *
 * Finding and checking the table of rules fills a new backend's caches, which takes half as long as
 * connecting did.  So a backend that finds no rules leaves a note with the epochs of changes.c.  The
 * note holds for as long as they do: a commit that changes a rule, a database or any table opens its
 * bracket before it is visible, and closes it with a new epoch.
 *
 * A transaction that has written may see rules that others do not, or miss some.  It neither leaves
 * a note nor believes one.  Nor are there notes on a server that allows prepared transactions: when
 * a logical subscriber commits one, the bracket comes too late.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/inval.h"

#include "base/shared.h"
#include "privilege/changes.h"
#include "privilege/unprotected.h"

/* Databases that share a place overwrite each other's notes, which only costs them time. */
#define NUM_NOTES 1021

#define NO_NOTE 0

/* Any backend writes these, each as a whole. */
static pg_atomic_uint64 *notes;

static void
set_up_shmem(bool is_new)
{
	notes =
		shared_struct("fastnotify databases without rules", NUM_NOTES * sizeof(pg_atomic_uint64));
	for (int i = 0; i < NUM_NOTES && is_new; i++)
		pg_atomic_init_u64(&notes[i], NO_NOTE);
}

const Module unprotected_module = {.set_up_shmem = set_up_shmem};

/* Returns the note for this moment, if it can have one.  The sum grows with either epoch. */
static uint64
current_note(void)
{
	uint64 rights = rights_epoch();
	uint64 tables = tables_epoch();

	if (max_prepared_xacts > 0 || TransactionIdIsValid(GetTopTransactionIdIfAny()) ||
		!rights_epoch_holds(rights) || !tables_epoch_holds(tables))
		return NO_NOTE;
	return (uint64) MyDatabaseId << 32 | (uint32) (rights + tables);
}

/* Tells whether this database is known to have no rules now. */
bool
unprotected_is_known(void)
{
	uint64 note = current_note();

	return note != NO_NOTE && note == pg_atomic_read_u64(&notes[MyDatabaseId % NUM_NOTES]);
}

/* Precedes a look at the table, which then sees all that was committed in the present epochs. */
uint64
unprotected_begin_look(void)
{
	uint64 note = current_note();

	AcceptInvalidationMessages();
	return note;
}

/* Leaves a note, or else removes any old one, so that none lasts until the epochs wrap around. */
void
unprotected_end_look(uint64 look, bool has_no_rules)
{
	pg_atomic_write_u64(&notes[MyDatabaseId % NUM_NOTES], has_no_rules ? look : NO_NOTE);
}
