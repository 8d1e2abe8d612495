/*
 * run.h
 *	  Pieces of a stream, in shared memory or in a file, and the space that they take.
 */
#ifndef FASTNOTIFY_RUN_H
#define FASTNOTIFY_RUN_H

#include "access/transam.h"
#include "datatype/timestamp.h"
#include "lib/ilist.h"

#include "base/module.h"
#include "store/cells.h"
#include "store/file_io.h"

/* A small transaction fits into one cell, and a large one loses 6% to their headers. */
#define MEMORY_CELL_SIZE 256

/* A file is closed at about this size, which a few milliseconds can write. */
#define FILE_SIZE (2 * 1024 * 1024)

typedef struct CommitStamp
{
	TimestampTz time;
	FullTransactionId xid; /* invalid if the transaction wrote nothing */
} CommitStamp;

/* Who sent some messages, and when. */
typedef struct Origin
{
	uint64 stamp; /* with pid, the transaction's place in the order */
	CommitStamp commit;
	int32 pid;
	uint32 ordinal; /* of the first message */
} Origin;

typedef struct QueueFile QueueFile;

/*
 * Some consecutive frames of one stream.  In memory they follow this struct in its chain of
 * cells.  Until a run is linked into its stream, it is its maker's alone.  From then on the
 * stream's lock protects it, and the files' lock "file_link".
 */
typedef struct Run
{
	Cell cell;
	dlist_node link;
	uint64 address; /* of its first frame, in the stream */
	uint32 size;	/* of its frames */
	uint32 readers; /* the registrations that have yet to consume its last frame */
	Origin origin;	/* of its first frame, and of any frame that has no stamp of its own */

	QueueFile *file;
	dlist_node file_link;
	uint32 file_offset;
	uint8 partition;
	bool is_on_disk : 1;
	bool is_loose : 1;	/* it is in memory, or a small part of a transaction on one stream */
	bool is_committing; /* its sender has yet to commit or abort */
	bool is_damaged;	/* it could not be read for a move, and stays where it is */
} Run;

/* A run that was found in a file.  Its stream has been pinned for the finder. */
typedef struct FoundRun
{
	struct Stream *stream;
	Run *run;
	uint64 file;
	bool is_in_scrap; /* has its file so little in it that it is worth emptying? */
} FoundRun;

/* Pins a stream.  It is called with the files' lock. */
typedef void (*StreamPin)(struct Stream *stream);

/* Goes through all files once, for the runs that are shorter than some size. */
typedef struct FileRound
{
	uint32 short_size;
	uint64 files_left;
} FileRound;

extern const Module run_module;

extern Run *run_create_in_memory(int partition, const char *frames, uint32 size);
extern Run *run_create_on_disk(uint32 file_offset, uint32 size, bool is_loose);
extern void run_read_memory(Run *run, uint32 offset, char *data, uint32 length);
extern void run_prefetch(const Run *run);
extern void run_trim(Run *run, uint32 size);
extern void runs_free(dlist_head *runs);
extern uint64 run_loose_size(const Run *run);

extern uint64 queue_file_next_number(void);
extern QueueFile *queue_file_create(uint64 number, const char *data, uint32 size,
									FileProblem *problem);
extern uint64 queue_file_number(const QueueFile *file);
extern void queue_file_add_run(QueueFile *file, Run *run);
extern void queue_file_finish(QueueFile *file);

extern bool queue_files_remove_one_empty(void);
extern bool queue_files_have_empty(void);
extern int queue_files_find_sparse(FoundRun *found, int max_count, StreamPin pin);
extern FileRound queue_files_round_begin(uint32 short_size);
extern bool queue_files_round_next(FileRound *round, FoundRun *found, StreamPin pin);
extern void queue_files_round_repeat(void);
extern bool found_run_is_there(const FoundRun *found);

extern uint64 queue_memory_at_most(void);
extern uint64 queue_memory_size(void);
extern uint64 queue_disk_size(void);
extern uint64 queue_disk_live_size(void);

#endif
