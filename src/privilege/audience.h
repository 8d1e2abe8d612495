/*
 * audience.h
 *	  Decides which roles may have an event of a watched table.
 *
 * On a protected channel the grant decides, as for any notification.  On any other, a role gets
 * the event only if it could SELECT all that the event carries.  The sender cannot know who will
 * read, so it attaches an "audience", which names the table and those columns.  Whoever passes a
 * message on asks audience_verdict() for the reader's role.  For a durable subscription, that is
 * the sender itself, which then stores the event without its audience.
 *
 * Audiences are written to the WAL.  They are not aligned.  The functions that look at the
 * catalogs are called as those of privilege.h are.
 */
#ifndef FASTNOTIFY_AUDIENCE_H
#define FASTNOTIFY_AUDIENCE_H

#include "access/attnum.h"
#include "access/htup_details.h"
#include "nodes/pg_list.h"

#include "base/message.h"

typedef enum Verdict
{
	VERDICT_NOT_SELECTABLE, /* the channel is open, and the role could not select it */
	VERDICT_NOT_GRANTED,	/* the channel is protected, and the role may not listen on it */
	VERDICT_GRANTED,		/* the role could not select it, but has the protected channel */
	VERDICT_SELECTABLE		/* it may have this on any channel that it may listen on */
} Verdict;

/*
 * Builds the audience of events that carry these columns of a table, given by their distinct numbers.
 * "ends_rows" tells whether such an event may be the last of a table that is being dropped.
 */
extern Span audience_for(Oid relid, const List *columns, bool ends_rows);

extern Verdict audience_verdict(Oid role, const Message *message);

/* Tells whether a role passes.  If not for lack of SELECT, it notes that for refusals.h. */
extern bool audience_admits(Oid role, const Message *message);

/* These two only look at the bytes. */
extern bool audience_is_valid(Span audience);
extern Oid audience_table(const Message *message);

#endif
