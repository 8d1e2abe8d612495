/*
 * run_writer.h
 *	  Turns a transaction's messages into runs.
 */
#ifndef FASTNOTIFY_RUN_WRITER_H
#define FASTNOTIFY_RUN_WRITER_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "store/append.h"

/*
 * For each StreamAppend, the caller adds its messages in order and then ends it.  After an error,
 * appends_resolve() frees all that was made.  A process uses one writer at a time.
 */
typedef struct RunWriter
{
	int32 pid;
	bool tries_memory;
	bool has_one_stream;
	uint64 cells_to_reserve; /* in the index, before the first run goes to disk */
	int run_start;			 /* in the buffer */
	int frame_start;		 /* of the open frame, or -1 */
	List *unwritten;		 /* the runs in the buffer */
} RunWriter;

extern void run_writer_begin(RunWriter *writer, int32 pid, uint64 size, int streams);
extern void run_writer_add(RunWriter *writer, StreamAppend *append, const Message *message,
						   uint32 ordinal);
extern void run_writer_end_append(RunWriter *writer, StreamAppend *append);
extern void run_writer_end(RunWriter *writer);

#endif
