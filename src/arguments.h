/*
 * arguments.h
 *	  Checks that the SQL functions share.
 */
#ifndef FASTNOTIFY_ARGUMENTS_H
#define FASTNOTIFY_ARGUMENTS_H

#include "fmgr.h"

#include "message.h"

extern Span datum_span(NullableDatum value);
extern Span name_span(NullableDatum value, const char *what);
extern void require_argument(NullableDatum value, const char *what);
extern void require_listening_allowed(const char *function);

#endif
