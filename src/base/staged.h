/*
 * staged.h
 *	  Lists of what a transaction will do at its commit, that follow savepoints.
 *
 * An item is a struct whose first field is a SubTransactionId.  Those ids only
 * grow, so all that a subtransaction and its children added is at the end of the
 * list, and committing a subtransaction takes no work.
 */
#ifndef FASTNOTIFY_STAGED_H
#define FASTNOTIFY_STAGED_H

#include "nodes/pg_list.h"

extern void *staged_add(List **list, Size size);
extern void *staged_pop(List **list, SubTransactionId subid);
extern void staged_discard(List **list, SubTransactionId subid);

extern void staged_set_closed(bool closed);
extern void staged_check_open(void);
extern void staged_refuse_two_phase(bool has_staged);

#endif
