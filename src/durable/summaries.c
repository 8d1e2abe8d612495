/*
 * summaries.c
 *	  Says where a subscription's history has which channels.
 *
 * A row of the log has many channels, so the index cannot find one.  An index entry for each
 * notification would cost a sender several times what the notification does.  Instead, each stretch of
 * the history is summarized once it is complete: the hashes of its channels are stored with their
 * positions, in parts that are chosen by the hash.  The first part says how many there are, which
 * depends on the number of entries.  A reader needs that part and at most one more of each stretch.
 *
 * Short stretches would be too many to look through, and long ones would leave a long tail without a
 * summary.  So there are three levels, each made from the log itself.  A channel that is frequent in a
 * stretch has one entry that says so, and its reader turns to the level below, or to the log.
 *
 * Each row is a true statement about its stretch by itself, and a reader that finds none reads the
 * log.  So no result depends on whether a summary has been written, restored or reclaimed.
 *
 * Senders write the two lower levels as they commit, which keeps the tail short however fast they send.
 * They leave the work undone rather than wait for a lock.  The worker writes the highest level, and
 * whatever senders have left.  For each level, shared memory has an estimate of the weight that has no
 * summary yet.  It only says when to look, so it does no harm if it is wrong.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "durable/budget.h"
#include "durable/scan.h"
#include "durable/summaries.h"

/* A channel that has more notifications in a stretch is frequent there. */
#define MAX_ENTRIES_PER_CHANNEL 16

/* Parts have no more entries than this on average, so that few are long enough to be toasted. */
#define ENTRIES_PER_PART 176

/* The level above this one takes too long for a commit. */
#define MAX_SENDERS_LEVEL 1

/* Tells our lock from those of dumps and of the lanes. */
#define SUMMARIES_LOCK 2

StaticAssertDecl(STEP_ROWS *ROW_WEIGHT >= STRETCH_WEIGHT(NUM_SUMMARY_LEVELS - 1),
				 "a stretch whose scan stops at the limit must be full");

/* Stands for a weight that is not known. */
#define UNKNOWN_WEIGHT (UINT64CONST(1) << 60)

/* A hash is sorted by digits.  With an even number of them, the result ends up in place. */
#define DIGIT_BITS 8
#define NUM_DIGITS (32 / DIGIT_BITS)

/* A stretch that is being read. */
typedef struct Stretch
{
	uint64 id;
	int level;
	uint64 since;
	uint64 upto;
	uint64 base;
	Amount amount;
	RowsRead rows;
	bool is_full;
	uint64 *entries;
	int count;
	int capacity;
	int repeats; /* how many of the last notifications had the channel of the last entry */
} Stretch;

/*
 * Returns what the rows of one part have in "subscription".
 *
 * A restore into another encoding changes the bytes of channels, and so their hashes.  It changes the key
 * too, so the old summaries are not found there.
 */
uint64
summary_key(uint64 id, int level, uint32 part)
{
	const char *encoding = GetDatabaseEncodingName();
	uint64 first = hash_bytes_extended((const unsigned char *) encoding, strlen(encoding), id);

	return (first + level * MAX_PARTS + part) & PG_INT64_MAX;
}

uint64
summary_row_subscription(const LogRow *row)
{
	int64 id = 0;

	log_read_values(row, &id, 1);
	return id;
}

static bool
add_to_stretch(const SourceItem *item, void *arg)
{
	Stretch *stretch = arg;
	uint32 hash = span_hash(item->channel);

	if (stretch->count == 0)
		stretch->base = item->position;

	/* Positions leap at a restart, which therefore ends a stretch. */
	if (item->position - stretch->base >= ENTRY_MANY)
	{
		stretch->upto = item->position;
		stretch->is_full = true;
		return false;
	}
	if (stretch->count == stretch->capacity)
		stretch->entries = repalloc(stretch->entries, (stretch->capacity *= 2) * sizeof(uint64));

	/* One entry too many is enough to show that a channel is frequent. */
	if (stretch->count > 0 && entry_hash(stretch->entries[stretch->count - 1]) != hash)
		stretch->repeats = 0;
	if (stretch->repeats++ <= MAX_ENTRIES_PER_CHANNEL)
		stretch->entries[stretch->count++] = (uint64) hash << 32 | (item->position - stretch->base);
	amount_add(&stretch->amount, (Amount){1, item->channel.length + item->payload.length});
	return weight_of(stretch->amount, stretch->rows.count) < STRETCH_WEIGHT(stretch->level);
}

static inline int
digit_of(uint64 entry, int place)
{
	return (entry_hash(entry) >> place * DIGIT_BITS) % (1 << DIGIT_BITS);
}

/*
 * Sorts entries by their hashes, a digit at a time, which keeps each channel's in order.  Senders do
 * this, and a sort by comparison would take them longer than all the rest of a summary.
 */
