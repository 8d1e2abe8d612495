/*
 * read.h
 *	  What fetches and takes share, in a subscription of either kind.
 */
#ifndef FASTNOTIFY_READ_H
#define FASTNOTIFY_READ_H

#include "subscription/taking.h"

/* These bound the memory of a portion. */
#define MAX_PORTION_ROWS 1024
#define MAX_PORTION_BYTES ((uint64) 1024 * 1024)

/* What one scan has found, from the start of a range. */
typedef struct Portion
{
	const Source *source;
	uint64 wanted; /* how many rows at most */
	bool keeps;	   /* are the rows copied, or only counted? */
	List *items;   /* the copies */
	uint64 rows;
	uint64 bytes;
	TimestampTz first_time;
	TimestampTz last_time;
	SourceItem *lost; /* a copy of one that must not be left out in silence, if it stopped there */
	bool is_full;	  /* did the scan stop because of "wanted" or a bound? */

	/* Ends after the last row, or else where the scan stopped.  Includes what was left out. */
	Range range;
	Amount visited;
	uint64 reached; /* where the scan stopped */
} Portion;

extern void read_check_rights(const Source *source);
extern bool read_may_return(const Source *source, const SourceItem *item);
extern void read_skip(const Source *source, uint64 from, uint64 to, Amount amount);
extern Range read_next_range(const Source *source, uint64 position, Take *take);
extern Range read_next_unacknowledged(const Source *source, uint64 position);
extern Portion read_portion(const Source *source, const Range *range, uint64 wanted, bool keeps);
extern bool read_find_row(const Source *source, uint64 position, Take *take,
						  TimestampTz *commit_time);

#endif
