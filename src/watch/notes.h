/*
 * notes.h
 *	  What the triggers of watched tables remember until the end of the transaction.
 */
#ifndef FASTNOTIFY_NOTES_H
#define FASTNOTIFY_NOTES_H

extern bool note_warning(Oid table, int cause);
extern bool note_row_trigger(void);
extern void note_truncation(Oid table);
extern bool truncation_is_noted(Oid table);

#endif
