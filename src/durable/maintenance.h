/*
 * maintenance.h
 *	  Has backlogs counted, and space reclaimed, when that is due.
 */
#ifndef FASTNOTIFY_MAINTENANCE_H
#define FASTNOTIFY_MAINTENANCE_H

struct DurableDatabase;

extern void maintenance_consider(void);
extern void maintenance_before_commit(void);
extern void maintenance_note_step(void);
extern void maintenance_call_worker(void);
extern void maintenance_after_transaction(void);

/* For workers. */
extern void maintenance_connect(Oid dbid);
extern void maintenance_work(void);
extern PGDLLEXPORT void fastnotify_durable_worker_main(Datum arg);

/* In set_aside.c, which needs this module in turn. */
extern bool set_aside_step_in_worker(struct DurableDatabase *database);

#endif
