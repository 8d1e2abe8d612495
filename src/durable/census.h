/*
 * census.h
 *	  A private copy of a database's ledgers, for going through a whole log.
 */
#ifndef FASTNOTIFY_CENSUS_H
#define FASTNOTIFY_CENSUS_H

#include "durable/log.h"

/* One subscription, as it was when the census was taken. */
typedef struct Member
{
	uint64 id;
	uint64 progress;
	int32 bit;
	uint64 gap_token;
	uint64 acknowledged;
	uint64 floor;
	uint64 history_start; /* LAST_POSITION if it retains nothing */
	bool is_empty;
	int ndone;
	DoneRun *done; /* the acknowledged ranges above the floor, in order */

	/* For the caller to fill in. */
	Amount pending;
	Amount retained;
	uint64 first;
	uint64 last_end;
	TimestampTz oldest;
} Member;

typedef struct Census
{
	uint64 next_position;
	int count;
	Member *members; /* in the order of their ids */
	int nbits;
	Member **by_bit;
} Census;

extern Census *census_take(const DurableDatabase *database);
extern Census *census_take_as_loaded(const DurableDatabase *database);
extern Member *census_find(const Census *census, uint64 id);
extern Member *census_find_by_progress(const Census *census, uint64 progress);
extern List *census_recipients(const Census *census, const Logs *logs, const LogRow *row);
extern bool member_has_pending(const Member *member, uint64 start, uint64 end);
extern void census_write(const Census *census, Relation table);

/* Returns the position before which a member wants nothing. */
static inline uint64
member_wants_from(const Member *member)
{
	return Min(member->floor, member->history_start);
}

#endif
