/*
 * database_lock.h
 *	  Keeps workers out of the way of commands that need a database to themselves.
 */
#ifndef FASTNOTIFY_DATABASE_LOCK_H
#define FASTNOTIFY_DATABASE_LOCK_H

extern bool database_try_to_lock(Oid dbid);
extern bool database_is_wanted(void);

#endif
