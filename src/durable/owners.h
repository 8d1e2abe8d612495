/*
 * owners.h
 *	  Keeps the owner of a durable subscription from being dropped.
 */
#ifndef FASTNOTIFY_OWNERS_H
#define FASTNOTIFY_OWNERS_H

extern void owner_dependency_add(Oid role);
extern void owner_dependency_remove(Oid role);
extern void owners_repair(void);

#endif
