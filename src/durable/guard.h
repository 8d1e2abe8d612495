/*
 * guard.h
 *	  Keeps SQL from changing the tables, except for a restore.
 */
#ifndef FASTNOTIFY_GUARD_H
#define FASTNOTIFY_GUARD_H

extern bool guard_saw_restore(void);
extern void guard_forget_restore(void);

#endif
