/*
 * endings.h
 *	  Remembers why subscriptions have ended, to tell their readers.
 */
#ifndef FASTNOTIFY_ENDINGS_H
#define FASTNOTIFY_ENDINGS_H

#include "base/module.h"

typedef enum Ending
{
	ENDING_UNSUBSCRIBED,
	ENDING_OBJECT_DROPPED,
	ENDING_WITHHELD,

	/* These are expiries. */
	ENDING_IDLE,
	ENDING_BACKLOG,
	ENDING_QUEUE_FULL,
	ENDING_STANDBY
} Ending;

extern const Module endings_module;

extern void ending_note(Oid dbid, const char *name, uint64 token, Ending ending);
extern void ending_log(Oid dbid, const char *name, Ending ending, uint64 discarded);
extern void report_ending(const char *name, const uint64 *token, bool exists);

#endif
