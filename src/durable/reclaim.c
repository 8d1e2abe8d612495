/*
 * reclaim.c
 *	  Gives back the space of acknowledged notifications.
 *
 * Writers use one of the two logs.  Once three quarters of both are no longer wanted, the rows
 * that still are move out of the other log, which is truncated, and the logs change places.
 * Unlike deleting, that works while an old snapshot is held.  A subscription that is not read
 * keeps only its own rows, and moving them costs no more than a share of what was written.
 *
 * A move takes many short transactions: some weigh the rows that are needed, some copy them, and
 * the last truncates.  In between, a row is in both logs, and readers pass over the second.  A move
 * can start again at any time, as after a restart, because it copies no message that is already
 * there.  A row that was not needed when a step came by is never needed again, and whoever adds a
 * row to the old log makes the move start again; see log_open_for_writing().
 *
 * On a full disk, the acknowledgements of a large backlog would use up the reserve before the
 * backlog is small enough to move.  So they are written to the smaller log, which is emptied from
 * time to time whatever the other holds.  Writers use the larger one only meanwhile.
 *
 * The library of 1.1 would deliver both copies of a row.  So until the extension has been updated,
 * one transaction does all the copying and truncates.
 *
 * Nobody queues behind a lock that we want: we only ever try.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/test_step.h"
#include "durable/budget.h"
#include "durable/census.h"
#include "durable/database_lock.h"
#include "durable/dumps.h"
#include "durable/lanes.h"
#include "durable/reclaim.h"
#include "durable/reserve.h"
#include "durable/summaries.h"
#include "durable/truncate.h"

/* At most this fraction of the logs is moved, or of the reserve if the disk is full. */
#define MOVE_DIVISOR 4

/* A scan covers so many blocks, so that a step can also end among rows that were rolled back. */
#define BLOCKS_PER_SCAN 64

/* A move of up to STEP_BYTES out of a log of up to so many blocks may keep readers waiting. */
#define SMALL_LOG_BLOCKS 8192

/* How often a worker tries to lock the log before it gives up what it has copied. */
#define LOCK_ATTEMPTS 50

/* One transaction's share of a move. */
typedef struct Step
{
	DurableDatabase *database;
	bool in_worker;
	Relation old;
	Relation current;
	Budget budget;
	uint64 limit; /* how much may be moved */
	Census *census;
	Move move;
} Step;

/* How far the move will be if this transaction commits.  Without a file, it has done no step. */
static Move uncommitted;

/*
 * Tells whether a row is still needed.  Only notifications that were sent before a change had
 * ended can depend on it, so its row is given that bound when it is first moved.
 */
static bool
is_needed(const Step *step, LogRow *row)
{
	const Census *census = step->census;
	Logs both = {{step->old, step->current}};
	uint64 id = lane_row_subscription(row);
	const Member *member;

	if (row->kind == ROW_MESSAGES)
		return census_recipients(census, NULL, row) != NIL;
	if (id != 0)
		return census_find_by_progress(census, id) != NULL &&
			   lane_row_is_needed(&both, step->current, row);
	if (row->kind == ROW_OPTIONS || row->kind == ROW_SEEK || row->kind == ROW_HISTORY_START)
		return census_find(census, row->subscription) != NULL &&
			   row->upto == log_end(&both, row->kind, row->subscription);
	if (row->kind == ROW_SEGMENT || row->kind == ROW_SUMMARY)
	{
		member = census_find(census, row->kind == ROW_SEGMENT ? row->subscription
															  : summary_row_subscription(row));
		return member != NULL && row->upto > member->history_start;
	}

	/* The row of a gap on one channel has such a bound from the start. */
	if ((row->kind != ROW_CHANGE && (row->kind != ROW_GAP || row->since == 0)) ||
		(member = census_find(census, row->subscription)) == NULL)
		return false;
	if (row->since == 0)
		row->since = census->next_position;
	return !member->is_empty && member_wants_from(member) < row->since;
}

/* Weighs or copies a row, if it is needed.  Returns how many bytes it has written. */
static uint64
sift_row(Step *step, HeapTuple tuple)
{
	LogRow row;

	log_row_from_tuple(step->old, tuple, &row);
	if (!is_needed(step, &row) || log_has_copy(step->current, &row))
		return 0;
	if (step->move.phase == MOVE_WEIGHING)
	{
		step->move.needed += log_row_size(&row);
		return 0;
	}
	log_insert(step->current, &row);
	return log_row_size(&row);
}

