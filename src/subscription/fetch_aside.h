/*
 * fetch_aside.h
 *	  Lets a fetch return and acknowledge rows that have been set aside.
 */
#ifndef FASTNOTIFY_FETCH_ASIDE_H
#define FASTNOTIFY_FETCH_ASIDE_H

#include "subscription/reader.h"

/* Some rows from lanes, in the order of their positions. */
typedef struct AsideRows
{
	List *items;
	uint64 reached; /* no other comes before this position */
	bool is_full;	/* did it stop there because it had enough? */
} AsideRows;

extern void refuse_dead_row(const Source *source, TimestampTz due);
extern uint64 aside_acknowledged(const Reader *reader, uint64 position, bool with_own);
extern bool aside_has_row(const Reader *reader, uint64 from, uint64 to);
extern AsideRows aside_read(const Reader *reader, uint64 from, uint64 to, uint64 wanted);
extern void aside_note_fetched(Reader *reader, uint64 position);
extern bool aside_acknowledge(Reader *reader, uint64 after);

#endif
