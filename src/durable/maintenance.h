/*
 * maintenance.h
 *	  Has backlogs counted, and space reclaimed, when that is due.
 */
#ifndef FASTNOTIFY_MAINTENANCE_H
#define FASTNOTIFY_MAINTENANCE_H

extern void maintenance_consider(void);
extern void maintenance_before_commit(void);
extern void maintenance_after_transaction(void);
extern bool maintenance_commit_would_wait(void);

/* For workers. */
extern bool maintenance_try_to_lock_database(Oid dbid);
extern bool maintenance_is_in_the_way(void);
extern void maintenance_connect(Oid dbid);
extern void maintenance_work(void);
extern PGDLLEXPORT void fastnotify_durable_worker_main(Datum arg);

#endif
