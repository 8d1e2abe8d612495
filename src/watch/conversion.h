/*
 * conversion.h
 *	  Calls the conversions of values that follow settings, or that a user has written.
 */
#ifndef FASTNOTIFY_CONVERSION_H
#define FASTNOTIFY_CONVERSION_H

#include "fmgr.h"

/* What the conversions of one type need. */
typedef struct Conversion
{
	Oid type;
	Oid owner;		/* who runs code that is not the server's own */
	bool has_money; /* in the type or any of its parts */
	bool has_cast;	/* likewise: a user's cast to json */
	FmgrInfo to_json;
} Conversion;

extern void conversion_init(Conversion *conversion, Oid type, Oid owner);
extern char *conversion_to_text(const Conversion *conversion, FmgrInfo *output, Datum value);
extern char *conversion_to_json(Conversion *conversion, Datum value);

#endif
