/*
 * cursors.h
 *	  Fails the cursors whose take has been rolled back.
 */
#ifndef FASTNOTIFY_CURSORS_H
#define FASTNOTIFY_CURSORS_H

extern void cursors_note_take(void);
extern void cursors_settle(SubTransactionId subid, bool committed);

#endif
