/*
 * reclaim.h
 *	  Gives back the space of acknowledged notifications.
 */
#ifndef FASTNOTIFY_RECLAIM_H
#define FASTNOTIFY_RECLAIM_H

#include "durable/state.h"

/* Less than this is not worth a truncation. */
#define MIN_RECLAIM_SIZE ((uint64) 8 * 1024 * 1024)

/* On a full disk only a small rest can be moved, so an attempt is due after this little churn. */
#define FULL_DISK_CHURN (128 * 1024)

/* On a full disk, acknowledgements are compacted after so many, which take about 300 kB. */
#define MAX_ACKNOWLEDGEMENTS 2048

typedef enum ReclaimResult
{
	RECLAIM_DONE,	  /* nothing more is worth doing for now */
	RECLAIM_AGAIN,	  /* another transaction can go on at once */
	RECLAIM_BLOCKED,  /* a dump, a lock or a full disk is in the way */
	RECLAIM_ROLL_BACK /* likewise, and the transaction must not commit; only in a worker */
} ReclaimResult;

extern ReclaimResult reclaim_step(DurableDatabase *database, bool in_worker);
extern void reclaim_at_end(bool committed);

#endif
