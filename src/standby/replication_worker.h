/*
 * replication_worker.h
 *	  The background worker: a standby's reader, and the keeper of a primary's list.
 */
#ifndef FASTNOTIFY_REPLICATION_WORKER_H
#define FASTNOTIFY_REPLICATION_WORKER_H

extern void worker_shmem_request(void);
extern void worker_shmem_init(void);
extern void worker_register(void);
extern void worker_note_setting(const char *value, void *extra);

#endif
