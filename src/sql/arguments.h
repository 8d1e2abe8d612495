/*
 * arguments.h
 *	  What the SQL functions share: checks of their calls, and results.
 */
#ifndef FASTNOTIFY_ARGUMENTS_H
#define FASTNOTIFY_ARGUMENTS_H

#include "fmgr.h"
#include "nodes/pg_list.h"

#include "base/message.h"

extern Span datum_span(NullableDatum value);
extern Span name_span(NullableDatum value, const char *what);
extern Span prefix_span(NullableDatum value);
extern char *name_string(NullableDatum value, const char *what);
extern NullableDatum optional_argument(FunctionCallInfo fcinfo, int number,
									   NullableDatum otherwise);
extern void require_argument(NullableDatum value, const char *what);
extern void require_listening_allowed(const char *function);
extern void require_client(const char *function);

extern Datum return_names(FunctionCallInfo fcinfo, const List *names);

#endif
