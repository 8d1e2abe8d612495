/*
 * worker.h
 *	  The background worker that does the steps of maintenance.c for one database.
 */
#ifndef FASTNOTIFY_DURABLE_WORKER_H
#define FASTNOTIFY_DURABLE_WORKER_H

extern void durable_worker_connect(Oid dbid);
extern void durable_worker_run(void);
extern PGDLLEXPORT void fastnotify_durable_worker_main(Datum arg);

#endif
