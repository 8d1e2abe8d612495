/*
 * wal_source.c
 *	  Reads WAL that has been replayed, from pg_wal.
 *
 * The server's own page reader waits by polling, and gives up on the files that a
 * timeline switch renames or replaces.  A segment in which the timeline switches
 * can be in pg_wal under either timeline, and either file can be incomplete for a
 * while, so a record that cannot be read from one is tried from the other.  A
 * segment is also missing for a moment while the archive's copy takes its place.
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/timeline.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "standby/replay_watch.h"
#include "standby/wal_source.h"

/* A record is given up after about five seconds. */
#define RETRY_INTERVAL 50 /* milliseconds */
#define MAX_FAILURES 100

static XLogReaderState *wal;
static XLogRecPtr next_record;
static XLogRecPtr limit; /* the end of a replayed record */
static TimeLineID replay_timeline;
static bool try_newest; /* look ahead to the timeline that replay will switch to? */

static TimeLineID
timeline_at(XLogRecPtr position, TimeLineID descendant)
{
	List *history = readTimeLineHistory(descendant);
	TimeLineID timeline = tliOfPointInHistory(position, history);

	list_free_deep(history);
	return timeline;
}

/* The newest timeline that contains all that has been replayed. */
static TimeLineID
newest_timeline(void)
{
	TimeLineID timeline = findNewestTimeLine(replay_timeline);

	while (timeline > replay_timeline && timeline_at(limit - 1, timeline) != replay_timeline)
		timeline--;
	return timeline;
}

/*
 * Opens a segment.  It leaves *timeline alone: WALRead() opens the file again when
 * replay's timeline changes.
 */
static void
open_segment(XLogReaderState *state, XLogSegNo segment, TimeLineID *timeline)
{
	XLogRecPtr last_byte = (segment + 1) * wal_segment_size - 1;
	char path[MAXPGPATH];

	XLogFilePath(path, timeline_at(last_byte, try_newest ? newest_timeline() : *timeline), segment,
				 wal_segment_size);
	state->seg.ws_file = BasicOpenFile(path, O_RDONLY | PG_BINARY);
	if (state->seg.ws_file < 0)
		ereport(ERROR, (errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path)));
}

static int
read_page(XLogReaderState *state, XLogRecPtr page, int needed, XLogRecPtr record, char *buffer)
{
	WALReadError error;
	int length;

	if (page + needed > limit)
		return -1;
	length = Min(limit - page, XLOG_BLCKSZ);
	if (!WALRead(state, buffer, page, length, replay_timeline, &error))
		WALReadRaiseError(&error);
	return length;
}

void
wal_source_close(void)
{
	if (wal != NULL)
		XLogReaderFree(wal);
	wal = NULL;
}

/* Goes to a position, which is the start or the end of a record. */
void
wal_source_seek(XLogRecPtr position)
{
	XLogReaderRoutine routine = {
		.page_read = read_page, .segment_open = open_segment, .segment_close = wal_segment_close};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	wal_source_close();
	wal = XLogReaderAllocate(wal_segment_size, NULL, &routine, NULL);
	MemoryContextSwitchTo(caller);
	if (wal == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	next_record = position;

	/* PostgreSQL 15 asserts that reading does not begin in a page header. */
	if (position % XLOG_BLCKSZ == 0)
		position += position % wal_segment_size == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD;
	XLogBeginRead(wal, position);
}

/* Makes all that has been replayed by now available, and returns its end. */
XLogRecPtr
wal_source_extend(void)
{
	limit = replay_position(&replay_timeline);
	return limit;
}

static void
read_record(void)
{
	char *problem;

	if (XLogReadRecord(wal, &problem) == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("could not read WAL at %X/%X: %s", LSN_FORMAT_ARGS(next_record),
							   problem != NULL ? problem : "record is incomplete")));
}

static bool
try_to_read_record(void)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		read_record();
	}
	PG_CATCH();
	{
		/* Reading holds no lock, and nothing else that only an abort would release. */
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

/*
 * Waits before the next attempt, or returns false if there is no hope.  The first
 * retry with each timeline is at once.
 */
static bool
wait_to_retry(int failures)
{
	if (failures <= 2)
		return true;
	if (failures > MAX_FAILURES || next_record / wal_segment_size <= XLogGetLastRemovedSegno())
		return false;
	(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, RETRY_INTERVAL,
					 WAIT_EVENT_RECOVERY_RETRIEVE_RETRY_INTERVAL);
	CHECK_FOR_INTERRUPTS();
	return true;
}

/*
 * Returns the next record, or NULL at the end of what is available.  Raises an
 * error if the WAL is gone.  The current memory context must last.
 */
XLogReaderState *
wal_source_next(void)
{
	if (next_record >= limit)
		return NULL;

	try_newest = false;
	for (int failures = 1; !try_to_read_record(); failures++)
	{
		try_newest = !try_newest;
		wal_source_seek(next_record);
		if (!wait_to_retry(failures))
		{
			read_record();
			break;
		}
	}
	next_record = wal->EndRecPtr;
	return wal;
}
