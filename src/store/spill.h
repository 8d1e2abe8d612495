/*
 * spill.h
 *	  Moves backlog from shared memory to disk.
 */
#ifndef FASTNOTIFY_SPILL_H
#define FASTNOTIFY_SPILL_H

extern void spill_if_behind(int inbox);
extern void spill_if_memory_is_short(int nrecipients);
extern void spill_cleanup(void);

#endif
