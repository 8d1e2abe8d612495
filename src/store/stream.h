/*
 * stream.h
 *	  What was sent to one channel or prefix, stored once for all who listen there.
 */
#ifndef FASTNOTIFY_STREAM_H
#define FASTNOTIFY_STREAM_H

#include "lib/pairingheap.h"
#include "port/atomics.h"

#include "base/module.h"
#include "store/cells.h"
#include "store/run.h"

/* Some messages: their number, and the bytes that statistics count. */
typedef struct Tally
{
	uint64 count;
	uint64 bytes;
} Tally;

/* A message's place in the one order. */
typedef struct OrderKey
{
	uint64 stamp;
	int32 pid;
	uint32 ordinal;
} OrderKey;

/* A sender that is still committing, and that a reader has stopped for.  All zero if there is none. */
typedef struct Holdup
{
	int32 pid;
	uint64 stamp; /* nothing that the reader has yet to get has a lower one */
} Holdup;

/* The part of an inbox that senders use.  They take no lock of the inbox. */
typedef struct Intake
{
	/* A stack of the Registrations that senders have unparked.  Readers take all at once. */
	pg_atomic_uint64 arrivals;

	/* Readers have handed out messages up to this stamp, so all that arrives has a higher one. */
	pg_atomic_uint64 promised;

	/* Sums over the registrations.  The size includes what is still committing. */
	pg_atomic_uint64 size;
	pg_atomic_uint64 pending;
	pg_atomic_uint64 pending_bytes;

	int inbox;
} Intake;

/*
 * Protected by stream_lock().  Senders may read the two counts of registrations without it;
 * inflight.h says why that is enough.
 */
typedef struct Stream
{
	dlist_head runs;			   /* by address and by stamp, with gaps where nobody needs them */
	dlist_head registrations;	   /* open and closed ones */
	dlist_node loose_link;		   /* in its partition's list, while loose_size is not zero */
	Run *first_committing;		   /* readers stop here */
	uint64 end;					   /* the address of the next run */
	uint64 last_committed;		   /* the highest stamp of a transaction that has committed */
	pg_atomic_uint64 loose_size;   /* may be read without the lock */
	pg_atomic_uint32 listeners;	   /* the open registrations */
	pg_atomic_uint32 copy_takers;  /* those of them with "takes_copies" */
	pg_atomic_uint64 listener_sum; /* of their listener_term(); needs no lock */
	uint64 listeners_proof;		   /* see bundle_confirm() */
	uint32 closed;				   /* the closed registrations */
	uint8 partition;
	bool is_moving; /* move.c is copying runs, from move_address on */
	uint64 move_address;

	Tally sent;
	TimestampTz last_send;
} Stream;

#define NO_PROOF 0

/* A place in a stream, and the messages between it and a registration's consumed place. */
typedef struct StreamPlace
{
	uint64 address; /* of a frame, or of the end of what has been sent */
	uint64 bytes;
	uint64 count : 48;
	uint64 offset : 16; /* of a message, among those of the frame */
} StreamPlace;

#define NO_END PG_UINT64_MAX

/*
 * One inbox's listen on one stream.  It holds the runs from "consumed" to "end".
 *
 * The fields up to "takes_copies" are protected by the stream's lock.  Besides, only a holder of
 * the inbox's lock parks a registration.  The other fields are protected by the inbox's lock,
 * with two exceptions.  A sender that unparks sets "key" and "next_arrival".  A sender that
 * aborts corrects the places that lie behind its runs, which no reader can have moved yet.
 */
typedef struct Registration
{
	Stream *stream;
	Intake *intake;
	dlist_node stream_link;
	StreamPlace consumed;
	uint64 end;	   /* NO_END while it is open */
	Tally pending; /* its committed messages */
	Oid role;
	bool is_parked;	   /* it was read to its end, and is neither in the heap nor an arrival */
	bool is_bundled;   /* has its stream been in a bundle since it began?  See bundle.c. */
	bool takes_copies; /* a copy is stored only if some registration does; see Message */

	bool is_attached : 1; /* false once its inbox has been closed, or it has been discarded */
	bool is_reserved : 1; /* is it one of a connection's RESERVED_LISTENS? */
	bool is_founder : 1;  /* does it pay for its stream? */
	bool is_ahead : 1;	  /* is it in the inbox's "ahead" list? */
	bool is_unmarked : 1; /* is it in the inbox's "unmarked" list? */
	bool is_secured : 1;  /* is it tentative, but no longer to be discarded? */
	int32 tentative_for;  /* the pid of its maker, until that confirms it; may be read unlocked */
	uint64 serial;		  /* no other registration of its inbox has had this */
	dlist_node inbox_link;
	StreamPlace marked;
	StreamPlace read;
	OrderKey key;	/* no message from "read" on has a lower one */
	Run *read_hint; /* for stream_find_run() */
	Run *consumed_hint;
	struct Registration *next_ahead;
	struct Registration *next_unmarked;
	union
	{
		pairingheap_node heap_node;
		struct Registration *next_arrival;
	};
} Registration;

#define NO_BUNDLE 0

/* What one transaction sends to one stream. */
typedef struct StreamAppend
{
	Stream *stream;	 /* pinned by the sender */
	dlist_head runs; /* until they are linked */
	Run *first;		 /* from then on */
	int nruns;
	Tally stored;
	Tally sent; /* also what only core carries */

	/* Only the first append of a bundle stores anything; see bundle.c. */
	uint64 kind;		/* NO_BUNDLE, or equal for channels that seem to fit in one bundle */
	int bundle;			/* the index of the bundle's first append; its own if it is alone */
	int next_in_bundle; /* an index, or zero */
} StreamAppend;

extern const Module stream_module;

extern void stream_init(Stream *stream, uint32 hash);
extern LWLock *partition_lock(int partition);
extern dlist_head *partition_loose_streams(int partition);

static inline LWLock *
stream_lock(const Stream *stream)
{
	return partition_lock(stream->partition);
}

static inline uint64
run_end(const Run *run)
{
	return run->address + run->size;
}

/* The following need the stream's lock, and cannot fail. */

static inline Run *
stream_run_at(Stream *stream, dlist_node *node)
{
	return node == &stream->runs.head ? NULL : dlist_container(Run, link, node);
}

/* Returns where a registration's part of its stream ends for now. */
static inline uint64
registration_limit(const Registration *registration)
{
	return Min(registration->end, registration->stream->end);
}

#define foreach_registration(registration, stream)                                                 \
	for (Registration *registration =                                                              \
			 stream_registration_at(stream, (stream)->registrations.head.next);                    \
		 registration != NULL;                                                                     \
		 registration = stream_registration_at(stream, registration->stream_link.next))

static inline Registration *
stream_registration_at(Stream *stream, dlist_node *node)
{
	return node == &stream->registrations.head ? NULL
											   : dlist_container(Registration, stream_link, node);
}

extern Run *stream_find_run(Stream *stream, uint64 address, Run *hint);
extern void stream_insert_run(Stream *stream, dlist_node *before, Run *run);
extern void stream_remove_run(Stream *stream, Run *run, dlist_head *garbage);
extern void stream_trim_run(Stream *stream, Run *run);
extern void stream_release(Registration *registration, uint64 address, dlist_head *garbage);

#endif
