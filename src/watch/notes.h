/*
 * notes.h
 *	  What the triggers of watched tables remember until the end of the transaction.
 */
#ifndef FASTNOTIFY_NOTES_H
#define FASTNOTIFY_NOTES_H

/* The causes of warnings.  The lower numbers are those for which an event is withheld. */
#define MAX_CAUSES 8
#define CAUSE_FAILED_CAST (MAX_CAUSES - 1)

extern bool note_warning(Oid table, int cause);
extern bool note_row_trigger(void);
extern void note_truncation(Oid table);
extern bool truncation_is_noted(Oid table);

#endif
