/*
 * summary_scan.c
 *	  Reads some channels of a subscription's history, and by its summaries little else.
 *
 * A read of all channels uses them too.  Every scan goes through all rows that have several recipients,
 * so without them, a quiet subscription would pay for what the others were sent.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "durable/scan.h"
#include "durable/summaries.h"

/* Reading through so many other positions is cheaper than starting a new scan. */
#define MAX_SCAN_GAP 128

typedef struct Search
{
	DurableSubscription *subscription;
	const SourceScan *scan;
	Span *channels; /* sorted; NULL for all */
	int count;
	bool has_stopped;
	bool needs_worker;
	Amount passed; /* in the current scan of the log */
} Search;

/* Rising numbers: hashes of channels, or positions. */
typedef struct Numbers
{
	uint64 *items;
	int count;
	int capacity;
} Numbers;

/* A row of a summary.  One that was not found begins at LAST_POSITION. */
typedef struct Part
{
	uint64 since;
	uint64 upto;
	int count;
	const int64 *values;
} Part;

/* What one level says of the positions from a given one up to "upto". */
typedef struct Findings
{
	uint64 upto;
	bool is_known;	   /* if not, the rest is to be ignored */
	bool has_many;	   /* is one of the channels frequent there? */
	Numbers hashes;	   /* of the chosen channels that occur */
	Numbers positions; /* of those that are not frequent */
} Findings;

static void
numbers_add(Numbers *numbers, uint64 number)
{
	if (numbers->count == numbers->capacity)
	{
		numbers->capacity = Max(2 * numbers->capacity, 16);
		numbers->items = numbers->count == 0
							 ? palloc(numbers->capacity * sizeof(uint64))
							 : repalloc(numbers->items, numbers->capacity * sizeof(uint64));
	}
	numbers->items[numbers->count++] = number;
}

