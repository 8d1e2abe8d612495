/*
 * evict.h
 *	  Ends listeners that can no longer get all that is meant for them.
 */
#ifndef FASTNOTIFY_EVICT_H
#define FASTNOTIFY_EVICT_H

typedef enum EvictReason
{
	EVICT_QUEUE_FULL,
	EVICT_EXTENSION_DROPPED,
	EVICT_NOT_REPLICATED,
	EVICT_NOT_STORED,
	EVICT_WAL_LOST
} EvictReason;

extern void evict_shmem_request(void);
extern void evict_shmem_init(void);
extern void evict_install_hook(void);

extern void evict(int inbox, EvictReason reason);
extern void evict_backend(int backend, int32 pid, EvictReason reason);

#endif
