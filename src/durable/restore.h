/*
 * restore.h
 *	  Takes in the rows of a restore.
 */
#ifndef FASTNOTIFY_RESTORE_H
#define FASTNOTIFY_RESTORE_H

extern bool restore_is_under_way(void);
extern void restore_forget(void);

#endif
