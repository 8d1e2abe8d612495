/*
 * census.c
 *	  A private copy of a database's ledgers, for going through a whole log.
 *
 * A row is wanted while it is unacknowledged or retained.  One that is neither stays so, since a seek
 * goes back only over what is retained.  A copy that has grown old therefore only overrates what is
 * still wanted, as long as it is used for rows that were written before it was taken.
 */
#include "postgres.h"

#include "durable/census.h"

static void
copy_ledger(const Ledger *ledger, Member *member)
{
	member->acknowledged = ledger->acknowledged;
	member->floor = ledger->floor;
	member->done = palloc(ledger->count * sizeof(DoneRun));
	for (int i = 0; i < ledger->count; i++)
		if (ledger->ranges[i].state == RANGE_DONE)
			member->done[member->ndone++] =
				(DoneRun){ledger->ranges[i].start, ledger->ranges[i].end};
}

static void
copy_as_loaded(const LedgerCopy *copy, Member *member)
{
	member->acknowledged = member->floor = copy->floor;
	member->ndone = copy->count;
	member->done = palloc(copy->count * sizeof(DoneRun));
	memcpy(member->done, copy->runs, copy->count * sizeof(DoneRun));
}

static Census *
take(const DurableDatabase *database, bool as_loaded)
{
	Census *census = palloc0(sizeof(Census));

	LWLockAcquire(durable_lock(database->dbid), LW_SHARED);
	census->next_position = database->next_position;
	census->members = palloc(database->count * sizeof(Member));
	for (int i = 0; i < database->count; i++)
	{
		const DurableSubscription *subscription = database->subscriptions[i];
		Member *member = &census->members[census->count];

		if (as_loaded && subscription->at_load == NULL)
			continue;
		*member = (Member){subscription->id, subscription->progress, subscription->bit,
						   subscription->gap_token};
		if (as_loaded)
			copy_as_loaded(subscription->at_load, member);
		else
			copy_ledger(&subscription->ledger, member);
		member->history_start =
			history_is_kept(&subscription->history) ? subscription->history.start : LAST_POSITION;
		member->is_empty = member_wants_from(member) >= subscription->last_end;
		census->count++;
		census->nbits = Max(census->nbits, subscription->bit + 1);
	}
	LWLockRelease(durable_lock(database->dbid));

	census->by_bit = palloc0(census->nbits * sizeof(Member *));
	for (int i = 0; i < census->count; i++)
		census->by_bit[census->members[i].bit] = &census->members[i];
	return census;
}

Census *
census_take(const DurableDatabase *database)
{
	return take(database, false);
}

/* Copies the ledgers as they were loaded, of the subscriptions that are still being counted. */
Census *
census_take_as_loaded(const DurableDatabase *database)
{
	return take(database, true);
}

static int
compare_id(const void *key, const void *element)
{
	uint64 id = *(const uint64 *) key;
	const Member *member = element;

	return (id > member->id) - (id < member->id);
}

Member *
census_find(const Census *census, uint64 id)
{
	return bsearch(&id, census->members, census->count, sizeof(Member), compare_id);
}

/* A member's "progress" is its id plus the number of its seeks. */
static int
compare_progress(const void *key, const void *element)
{
	uint64 progress = *(const uint64 *) key;
	const Member *member = element;

	return (progress > member->progress) - (progress < member->progress);
}

Member *
census_find_by_progress(const Census *census, uint64 progress)
{
	return bsearch(&progress, census->members, census->count, sizeof(Member), compare_progress);
}

/* Tells whether anything between two positions is unacknowledged. */
bool
member_has_pending(const Member *member, uint64 start, uint64 end)
{
	int low = 0;
	int high = member->ndone;

	start = Max(start, member->floor);
	while (low < high)
	{
		int middle = (low + high) / 2;

		if (member->done[middle].end > start)
			high = middle;
		else
			low = middle + 1;
	}
	return start < end && !(low < member->ndone && member->done[low].start <= start &&
							member->done[low].end >= end);
}

static List *
add_if_wanting(List *members, Member *member, const LogRow *row)
{
	bool is_wanted = member != NULL && (row->upto > member->history_start ||
										member_has_pending(member, row->since, row->upto));

	return is_wanted ? lappend(members, member) : members;
}

/*
 * Lists the Members that still want some of a row's messages.  Without "logs", it includes
 * those that get it only if some change has committed.
 */
List *
census_recipients(const Census *census, const Logs *logs, const LogRow *row)
{
	Span bits = log_recipients(row);
	List *members = add_if_wanting(NIL, census_find(census, row->subscription), row);
	uint64 count;
	const Match *conditions = log_conditions(row, &count);

	for (int bit = 0; bit < census->nbits && bit / 8 < bits.length; bit++)
		if (bits.data[bit / 8] >> (bit % 8) & 1)
			members = add_if_wanting(members, census->by_bit[bit], row);
	for (uint64 i = 0; i < count; i++)
	{
		Member *member = census_find(census, conditions[i].id);

		if (!list_member_ptr(members, member) &&
			(logs == NULL || log_change_committed(logs, conditions[i])))
			members = add_if_wanting(members, member, row);
	}
	return members;
}

/* Writes rows that say all that the census knows of acknowledgements and gaps. */
void
census_write(const Census *census, Relation table)
{
	for (const Member *member = census->members; member < census->members + census->count; member++)
	{
		log_insert(table,
				   &(LogRow){ROW_ACKNOWLEDGEMENT, member->progress, 0, member->acknowledged});
		for (int i = 0; i < member->ndone; i++)
			log_insert(table, &(LogRow){ROW_ACKNOWLEDGEMENT, member->progress,
										member->done[i].start, member->done[i].end});
		if (member->gap_token != 0)
			log_insert(table, &(LogRow){ROW_GAP, member->id, 0, member->gap_token});
	}
}
