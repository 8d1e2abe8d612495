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
	int32 bit;
	uint64 gap_token;
	uint64 acknowledged;
	uint64 floor;
	bool is_empty;
	int ndone;
	DoneRun *done; /* the acknowledged ranges above the floor, in order */

	/* For the caller to fill in. */
	Amount pending;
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
extern List *census_recipients(const Census *census, const Logs *logs, const LogRow *row);
extern bool member_wants(const Member *member, uint64 start, uint64 end);
extern void census_write(const Census *census, Relation table);

#endif
