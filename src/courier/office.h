/*
 * office.h
 *	  What couriers and their listeners share.
 *
 * As many offices are in use as fastnotify.couriers says, and the backend numbers are dealt
 * out among them.  At most one courier holds an office at a time.
 */
#ifndef FASTNOTIFY_OFFICE_H
#define FASTNOTIFY_OFFICE_H

#include "port/atomics.h"

#include "courier/clearance.h"
#include "store/reading.h"

/* The largest message on the wire that a courier sends.  All that NOTIFY can send fits. */
#define MAX_CARRIED 8192

/*
 * Couriers leave so many worker slots free.  That is what others ask for at once by default: the
 * workers of a parallel query, or a subscription's apply worker and one that copies a table.
 */
#define SPARE_WORKER_SLOTS 2

/* The courier that has set "pid" writes the rest, except where noted. */
typedef struct Office
{
	pg_atomic_uint32 pid;
	pg_atomic_uint32 has_room;	   /* for another descriptor */
	pg_atomic_uint32 listeners;	   /* how many loans name it; listeners change this */
	pg_atomic_uint32 was_deserted; /* set by the last listener to go; see loan_not_wanted() */
	pg_atomic_uint64 shift;		   /* odd while a courier takes loans; it only grows */
	pg_atomic_uint64 next_start;   /* none is started before this time; listeners advance it */
	pg_atomic_flag lacks_slot;	   /* a listener has logged that too few worker slots were free */

	/* Odd during a round, and only grows.  Apart from the above, which listeners keep reading. */
	char pad[PG_CACHE_LINE_SIZE];
	pg_atomic_uint64 rounds;
} Office;

/* What a courier needs to deliver in a listener's place. */
typedef struct LoanTerms
{
	InboxRef inbox;
	uint64 position;	   /* of the next notification; the courier advances it */
	uint64 last_change;	   /* only the listener can judge a notification with an earlier stamp */
	uint64 rights_epoch;   /* in which its rights were checked */
	bool hears_all_events; /* of watched tables; otherwise only those that the clearance covers */
} LoanTerms;

/*
 * One for each backend number.  The listener owns the fields from "terms" on, except while a
 * courier has claimed it.  Changes of the listener's state word order those accesses.
 */
typedef struct Loan
{
	/*
	 * Identifies the descriptor that the listener has offered, or is zero.  The listener
	 * writes it, but never while it is lent; a courier that has no room clears it.
	 */
	pg_atomic_uint64 ticket;

	/* The office whose courier the backend would lend to, or NO_OFFICE.  The listener writes it. */
	volatile int office;

	LoanTerms terms;
	Clearance clearance;

	/* The end of a message that the socket took only in part.  It counts as consumed. */
	size_t rest_length;
	char rest[MAX_CARRIED];
} Loan;

extern void office_set_up_shmem(bool is_new);

extern int office_count(void);
extern void office_note_count(int value);
extern Office *office_at(int number);
extern Loan *loan_at(int backend);
extern void office_start_courier(int number);
extern void office_delay_start(Office *office, int delay);
extern void offices_note_new_worker(void);
extern void offices_await_rounds(void);

static inline bool
shift_is_open(uint64 shift)
{
	return shift % 2 == 1;
}

#endif
