/*
 * wal_source.h
 *	  Reads WAL that has been replayed, from pg_wal.
 */
#ifndef FASTNOTIFY_WAL_SOURCE_H
#define FASTNOTIFY_WAL_SOURCE_H

#include "access/xlogreader.h"

extern void wal_source_seek(XLogRecPtr position);
extern void wal_source_close(void);
extern XLogRecPtr wal_source_extend(void);
extern XLogReaderState *wal_source_next(void);

#endif