static int
compare_numbers(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

static void
numbers_sort(Numbers *numbers)
{
	if (numbers->count < 2)
		return;
	qsort(numbers->items, numbers->count, sizeof(uint64), compare_numbers);
	numbers->count = qunique(numbers->items, numbers->count, sizeof(uint64), compare_numbers);
}

static int
compare_spans(const void *a, const void *b)
{
	const Span *first = a;
	const Span *second = b;

	return first->length != second->length ? (int) first->length - (int) second->length
										   : memcmp(first->data, second->data, first->length);
}

static bool
visit_if_wanted(const SourceItem *item, void *arg)
{
	Search *search = arg;

	amount_add(&search->passed, (Amount){1, item->channel.length + item->payload.length});
	if (search->channels == NULL || bsearch(&item->channel, search->channels, search->count,
											sizeof(Span), compare_spans) != NULL)
		search->has_stopped = !search->scan->visit(item, search->scan->arg);
	return !search->has_stopped;
}

/* Reads the log between two positions, and returns the weight of that. */
static uint64
read_log(Search *search, uint64 from, uint64 to)
{
	RowsRead rows = {0};
	SourceScan scan = {from, to, 1, search->scan->snapshot, visit_if_wanted, search, &rows};

	search->passed = (Amount){0};
	if (durable_scan(search->subscription, &scan) < to)
		search->has_stopped = true;
	return weight_of(search->passed, rows.count);
}

static void
read_positions(Search *search, const Numbers *positions)
{
	for (int first = 0, end; first < positions->count && !search->has_stopped; first = end)
	{
		for (end = first + 1; end < positions->count; end++)
			if (positions->items[end] - positions->items[end - 1] > MAX_SCAN_GAP)
				break;
		(void) read_log(search, positions->items[first], positions->items[end - 1] + 1);
	}
}

/* Finds the first row of a part that ends after a position.  The values are a copy. */
static Part
find_part(const Search *search, const Logs *logs, int level, uint32 number, uint64 after)
{
	uint64 id = search->subscription->id;
	Part part = {LAST_POSITION, LAST_POSITION};
	const LogRow *row;
	LogMerge merge;

	log_merge_begin(&merge, logs, ROW_SUMMARY, summary_key(id, level, number), after);
	if ((row = log_merge_next(&merge)) != NULL)
	{
		int count;
		const int64 *values = log_all_values(row, &count);

		if (count >= SUMMARY_ENTRIES && values[SUMMARY_SUBSCRIPTION] == id &&
			values[SUMMARY_PARTS] > 0 && values[SUMMARY_PARTS] <= MAX_PARTS)
			part = (Part){row->since, row->upto, count,
						  memcpy(palloc(count * sizeof(int64)), values, count * sizeof(int64))};
	}
	log_merge_end(&merge);
	return part;
}

/* Adds an entry of a part, unless its position is before "from" or beyond the findings. */
static void
add_entry(Findings *findings, const Part *part, uint64 entry, uint64 from)
{
	uint64 position = part->values[SUMMARY_BASE] + (uint32) entry;

	if ((uint32) entry == ENTRY_MANY)
		findings->has_many = true;
	else if (position >= from && position < findings->upto)
		numbers_add(&findings->positions, position);
}

/* Adds what a part has of these channels. */
static void
add_entries(Findings *findings, const Part *part, const uint64 *hashes, int count, uint64 from)
{
	for (int i = SUMMARY_ENTRIES, next = 0; i < part->count && next < count;)
	{
		uint64 entry = part->values[i];

		if (entry_hash(entry) > hashes[next])
		{
			next++;
			continue;
		}
		if (entry_hash(entry) == hashes[next])
		{
			numbers_add(&findings->hashes, hashes[next]);
			add_entry(findings, part, entry, from);
		}
		i++;
	}
}

/* Adds all of a summary that has one part.  A larger one is of a stretch that is not quiet. */
static void
add_all_entries(Findings *findings, const Part *head, uint64 from)
{
	findings->has_many = head->values[SUMMARY_PARTS] > 1;
	for (int i = SUMMARY_ENTRIES; i < head->count && !findings->has_many; i++)
		add_entry(findings, head, head->values[i], from);
}

/* Looks the channels up in the stretch of a level that has the position "from". */
static Findings
look_up(const Search *search, int level, const Numbers *hashes, uint64 from, uint64 to)
{
	Findings findings = {to};
	Part head;
	Logs logs;

	if (!durable_open_logs(search->subscription, &logs))
		return findings;
	head = find_part(search, &logs, level, 0, from);
	findings.is_known = head.since <= from;
	findings.upto = Min(to, findings.is_known ? head.upto : head.since);
	if (findings.is_known && search->channels == NULL)
		add_all_entries(&findings, &head, from);
	for (int first = 0, end; first < hashes->count && findings.is_known; first = end)
	{
		int nparts = head.values[SUMMARY_PARTS];
		uint32 number = part_of(hashes->items[first], nparts);
		Part part = number == 0 ? head : find_part(search, &logs, level, number, from);

		for (end = first + 1; end < hashes->count && part_of(hashes->items[end], nparts) == number;)
			end++;

		/* A part is missing if the stretch has just expired. */
		findings.is_known = part.since == head.since && part.upto == head.upto;
		if (findings.is_known)
			add_entries(&findings, &part, hashes->items + first, end - first, from);
	}
	logs_close(&logs);
	numbers_sort(&findings.hashes);
	numbers_sort(&findings.positions);
	return findings;
}

/* Reads the channels between two positions, with the help of a level and of those below it. */
static void
read_level(Search *search, int level, const Numbers *hashes, uint64 from, uint64 to)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify summary", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	while (from < to && !search->has_stopped)
	{
		Findings findings = look_up(search, level, hashes, from, to);
		uint64 weight;

		CHECK_FOR_INTERRUPTS();
		if (findings.is_known && !findings.has_many)
			read_positions(search, &findings.positions);
		else if (level > 0)
			read_level(search, level - 1, findings.is_known ? &findings.hashes : hashes, from,
					   findings.upto);
		else if ((weight = read_log(search, from, findings.upto)) >= 2 * STRETCH_WEIGHT(0) &&
				 !findings.is_known)
		{
			summaries_request(search->subscription, weight);
			search->needs_worker = true;
		}
		from = findings.upto;
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/*
 * Scans as a source does, but visits only the notifications on the chosen channels, or with NULL all.
 * Returns whether the caller should call the worker, because summaries are missing.
 */
bool
summaries_scan(DurableSubscription *subscription, const SourceScan *scan,
			   const ChannelChoice *choice)
{
	Search search = {subscription, scan};
	Numbers hashes = {0};

	if (choice != NULL)
	{
		if ((search.count = choice->count) == 0)
			return false;
		search.channels = palloc(search.count * sizeof(Span));
		memcpy(search.channels, choice->names, search.count * sizeof(Span));
		qsort(search.channels, search.count, sizeof(Span), compare_spans);
	}
	for (int i = 0; i < search.count; i++)
		numbers_add(&hashes, span_hash(search.channels[i]));
	numbers_sort(&hashes);
	read_level(&search, NUM_SUMMARY_LEVELS - 1, &hashes, scan->from,
			   Min(scan->to, durable_await_horizon(subscription)));
	return search.needs_worker;
}
