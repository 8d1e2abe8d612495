/*
 * drops.h
 *	  Follows the dropping of the extension, a database or a role.
 */
#ifndef FASTNOTIFY_DROPS_H
#define FASTNOTIFY_DROPS_H

extern void drops_note(Oid classid, Oid objectid);
extern bool drops_include_extension(void);
extern void drops_rollback(SubTransactionId subid);
extern void drops_finish(bool committed);

#endif
