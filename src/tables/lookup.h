/*
 * lookup.h
 *	  Finds and opens the extension's tables.
 */
#ifndef FASTNOTIFY_LOOKUP_H
#define FASTNOTIFY_LOOKUP_H

#include "access/htup.h"
#include "storage/lockdefs.h"
#include "utils/snapshot.h"

#include "base/message.h"
#include "tables/shape.h"

/*
 * A database has no tables if it lacks the extension, or has version 1.0.  These functions then
 * return an invalid OID or NULL.  If a table should be there, and is missing or not usable, they
 * raise an error with SQLSTATE 55000.  They work without preloading.
 */
extern Oid stored_table_oid(StoredTable which);
extern Oid stored_table_lock(StoredTable which, LOCKMODE mode);
extern Relation stored_table_try_open(StoredTable which, LOCKMODE mode);

/* These raise an error in both cases.  With NoLock, the caller has locked the table. */
extern Relation stored_table_open(StoredTable which, LOCKMODE mode);
extern Oid stored_index_oid(Relation table, StoredIndex index);
extern void stored_table_require_unaltered(StoredTable which);

/* These accept damage. */
extern Oid stored_table_find(StoredTable which);
extern StoredTable stored_table_of(Oid relid);
extern Oid extension_oid(void);
extern Oid extension_schema(void);
extern bool extension_is_1_1(void);
extern int channel_length_limit(void);

extern void stored_tables_forget(void);
extern HeapTuple copy_extension_row(Relation catalog, Snapshot snapshot);

/* Tells whether a channel or prefix of this database may have so many bytes. */
static inline bool
channel_length_fits(size_t length)
{
	return likely(length <= MAX_SHORT_NAME) || length <= channel_length_limit();
}

#endif
