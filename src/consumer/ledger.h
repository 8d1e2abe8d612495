/*
 * ledger.h
 *	  Records which of a subscription's notifications are acknowledged, held or free.
 *
 * A notification has a position, and a ledger divides positions into ranges.  Positions need
 * not be dense: a range also covers those that no notification of this subscription has.
 *
 * A reader holds no lock while it reads, so that a slow one holds up no other:
 *
 *	  range = ledger_first_free();
 *	  read some notifications from its start;
 *	  if (!ledger_hold()) start again, because another reader was faster;
 *	  ledger_settle() and ledger_tidy() at the end of the transaction.
 */
#ifndef FASTNOTIFY_LEDGER_H
#define FASTNOTIFY_LEDGER_H

#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "nodes/pg_list.h"
#include "storage/condition_variable.h"
#include "storage/lwlock.h"

#include "base/module.h"
#include "consumer/retries.h"

/* The end of the free range that follows all others. */
#define LAST_POSITION PG_UINT64_MAX

/* A waiter that is told of a row has so long to take it, before the next one is told. */
#define TAKE_PATIENCE_MS 250

/* Some notifications, with the bytes of their channels and payloads. */
typedef struct Amount
{
	uint64 count;
	uint64 bytes;
} Amount;

typedef enum RangeState
{
	RANGE_FREE,
	RANGE_TAKEN,		 /* by one open transaction */
	RANGE_ACKNOWLEDGING, /* by a fetch, in one or more open transactions */
	RANGE_MOVING,		 /* into a lane or away, by one transaction; a rollback is no failure */
	RANGE_DONE
} RangeState;

/* How the holder of a range has ended. */
typedef enum Settlement
{
	SETTLE_DONE,
	SETTLE_FAILED,
	SETTLE_FAILED_ALONE /* and it had taken no other row */
} Settlement;

typedef struct Range
{
	uint64 start;
	uint64 end;
	RangeState state;
	int32 holders;
	int32 failures;	 /* how many takers have rolled back */
	Amount amount;	 /* unless it is free, and has no "due" */
	TimestampTz due; /* if it is not zero, no take gets it earlier; see retries.h */
} Range;

/*
 * All before "floor" is finished with.  The ranges follow it without a hole.  Between
 * "acknowledged" and "floor" lies only what no reader is to see.
 *
 * A ledger is the first member of a larger struct, which is freed with the last reference.
 */
typedef struct Ledger
{
	pg_atomic_uint32 references;
	pg_atomic_uint64 promised_at; /* when a waiter was told to take; zero once one has */
	ConditionVariable arrived;	  /* for those who wait to fetch */
	ConditionVariable takeable;	  /* for those who wait to take */
	Size size;					  /* of the whole struct */
	LWLock *lock;				  /* protects the rest */
	bool closed;				  /* the subscription has ended */
	uint64 acknowledged;		  /* the position of the last id that was acknowledged */
	uint64 floor;
	Amount finished;  /* acknowledged or skipped; the source may count it, and reset it */
	uint64 free_from; /* no range before this position is free */
	Range last_fetch; /* the next fetch will probably acknowledge it, and need not read it again */
	RetryPolicy retries;
	bool has_delays;   /* has any free range a "due"? */
	dlist_head takers; /* see subscription/takers.c */
	int count;
	int capacity;
	Range *ranges;
} Ledger;

/* What the view shows of a ledger. */
typedef struct LedgerSummary
{
	uint64 taken;
	uint64 waiting;
	uint64 dead;
	Amount done; /* above the floor */
} LedgerSummary;

/* Positions that are acknowledged, without the rest that a Range has. */
typedef struct DoneRun
{
	uint64 start;
	uint64 end;
} DoneRun;

/* What a ledger had acknowledged when it was restored.  It never changes. */
typedef struct LedgerCopy
{
	uint64 floor;
	int count;
	DoneRun runs[FLEXIBLE_ARRAY_MEMBER]; /* above the floor, in order, with gaps between them */
} LedgerCopy;

/* A range stands for a run of rows that one subtransaction holds, or that failed. */
#define MAX_RANGES 65536

#define NUM_LEDGER_LOCKS 16

extern const Module ledger_module;

/* In ledger_memory.c. */
extern LWLock *ledger_lock(uint32 partition);
extern void *ledger_memory_alloc(Size size);
extern void ledger_memory_free(void *object, Size size);
extern void *ledger_large_try_alloc(Size size);
extern void *ledger_large_alloc_to_restore(Size size);
extern void ledger_large_free(void *object, Size size);
extern LedgerCopy *ledger_copy_create(uint64 floor, const DoneRun *runs, int count);
extern void ledger_copy_free(LedgerCopy *copy);

extern Ledger *ledger_create(Size size, LWLock *lock, uint64 start);
extern void ledger_retain(Ledger *ledger);
extern void ledger_release(Ledger *ledger);
extern void ledger_wake(Ledger *ledger);
extern void ledger_wake_taker(Ledger *ledger);

/* The caller of these holds the ledger's lock, in exclusive mode to change something. */
extern Range ledger_range_at(const Ledger *ledger, uint64 position);
extern Range ledger_first_free(const Ledger *ledger, uint64 position);
extern uint64 ledger_done_since(const Ledger *ledger, uint64 position);
extern uint64 ledger_last_done(const Ledger *ledger);
extern LedgerSummary ledger_summary(const Ledger *ledger);
extern bool ledger_has_room(Ledger *ledger, const Range *wanted);
extern bool ledger_hold(Ledger *ledger, const Range *seen, const Range *wanted, bool extends);
extern Amount ledger_settle(Ledger *ledger, uint64 start, uint64 end, Settlement how);
extern void ledger_tidy(Ledger *ledger);
extern bool ledger_skip(Ledger *ledger, uint64 from, uint64 to, Amount amount);
extern bool ledger_reset(Ledger *ledger, uint64 position);
extern void ledger_restore(Ledger *ledger, const LedgerCopy *copy);

static inline void
amount_add(Amount *amount, Amount more)
{
	amount->count += more.count;
	amount->bytes += more.bytes;
}

/* Subtracts, but not below zero. */
static inline void
amount_subtract(Amount *amount, Amount less)
{
	amount->count -= Min(amount->count, less.count);
	amount->bytes -= Min(amount->bytes, less.bytes);
}

#endif