/* Sifts the rows of the next so many blocks.  Returns false if the budget has run out. */
static bool
sift_blocks(Step *step, BlockNumber count, MemoryContext row_context)
{
	SysScanDesc scan = systable_beginscan(step->old, InvalidOid, false, SnapshotSelf, 0, NULL);
	Move *move = &step->move;
	BlockNumber end = move->block + count;
	bool may_go_on = true;
	HeapTuple tuple;

	heap_setscanlimits(scan->scan, move->block, count);
	while (may_go_on && (tuple = systable_getnext(scan)) != NULL)
	{
		BlockNumber block = ItemPointerGetBlockNumber(&tuple->t_self);
		OffsetNumber offset = ItemPointerGetOffsetNumber(&tuple->t_self);
		MemoryContext caller;

		if (block == move->block && offset < move->offset)
			continue;
		CHECK_FOR_INTERRUPTS();
		caller = MemoryContextSwitchTo(row_context);
		may_go_on = budget_spend(&step->budget, sift_row(step, tuple));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
		move->block = block;
		move->offset = offset + 1;
	}
	systable_endscan(scan);
	if (!may_go_on)
		return false;
	move->block = end;
	move->offset = InvalidOffsetNumber;
	return budget_spend(&step->budget, 0);
}

static bool
is_too_heavy(const Step *step)
{
	return step->move.phase == MOVE_WEIGHING && step->move.needed > step->limit;
}

/* Goes on weighing, and then copying, up to a phase.  Returns false if the budget has run out. */
static bool
sift(Step *step, MovePhase until)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify log row", ALLOCSET_DEFAULT_SIZES);
	BlockNumber blocks = RelationGetNumberOfBlocks(step->old);
	Move *move = &step->move;
	bool may_go_on = true;

	while (may_go_on && move->phase < until && !is_too_heavy(step))
	{
		if (move->block < blocks)
			may_go_on = sift_blocks(step, Min(blocks - move->block, BLOCKS_PER_SCAN), row_context);
		else
		{
			move->phase =
				move->phase == MOVE_WEIGHING && move->needed > 0 ? MOVE_COPYING : MOVE_COPIED;
			move->block = 0;
			move->offset = InvalidOffsetNumber;
		}
	}
	MemoryContextDelete(row_context);
	return may_go_on;
}

/*
 * Truncates the locked old log.  If the disk is so full that not even the reserve has helped, and no
 * subscription is left whose rows or header could be missed after a crash, it first makes room.
 */
static ReclaimResult
truncate_old(Step *step)
{
	if (step->database->lacks_space && step->census->count == 0)
		truncate_in_place(step->old);
	census_write(step->census, step->current);
	test_step("durable-moved");
	truncate_log(step->old);
	log_insert_header(step->old, step->census->next_position);
	test_step("durable-truncated");
	step->move.phase = MOVE_NONE;
	return RECLAIM_AGAIN;
}

/* Copies all that is left.  Returns false if a worker has to make way before the end. */
static bool
copy_all(Step *step)
{
	do
	{
		if (step->in_worker && database_is_wanted())
			return false;
		step->budget = budget_for_step();
		(void) sift(step, MOVE_COPIED);
		test_step("durable-copied");
	} while (step->move.phase != MOVE_COPIED);
	return true;
}

/*
 * Copies and truncates in this transaction.  A small move locks the log first.  A large one would
 * stop readers for too long, so it locks last, and rolls back if it cannot.  Only a worker can do
 * that.  Lest it copy in vain again and again, a transaction of its own first tries the lock.
 */
static ReclaimResult
move_at_once(Step *step)
{
	if (step->move.needed <= STEP_BYTES && RelationGetNumberOfBlocks(step->old) <= SMALL_LOG_BLOCKS)
	{
		if (!truncate_try_to_lock(step->database, step->old))
			return RECLAIM_BLOCKED;
		return copy_all(step) ? truncate_old(step) : RECLAIM_ROLL_BACK;
	}
	if (!step->in_worker)
		return RECLAIM_DONE;
	if (!step->move.was_lockable)
		return (step->move.was_lockable = truncate_try_to_lock(step->database, step->old))
				   ? RECLAIM_AGAIN
				   : RECLAIM_BLOCKED;
	if (!copy_all(step))
		return RECLAIM_ROLL_BACK;
	for (int i = 0; i < LOCK_ATTEMPTS; i++)
	{
		if (truncate_try_to_lock(step->database, step->old))
			return truncate_old(step);
		CHECK_FOR_INTERRUPTS();
		pg_usleep(10000);
	}
	return RECLAIM_ROLL_BACK;
}

/* Goes on emptying the old log.  Returns RECLAIM_DONE if too much of it is still needed. */
static ReclaimResult
empty_log(Step *step)
{
	bool may_go_on;

	step->census = census_take(step->database);
	if (step->census->count == 0)
		step->move.phase = MOVE_COPIED;
	if (extension_is_1_1() && step->move.phase == MOVE_COPYING)
		return move_at_once(step);
	may_go_on = sift(step, extension_is_1_1() ? MOVE_COPYING : MOVE_COPIED);
	test_step(step->move.phase == MOVE_COPYING ? "durable-copied" : "durable-sifted");
	if (is_too_heavy(step))
		return RECLAIM_DONE;
	if (!may_go_on || step->move.phase != MOVE_COPIED)
		return RECLAIM_AGAIN;
	return truncate_try_to_lock(step->database, step->old) ? truncate_old(step) : RECLAIM_BLOCKED;
}

