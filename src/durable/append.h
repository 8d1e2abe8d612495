/*
 * append.h
 *	  Writes a committing transaction's notifications to the log.
 */
#ifndef FASTNOTIFY_APPEND_H
#define FASTNOTIFY_APPEND_H

#include "base/message.h"

extern bool append_mailing(const Mailing *mailing);
extern bool append_has_wanted(Span channel);
extern void append_finish(bool committed);

#endif
