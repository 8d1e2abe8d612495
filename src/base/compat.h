/*
 * compat.h
 *	  Every difference between the supported PostgreSQL versions.
 */
#ifndef FASTNOTIFY_COMPAT_H
#define FASTNOTIFY_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 200000
#error "fastnotify supports PostgreSQL 15 to 19"
#endif

/* Before 15.4, a shared area that cannot grow stays unusable once it has been full. */
#if PG_VERSION_NUM < 150004
#error "fastnotify needs PostgreSQL 15.4 or later"
#endif

#include "access/genam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_proc.h"
#include "commands/trigger.h"
#include "fmgr.h"
#include "libpq/libpq.h"
#include "miscadmin.h"
#include "nodes/plannodes.h"
#include "storage/fd.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "storage/procsignal.h"
#include "storage/shmem.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/relmapper.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif
#if PG_VERSION_NUM >= 170000
#include "common/file_utils.h"
#endif

/* Declares a function that SQL calls.  Before 16, the server's macro does not export it. */
#define SQL_FUNCTION(name)                                                                         \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	PG_FUNCTION_INFO_V1(name)

/* These loops declare their own variable.  The server has them from 17 on. */
#if PG_VERSION_NUM < 170000
#define foreach_item(declared, var, list, get)                                                     \
	for (declared var = 0, *var##__once = (void *) 1; var##__once != NULL; var##__once = NULL)     \
		for (ForEachState var##__state = {(list), 0};                                              \
			 var##__state.i < list_length(var##__state.l) &&                                       \
			 (var = get(var##__state.l, var##__state.i), true);                                    \
			 var##__state.i++)
#define foreach_ptr(type, var, list) foreach_item(type *, var, list, list_nth)
#define foreach_oid(var, list) foreach_item(Oid, var, list, list_nth_oid)
#endif

/* Backends are numbered from 0 to MaxBackends - 1. */
static inline int
my_backend_number(void)
{
#if PG_VERSION_NUM >= 170000
	return MyProcNumber;
#else
	return MyBackendId - 1;
#endif
}

/* The id that the server's own functions take for a backend number. */
static inline int
server_backend_id(int backend)
{
#if PG_VERSION_NUM >= 170000
	return backend;
#else
	return backend + 1;
#endif
}

static inline LocalTransactionId
proc_local_xid(const volatile PGPROC *proc)
{
#if PG_VERSION_NUM >= 170000
	return proc->vxid.lxid;
#else
	return proc->lxid;
#endif
}

static inline bool
input_is_buffered(void)
{
#if PG_VERSION_NUM >= 170000
	return pq_buffer_remaining_data() > 0;
#else
	return pq_buffer_has_data();
#endif
}

static inline HTAB *
shmem_init_fixed_hash(const char *name, int entries, HASHCTL *control, int flags)
{
#if PG_VERSION_NUM >= 190000
	return ShmemInitHash(name, entries, control, flags);
#else
	return ShmemInitHash(name, entries, entries, control, flags);
#endif
}

/* Before 17, all waits of extensions share one name. */
static inline uint32
named_wait_event(const char *name)
{
#if PG_VERSION_NUM >= 170000
	return WaitEventExtensionNew(name);
#else
	return PG_WAIT_EXTENSION;
#endif
}

static inline AclResult
function_aclcheck(Oid funcid)
{
#if PG_VERSION_NUM >= 160000
	return object_aclcheck(ProcedureRelationId, funcid, GetUserId(), ACL_EXECUTE);
#else
	return pg_proc_aclcheck(funcid, GetUserId(), ACL_EXECUTE);
#endif
}

static inline bool
lock_is_held_by_me(const LOCKTAG *tag, LOCKMODE mode)
{
#if PG_VERSION_NUM >= 170000
	return LockHeldByMe(tag, mode, false);
#else
	return LockHeldByMe(tag, mode);
#endif
}

static inline List *
merge_join_conditions(const ModifyTable *plan)
{
#if PG_VERSION_NUM >= 170000
	return plan->mergeJoinConditions;
#else
	return NIL;
#endif
}

/* Deletes a row.  Waits for another transaction that is doing so, and returns false if it has. */
static inline bool
delete_row_if_there(Relation table, ItemPointer tid)
{
	TM_FailureData failure;

#if PG_VERSION_NUM >= 190000
	return table_tuple_delete(table, tid, GetCurrentCommandId(true), 0, SnapshotAny,
							  InvalidSnapshot, true, &failure) == TM_Ok;
#else
	return table_tuple_delete(table, tid, GetCurrentCommandId(true), SnapshotAny, InvalidSnapshot,
							  true, &failure, false) == TM_Ok;
#endif
}

/* Gives a relation new, empty storage, as TRUNCATE does. */
static inline void
relation_set_new_storage(Relation relation)
{
#if PG_VERSION_NUM >= 160000
	RelationSetNewRelfilenumber(relation, relation->rd_rel->relpersistence);
#else
	RelationSetNewRelfilenode(relation, relation->rd_rel->relpersistence);
#endif
}

/* Describes an index for index_bulk_delete(). */
static inline IndexVacuumInfo
index_vacuum_info(Relation table, Relation index)
{
	IndexVacuumInfo info = {.index = index, .estimated_count = true, .message_level = DEBUG2};

#if PG_VERSION_NUM >= 160000
	info.heaprel = table;
#endif
	return info;
}

#if PG_VERSION_NUM < 160000
typedef RelFileNode RelFileLocator;
#define RelationMapOidToFilenumberForDatabase RelationMapOidToFilenodeForDatabase
#endif

/* Rebuilds the indexes of a table and of its long values. */
static inline void
reindex_with_toast(Oid relid)
{
	ReindexParams params = {0};

#if PG_VERSION_NUM >= 170000
	reindex_relation(NULL, relid, REINDEX_REL_PROCESS_TOAST, &params);
#else
	reindex_relation(relid, REINDEX_REL_PROCESS_TOAST, &params);
#endif
}

/*
 * Does core deliver what was sent between a LISTEN and its commit, to a backend that already
 * listens on something else?  From 19 on, it hears only from the start of that commit: until then,
 * senders do not know of its new channel, and may move it past their notifications.
 */
#define CORE_HEARS_FROM_STATEMENT (PG_VERSION_NUM < 190000)

/* Does what ALTER TABLE ... ENABLE ALWAYS TRIGGER does. */
static inline void
trigger_enable_always(Relation table, const char *name, bool recurse)
{
#if PG_VERSION_NUM >= 160000
	EnableDisableTrigger(table, name, InvalidOid, TRIGGER_FIRES_ALWAYS, false, recurse,
						 ShareRowExclusiveLock);
#else
	EnableDisableTriggerNew(table, name, TRIGGER_FIRES_ALWAYS, false, recurse,
							ShareRowExclusiveLock);
#endif
}

/* Tells whether a command of ALTER TABLE can give new values to the column that it names. */
static inline bool
command_recomputes_column(const AlterTableCmd *command)
{
#if PG_VERSION_NUM >= 170000
	if (command->subtype == AT_SetExpression)
		return true;
#endif
	return command->subtype == AT_AlterColumnType;
}

/* An initializer for dshash_parameters. */
#if PG_VERSION_NUM >= 170000
#define DSHASH_PARAMETERS(key, entry, compare, hash, tranche)                                      \
	{                                                                                              \
		sizeof(key), sizeof(entry), compare, hash, dshash_memcpy, tranche                          \
	}
#else
#define DSHASH_PARAMETERS(key, entry, compare, hash, tranche)                                      \
	{                                                                                              \
		sizeof(key), sizeof(entry), compare, hash, tranche                                         \
	}
#endif

/* The hook that checks privileges, and the list in which it finds what a statement needs. */
#if PG_VERSION_NUM >= 160000
#define PERMISSION_PARAMETERS List *range_table, List *permissions, bool raises
#define PERMISSION_ARGUMENTS range_table, permissions, raises
typedef RTEPermissionInfo PermissionEntry;
#else
#define PERMISSION_PARAMETERS List *permissions, bool raises
#define PERMISSION_ARGUMENTS permissions, raises
typedef RangeTblEntry PermissionEntry;
#endif

#if PG_VERSION_NUM >= 190000
#define PLANNER_PARAMETERS                                                                         \
	Query *parse, const char *query, int options, ParamListInfo params, ExplainState *es
#define PLANNER_ARGUMENTS parse, query, options, params, es
#else
#define PLANNER_PARAMETERS Query *parse, const char *query, int options, ParamListInfo params
#define PLANNER_ARGUMENTS parse, query, options, params
#endif

#if PG_VERSION_NUM < 190000
typedef int SysCacheId;
#else
typedef SysCacheIdentifier SysCacheId;
#endif

#endif
