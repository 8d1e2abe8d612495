/*
 * maintenance.h
 *	  Has backlogs counted, and space reclaimed, when that is due.
 */
#ifndef FASTNOTIFY_MAINTENANCE_H
#define FASTNOTIFY_MAINTENANCE_H

#include "durable/reclaim.h"

extern void maintenance_consider(void);
extern void maintenance_before_commit(void);
extern void maintenance_note_step(void);
extern void maintenance_call_worker(void);
extern void maintenance_after_transaction(void);

/* For workers. */
extern ReclaimResult maintenance_step(DurableDatabase *database, bool in_worker);
extern bool maintenance_start_worker(Oid dbid);

/* The caller of these has the database's ledger lock. */
extern bool maintenance_is_left_with_work(const DurableDatabase *database);
extern bool maintenance_needs_worker(const DurableDatabase *database);

#endif
