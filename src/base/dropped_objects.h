/*
 * dropped_objects.h
 *	  Follows the dropping of the extension, a database or a role.
 */
#ifndef FASTNOTIFY_DROPPED_OBJECTS_H
#define FASTNOTIFY_DROPPED_OBJECTS_H

typedef struct Dropped
{
	Oid classid;  /* that of functions stands for the extension */
	Oid objectid; /* for the extension, its database */
} Dropped;

extern void drops_note(Oid classid, Oid objectid);
extern bool drops_include_extension(void);
extern void drops_rollback(SubTransactionId subid);
extern void drops_visit(void (*visit)(const Dropped *dropped));
extern void drops_apply(const Dropped *dropped);
extern void drops_finish(bool committed);

#endif