static void
sort_entries(uint64 *entries, int count)
{
	uint64 *sorted = palloc(count * sizeof(uint64));
	uint32 next[NUM_DIGITS][1 << DIGIT_BITS] = {0};

	for (int i = 0; i < count; i++)
		for (int place = 0; place < NUM_DIGITS; place++)
			next[place][digit_of(entries[i], place)]++;
	for (int place = 0; place < NUM_DIGITS; place++)
	{
		uint64 *unsorted = entries;

		/* Each digit's count becomes the index behind its entries, which are filled in backwards. */
		for (int digit = 1; digit < 1 << DIGIT_BITS; digit++)
			next[place][digit] += next[place][digit - 1];
		for (int i = count - 1; i >= 0; i--)
			sorted[--next[place][digit_of(entries[i], place)]] = entries[i];
		entries = sorted;
		sorted = unsorted;
	}
}

/* Replaces the sorted entries of each frequent channel by one.  Returns how many are left. */
static int
merge_frequent(uint64 *entries, int count)
{
	int kept = 0;

	for (int i = 0; i < count;)
	{
		uint32 hash = entry_hash(entries[i]);

		entries[kept++] = entries[i++];
		if (count - i < MAX_ENTRIES_PER_CHANNEL ||
			entry_hash(entries[i + MAX_ENTRIES_PER_CHANNEL - 1]) != hash)
			continue;
		entries[kept - 1] |= ENTRY_MANY;
		while (i < count && entry_hash(entries[i]) == hash)
			i++;
	}
	return kept;
}

/* Writes all parts, even the empty ones.  Returns about how many bytes they take. */
static uint64
write_stretch(const DurableDatabase *database, const Stretch *stretch)
{
	uint64 *entries = stretch->entries;
	int nentries = stretch->count;
	int64 *values = palloc((SUMMARY_ENTRIES + nentries) * sizeof(int64));
	Relation table = log_open_for_writing(database);
	int nparts;
	uint64 size = 0;

	sort_entries(entries, nentries);
	nentries = merge_frequent(entries, nentries);
	nparts = nentries / ENTRIES_PER_PART + 1;
	Assert(nparts <= MAX_PARTS);
	values[SUMMARY_SUBSCRIPTION] = stretch->id;
	values[SUMMARY_BASE] = stretch->base;
	values[SUMMARY_PARTS] = nparts;
	for (int part = 0, next = 0; part < nparts; part++)
	{
		LogRow row = {ROW_SUMMARY, summary_key(stretch->id, stretch->level, part), stretch->since,
					  stretch->upto};
		int count = SUMMARY_ENTRIES;

		while (next < nentries && part_of(entry_hash(entries[next]), nparts) == part)
			values[count++] = entries[next++];
		row.conditions = log_make_values(values, count);
		log_insert(table, &row);
		size += log_row_size(&row);
		pfree(DatumGetPointer(row.conditions));
	}
	table_close(table, NoLock);
	return size;
}

/*
 * Corrects the estimates after a stretch has been read.  A full one is now the next level's to summarize.
 * One that is not shows what the weight really was when the scan began.
 */
static void
account(DurableDatabase *database, const Stretch *stretch, uint64 weight_before, uint64 size)
{
	uint64 weight = weight_of(stretch->amount, stretch->rows.count);
	DurableSubscription *subscription;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if ((subscription = durable_subscription_find(database, stretch->id)) != NULL)
	{
		uint64 *left = &subscription->history.unsummarized[stretch->level];

		if (!stretch->is_full)
			*left = *left - Min(*left, weight_before) + weight;
		else
			*left -= Min(*left, weight);
		if (stretch->is_full && stretch->level + 1 < NUM_SUMMARY_LEVELS)
			subscription->history.unsummarized[stretch->level + 1] += weight;
	}
	database->size += size;
	database->churn += size;
	LWLockRelease(durable_lock(MyDatabaseId));
}

/* Summarizes the next stretch of a level, if that is complete.  The subscription is a copy. */
static void
summarize(DurableDatabase *database, const DurableSubscription *subscription, int level)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify summary", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stretch stretch = {subscription->id, level, .rows = {STEP_ROWS}};
	uint64 reached;
	Logs logs;

	(void) logs_open(&logs);
	reached = log_end(&logs, ROW_SUMMARY, summary_key(stretch.id, level, 0));
	logs_close(&logs);
	stretch.since = Max(subscription->history.start, reached);
	stretch.capacity = ENTRIES_PER_PART;
	stretch.entries = palloc(stretch.capacity * sizeof(uint64));

	/* Long values need a snapshot, to be read or written. */
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	reached = durable_scan(subscription,
						   &(SourceScan){stretch.since, LAST_POSITION, .visit = add_to_stretch,
										 .arg = &stretch, .rows = &stretch.rows});

	/*
	 * The scan may have reached positions that no committed row has.  After a crash, lower ones than
	 * those could be drawn, and the summary would deny their notifications.
	 */
	if (stretch.upto == 0)
		stretch.upto = Min(reached, stretch.rows.upto);
	stretch.is_full |= weight_of(stretch.amount, stretch.rows.count) >= STRETCH_WEIGHT(level);
	account(database, &stretch, subscription->history.unsummarized[level],
			stretch.is_full ? write_stretch(database, &stretch) : 0);
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Returns the highest level up to this one that is due a summary, or -1. */
static int
due_level(const History *history, int level)
{
	while (level >= 0 &&
		   (history->retain == 0 || history->unsummarized[level] < STRETCH_WEIGHT(level)))
		level--;
	return level;
}

