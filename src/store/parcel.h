/*
 * parcel.h
 *	  Reference-counted runs of notifications, in shared memory or in a file.
 *
 * A parcel holds what one transaction sent to one audience, or, after a spill,
 * several such runs.  Its contents are a sequence of frames and never change
 * once it is in an inbox.
 */
#ifndef FASTNOTIFY_PARCEL_H
#define FASTNOTIFY_PARCEL_H

#include "access/transam.h"
#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "port/atomics.h"
#include "utils/dsa.h"

#include "base/module.h"

/*
 * A file is small, and gets merged with its neighbours, until it has this many
 * bytes for each entry.  That bounds the index to about a thousandth of the
 * backlog.  The cap bounds how long a sender spends on one merge.
 */
#define FILE_SIZE_PER_ENTRY ((uint64) 256 * 1024)
#define FILE_SIZE_CAP ((uint64) 32 * 1024 * 1024)

typedef struct CommitStamp
{
	TimestampTz time;
	FullTransactionId xid; /* invalid if the transaction wrote nothing */
} CommitStamp;

/*
 * Precedes some messages of one transaction.  It is aligned to four bytes only,
 * so it is copied before use.  A stamp of zeroes stands for the parcel's, which
 * is not known when a sender writes its frames.
 */
typedef struct Frame
{
	uint32 size;  /* of the messages */
	uint32 count; /* of the messages */
	uint64 epoch; /* the sender's; see inflight.h */
	CommitStamp stamp;
} Frame;

typedef enum EntryState
{
	ENTRY_UNLINKED,
	ENTRY_COMMITTING,
	ENTRY_COMMITTED
} EntryState;

/*
 * An inbox's reference to the last "count" messages of a parcel.  Entries are
 * allocated with their parcel, so that appending one cannot fail.  The inbox's
 * lock protects all but "parcel" and "inbox", which are set once.
 */
typedef struct InboxEntry
{
	dlist_node link;
	struct Parcel *parcel;
	int32 inbox : 29;
	uint32 state : 3;
	uint32 count;
	uint64 bytes;
	TimestampTz time; /* when the first of them was committed */
} InboxEntry;

/*
 * The creator fills in everything before it links an entry, except "stamp",
 * which it sets before it marks an entry as committed.
 */
typedef struct Parcel
{
	pg_atomic_uint32 references;
	int32 pid; /* the creator */
	dsa_pointer self;
	pg_atomic_uint64 bookmark; /* see frames.c */
	pg_atomic_flag copying;	   /* see spill.c */
	bool on_disk;
	bool spilled;	  /* was made by spill.c */
	uint64 file;	  /* its number, if on disk */
	uint64 footprint; /* what it adds to the queue's size */
	uint64 size;	  /* of the frames */
	uint32 count;	  /* of the messages */
	int nentries;
	CommitStamp stamp;
	InboxEntry entries[FLEXIBLE_ARRAY_MEMBER]; /* followed by the frames */
} Parcel;

static inline char *
parcel_memory(Parcel *parcel)
{
	return (char *) &parcel->entries[parcel->nentries];
}

static inline uint64
parcel_footprint(uint64 size, int nentries)
{
	return offsetof(Parcel, entries) + nentries * sizeof(InboxEntry) + size;
}

extern const Module parcel_module;

extern bool parcel_reserve(uint64 footprint);
extern void parcel_unreserve(void);

extern Parcel *parcel_create(uint64 size, int nentries, bool spilled);
extern void parcel_retain(Parcel *parcel, uint32 references);
extern void parcel_release(Parcel *parcel);

extern bool parcel_is_small_file(const Parcel *parcel);
extern uint64 parcel_spillable_size(const Parcel *parcel);

extern bool parcels_need_spilling(void);
extern uint64 parcels_total_size(void);
extern uint64 parcels_room(void);
extern uint64 parcels_memory_size(void);
extern uint64 parcels_disk_size(void);

#endif