/* Returns a lower bound of what the logs must keep: the largest backlog with its history. */
static uint64
largest_backlog(const DurableDatabase *database)
{
	uint64 largest = 0;

	Assert(LWLockHeldByMe(durable_lock(MyDatabaseId)));
	for (int i = 0; i < database->count; i++)
		largest = Max(largest, database->subscriptions[i]->pending.bytes +
								   database->subscriptions[i]->history.retained.bytes +
								   lanes_size(database->subscriptions[i]->lanes));
	return largest;
}

/* Goes on emptying the old log, or makes the logs change places if it is empty already. */
static ReclaimResult
step_with_tables(Step *step, int old_log)
{
	DurableDatabase *database = step->database;
	Oid file = step->old->rd_rel->relfilenode;
	uint64 old_size = log_size(step->old);
	uint64 size = old_size + log_size(step->current);
	ReclaimResult result = RECLAIM_DONE;
	bool is_worthwhile = true;
	bool changes_places = false;
	bool was_idle;

	if (size >= MIN_RECLAIM_SIZE / 2 && !database->lacks_space)
		(void) reserve_keep(database);

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	step->move = database->move;
	database->move.was_lockable = false;
	step->limit = (database->lacks_space ? RESERVE_SIZE : size) / MOVE_DIVISOR;

	/* What is acknowledged after the weighing has begun counts towards the next attempt. */
	if (step->move.phase == MOVE_NONE || step->move.file != file ||
		(step->move.phase == MOVE_COPYING && database->lacks_space &&
		 step->move.needed > step->limit))
	{
		step->move = (Move){MOVE_WEIGHING, file, .churn = database->churn};
		is_worthwhile = size >= MIN_RECLAIM_SIZE / 2 && largest_backlog(database) <= step->limit;
		if (database->acknowledgements >= MAX_ACKNOWLEDGEMENTS)
		{
			is_worthwhile = step->move.compacts = true;
			changes_places = old_size > size / 2;
		}
	}
	was_idle = database->pending == 0 && database->churn == step->move.churn;
	LWLockRelease(durable_lock(MyDatabaseId));

	changes_places |= old_size <= BLCKSZ;
	if (is_worthwhile)
		result = changes_places ? RECLAIM_AGAIN : empty_log(step);

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (step->move.compacts && (result == RECLAIM_DONE || old_size <= BLCKSZ))
		database->acknowledgements = 0;
	if (result == RECLAIM_DONE)
	{
		/* If nothing was pending, what is left is too little to try again for. */
		database->size = was_idle ? 0 : size;
		database->churn -= Min(step->move.churn, database->churn);
		database->max_churn = size / (4 * MOVE_DIVISOR);
		database->move.phase = MOVE_NONE;
	}
	else if (changes_places)
	{
		database->current_log = old_log;
		database->move.phase = MOVE_NONE;
	}
	else
		uncommitted = step->move;
	LWLockRelease(durable_lock(MyDatabaseId));
	return result;
}

static bool
try_to_lock(Step *step, int log, LOCKMODE mode)
{
	while (!ConditionalLockRelationOid(stored_table_oid(TABLE_LOG_0 + log), mode))
	{
		if (!budget_spend(&step->budget, 0))
			return false;
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}
	return true;
}

/*
 * Does one transaction's worth of reclaiming.  The lock on the old log keeps writers out of
 * it, and shows that all who have written to it have told shared memory how they ended.
 */
ReclaimResult
reclaim_step(DurableDatabase *database, bool in_worker)
{
	Step step = {database, in_worker, .budget = budget_for_step()};
	int old_log = 1 - database->current_log;
	ReclaimResult result = RECLAIM_BLOCKED;

	if (!dumps_try_to_exclude())
		return RECLAIM_BLOCKED;
	dumps_admit();
	if (!try_to_lock(&step, old_log, AccessShareLock))
		return RECLAIM_BLOCKED;
	step.old = stored_table_open(TABLE_LOG_0 + old_log, NoLock);

	/*
	 * What this transaction itself has written there is not in shared memory yet.  The logs may
	 * have changed places until we have both locks.
	 */
	if (!CheckRelationLockedByMe(step.old, RowExclusiveLock, true) &&
		try_to_lock(&step, 1 - old_log, RowExclusiveLock) &&
		try_to_lock(&step, old_log, ShareRowExclusiveLock) && database->current_log != old_log)
	{
		step.current = stored_table_open(TABLE_LOG_0 + 1 - old_log, NoLock);
		PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
		result = step_with_tables(&step, old_log);
		PopActiveSnapshot();
		table_close(step.current, NoLock);
	}
	table_close(step.old, NoLock);
	return result;
}

/* Lets the next step go on from this transaction's, which still has its locks.  Cannot fail. */
void
reclaim_at_end(bool committed)
{
	DurableDatabase *database;

	if (likely(!OidIsValid(uncommitted.file)))
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (committed && (database = durable_database_find(MyDatabaseId)) != NULL)
		database->move = uncommitted;
	LWLockRelease(durable_lock(MyDatabaseId));
	uncommitted = (Move){0};
}