/* Lets one transaction at a time write summaries, so that none is written twice. */
static bool
lock_summaries(bool waits)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, InvalidOid, SUMMARIES_LOCK);
	return LockAcquire(&tag, ExclusiveLock, false, !waits) != LOCKACQUIRE_NOT_AVAIL;
}

/* Writes those of a subscription's summaries that are due, up to a level, for as long as a step may take. */
static void
catch_up(DurableDatabase *database, uint64 id, int max_level)
{
	Budget budget = budget_for_step();

	do
	{
		const DurableSubscription *subscription;
		DurableSubscription copy;
		int level = -1;

		/* Unlike a reference, a copy needs no cleanup after an error. */
		LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
		if ((subscription = durable_subscription_find(database, id)) != NULL &&
			(level = due_level(&subscription->history, max_level)) >= 0)
			copy = *subscription;
		LWLockRelease(durable_lock(MyDatabaseId));
		if (level < 0)
			break;
		summarize(database, &copy, level);
	} while (budget_spend(&budget, 0));
}

/*
 * Does a sender's share of the work, unless there is so much that the worker has been asked for.  It reads
 * shared memory without the lock, which at worst puts the work off.
 */
void
summaries_keep_up(DurableDatabase *database, const DurableSubscription *subscription)
{
	Logs logs;

	if (due_level(&subscription->history, MAX_SENDERS_LEVEL) < 0 ||
		subscription->history.unsummarized[0] >= STRETCH_WEIGHT(1) || database->may_be_restoring ||
		database->lacks_space || !durable_try_to_open_logs(database, &logs))
		return;
	if (lock_summaries(false))
		catch_up(database, subscription->id, MAX_SENDERS_LEVEL);
	logs_close(&logs);
}

/* Sets the weights of a history that has been loaded or switched on. */
void
summaries_begin(History *history, bool has_rows)
{
	for (int level = 0; level < NUM_SUMMARY_LEVELS; level++)
		history->unsummarized[level] = has_rows ? UNKNOWN_WEIGHT : 0;
}

/*
 * Counts what a sender has committed, with the rows that name only this subscription.  A scan also reads
 * all rows that have several recipients, so those since its last sender count too.  Cannot fail.
 */
void
summaries_note_sent(DurableSubscription *subscription, Amount amount, uint64 own_rows)
{
	uint64 shared_rows = subscription->database->shared_rows;
	uint64 *left = subscription->history.unsummarized;

	left[0] += weight_of(amount, own_rows + shared_rows - subscription->history.shared_rows);
	subscription->history.shared_rows = shared_rows;
	if (left[0] >= STRETCH_WEIGHT(1) ||
		left[NUM_SUMMARY_LEVELS - 1] >= STRETCH_WEIGHT(NUM_SUMMARY_LEVELS - 1))
		subscription->database->has_much_to_summarize = true;
}

/* Asks for the worker, for a reader that has had to go through a tail of this weight. */
void
summaries_request(DurableSubscription *subscription, uint64 weight)
{
	uint64 *left = subscription->history.unsummarized;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (!subscription->ledger.closed && subscription->history.retain > 0)
	{
		left[0] = Max(left[0], weight);
		subscription->database->has_much_to_summarize = true;
	}
	LWLockRelease(subscription->ledger.lock);
}

/* Does a step for a subscription that is due one, and returns whether there was one. */
bool
summaries_step(DurableDatabase *database, bool in_worker)
{
	uint64 id = 0;

	if (likely(!database->has_much_to_summarize))
		return false;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	for (int i = 0; i < database->count && id == 0 && !database->lacks_space; i++)
		if (due_level(&database->subscriptions[i]->history, NUM_SUMMARY_LEVELS - 1) >= 0)
			id = database->subscriptions[i]->id;
	database->has_much_to_summarize = id != 0;
	LWLockRelease(durable_lock(MyDatabaseId));
	if (id != 0 && lock_summaries(in_worker))
		catch_up(database, id, NUM_SUMMARY_LEVELS - 1);
	return id != 0;
}
