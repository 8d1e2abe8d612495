/*
 * withheld.c
 *	  What a durable subscription does about channels that its owner may not hear.
 *
 * A prefix covers only the channels that the subscription's owner may listen on, and the sender
 * decides which those are.  So every stored row was meant for the reader.  If the reader comes to
 * one that it may not have, the right was lost while the row was waiting, and that is a gap.
 *
 * Subscribing again ends the gap, and must not lead to another for the next such row.  It therefore
 * records each channel that has such rows, and readers pass over those in silence.  A single
 * position would not do: a second channel could be closed later, with rows before that position.
 *
 * None of this concerns a channel that the subscription names.  Its rows are always stored, and
 * reading is refused for as long as the right is lacking; see subscription/read.c.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/hsearch.h"

#include "durable/history.h"
#include "durable/lanes.h"
#include "durable/load.h"
#include "durable/withheld.h"
#include "privilege/privilege.h"

static bool
names_channel(uint64 id, Span channel)
{
	Relation table = stored_table_open(TABLE_CHANNELS, AccessShareLock);
	bool found = false;
	Matches named;

	channel_rows_match(table, channel, false, &named);
	table_close(table, AccessShareLock);
	for (int i = 0; i < named.count; i++)
		found |= named.items[i].id == id;
	return found;
}

/*
 * Returns a sender's matches without those that may not hear the channel.  One whose prefix is
 * still being added stays: the same transaction may be granting the right, which we cannot see.
 */
const Matches *
withhold_from_matches(const Matches *matches, Span channel)
{
	const DurableDatabase *database;
	Matches *kept = NULL;

	if (matches->count == 0 || likely(!privilege_protects(channel, false)) ||
		(database = durable_database()) == NULL)
		return matches;
	for (int i = 0; i < matches->count; i++)
	{
		Match match = matches->items[i];
		Oid owner = match.change == 0 ? durable_owner_of(database, match.id) : InvalidOid;
		bool stays = !OidIsValid(owner) || privilege_has(owner, channel, PRIVILEGE_LISTEN) ||
					 names_channel(match.id, channel);

		matches_keep(matches, i, stays, &kept);
	}
	return kept != NULL ? kept : matches;
}

/* Stands for a channel in a row of the log.  Like a token, it is positive as a bigint. */
static uint64
channel_digest(Span channel)
{
	return hash_bytes_extended((const unsigned char *) channel.data, channel.length, 0) >> 1 | 1;
}

/* Returns the position before which the loss of a channel's rows has been reported, or zero. */
static uint64
reported_until(uint64 id, uint64 digest)
{
	uint64 until = 0;
	Logs logs;

	if (!logs_open(&logs))
		return 0;
	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_begin(logs.tables[i], ROW_GAP, &id, digest - 1);
		LogRow row = {.upto = digest};
		HeapTuple tuple;

		while (row.upto == digest && (tuple = table_scan_next(&scan)) != NULL)
		{
			log_row_from_tuple(logs.tables[i], tuple, &row);
			if (row.upto == digest)
				until = Max(until, row.since);
		}
		table_scan_end(&scan);
	}
	logs_close(&logs);
	return until;
}

bool
withheld_was_reported(const Source *source, const SourceItem *item)
{
	return item->position < reported_until(durable_of(source)->id, channel_digest(item->channel));
}

/*
 * Raises FN001, and makes it a gap for all readers.  If a restart forgets that, the next reader
 * finds the same row.
 */
void
withheld_report(const Source *source, Span channel)
{
	DurableSubscription *subscription = durable_of(source);

	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	if (subscription->token == source->token)
		subscription->gap_token = source->token;
	LWLockRelease(source->ledger->lock);
	report_gap(
		NameStr(source->name),
		psprintf("Its owner lost the right to listen on channel \"%.*s\" while notifications "
				 "were waiting there.",
				 (int) channel.length, channel.data));
}

typedef struct Survey
{
	Oid owner;
	HTAB *digests;
} Survey;

static bool
note_if_withheld(const SourceItem *item, void *arg)
{
	Survey *survey = arg;

	if (!privilege_has(survey->owner, item->channel, PRIVILEGE_LISTEN))
	{
		uint64 digest = channel_digest(item->channel);

		hash_search(survey->digests, &digest, HASH_ENTER, NULL);
	}
	return true;
}

/* A lane has the rows of one channel. */
static Sweep
note_lane_if_withheld(const Logs *logs, const Lane *lane, void *survey)
{
	const SourceItem *head = lane_copy_head(logs, lane);

	if (head != NULL)
		(void) note_if_withheld(head, survey);
	return SWEEP_KEEP;
}

/* Records, as a gap ends, the channels whose waiting rows the reader will not get. */
void
withheld_note_reported(const Source *source)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(uint64), .hcxt = CurrentMemoryContext};
	const DurableDatabase *database = durable_database();
	Survey survey = {source->owner};
	SourceScan scan = {.to = LAST_POSITION, .visit = note_if_withheld, .arg = &survey};
	LogRow row = {ROW_GAP, durable_of(source)->id};
	HASH_SEQ_STATUS status;
	const uint64 *digest;
	Relation table;

	if (!privilege_rules_exist())
		return;
	LWLockAcquire(source->ledger->lock, LW_SHARED);
	scan.from = Min(source->ledger->floor, history_start(durable_of(source)));
	row.since = database->next_position;
	LWLockRelease(source->ledger->lock);
	survey.digests = hash_create("fastnotify withheld channels", 16, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	source->methods->scan(source, &scan);
	(void) lanes_sweep(durable_of(source), LIST_HEADS, PG_INT64_MAX, note_lane_if_withheld,
					   &survey);

	table = log_open_for_writing(database);
	hash_seq_init(&status, survey.digests);
	while ((digest = hash_seq_search(&status)) != NULL)
	{
		row.upto = *digest;
		log_insert(table, &row);
	}
	table_close(table, NoLock);
	hash_destroy(survey.digests);
}
