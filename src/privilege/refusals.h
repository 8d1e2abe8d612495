/*
 * refusals.h
 *	  Warns a reader, once for each table, that it is not getting that table's events.
 */
#ifndef FASTNOTIFY_REFUSALS_H
#define FASTNOTIFY_REFUSALS_H

/* Called as the functions of privilege.h are. */
extern void refusal_note(Oid role, Oid table);
extern void refusals_report(void);

#endif
