/*
 * dumped.h
 *	  Makes pg_dump copy the extension's tables, from their first use on.
 */
#ifndef FASTNOTIFY_DUMPED_H
#define FASTNOTIFY_DUMPED_H

/* A setting of a dump's session, which makes it leave out the headers of the logs. */
#define DUMP_HAS_GAP "fastnotify_dump.has_gap"

extern void include_rules_in_dumps(void);
extern void include_subscriptions_in_dumps(void);

#endif
