/*
 * tidy.h
 *	  Removes empty files, and compacts sparse ones.
 */
#ifndef FASTNOTIFY_TIDY_H
#define FASTNOTIFY_TIDY_H

#include "base/module.h"

extern const Module tidy_module;

/* Tidies after each transaction that has freed backlog. */
extern const Participant tidy_participant;

/* None of these can fail. */
extern void tidy_note_freed(uint64 size);
extern void tidy_after_freeing(void);
extern void tidy_briefly(uint64 own_size);
extern void tidy_by_janitor(void);

#endif
