/*
 * mark.c
 *	  Tells a database that has no rules from one whose rules are missing.
 *
 * Rules are rows, and rows can be lost: a dump without data has none, and a server without the
 * library lets the table be truncated.  An empty table would then open every channel.  So a mark is
 * set with the first rule and cleared with the last, and all channels are closed while the mark is
 * set and the table is empty.
 *
 * The mark must be part of a dump's schema, and of the extension's members pg_dump copies only
 * their privileges.  So it is this one, which gives nobody anything, names a role that every
 * cluster has, and is touched by no GRANT ... ON ALL:
 *
 *	  GRANT USAGE ON TYPE fastnotify_grantee TO pg_database_owner
 *
 * Transactions that change the rules do not wait for each other, so none can tell at its statement
 * whether it has removed the last.  Each brings the mark up to date as it commits, under a lock.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/utility_call.h"
#include "privilege/mark.h"
#include "tables/dumped.h"
#include "tables/lookup.h"

#define MARKED_TYPE "fastnotify_grantee"
#define MARKED_ROLE "pg_database_owner"

/* The subtransactions that first inserted and deleted a rule, if any has. */
static SubTransactionId inserted_in;
static SubTransactionId deleted_in;

/* Returns the type of the table's last column, whatever it is called by now. */
static Oid
marked_type(void)
{
	return get_atttype(stored_table_oid(TABLE_RULES), stored_table_columns(TABLE_RULES));
}

/* Tells whether the mark is set.  Without a snapshot, this looks at the latest state. */
bool
mark_is_set(Snapshot snapshot)
{
	Relation catalog = table_open(TypeRelationId, AccessShareLock);
	NullableDatum privileges = {.isnull = true};
	bool is_set = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_type_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(marked_type()));
	scan = systable_beginscan(catalog, TypeOidIndexId, true, snapshot ? snapshot : SnapshotSelf, 1,
							  &key);
	if ((tuple = systable_getnext(scan)) != NULL)
		privileges.value =
			heap_getattr(tuple, Anum_pg_type_typacl, RelationGetDescr(catalog), &privileges.isnull);
	if (!privileges.isnull)
	{
		const Acl *acl = DatumGetAclP(privileges.value);

		for (int i = 0; i < ACL_NUM(acl); i++)
			is_set |= ACL_DAT(acl)[i].ai_grantee == ROLE_PG_DATABASE_OWNER;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_set;
}

/*
 * Announces a change of the rules: to this backend after the command, and to others at the commit.
 *
 * This invalidates the database's row of pg_database.  Unlike the table's own invalidation, that
 * one can be recognized without knowing the table's OID: by a backend that has seen no such table
 * yet, and by a standby's startup process.
 */
void
announce_rules_change(void)
{
	Relation databases = table_open(DatabaseRelationId, AccessShareLock);
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	CacheInvalidateHeapTuple(databases, tuple, NULL);
	ReleaseSysCache(tuple);
	table_close(databases, AccessShareLock);
}

static void
lock_mark(LOCKMODE mode)
{
	LockDatabaseObject(TypeRelationId, marked_type(), 1, mode);
}

/* Runs the GRANT or the REVOKE as the type's owner.  The caller has the exclusive lock. */
static void
set_mark(bool on)
{
	RoleSpec grantee = {T_RoleSpec, ROLESPEC_CSTRING, MARKED_ROLE};
	GrantStmt statement = {T_GrantStmt, .is_grant = on, .targtype = ACL_TARGET_OBJECT,
						   .objtype = OBJECT_TYPE, .grantees = list_make1(&grantee)};
	bool in_script = creating_extension;
	HeapTuple type;
	Oid user;
	int context;

	if (mark_is_set(NULL) == on)
		return;
	type = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(marked_type()));
	statement.objects = list_make1(
		list_make2(makeString(get_namespace_name(((Form_pg_type) GETSTRUCT(type))->typnamespace)),
				   makeString(NameStr(((Form_pg_type) GETSTRUCT(type))->typname))));

	/* An error resets the user, and a script's own cleanup does the flag. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, context | SECURITY_LOCAL_USERID_CHANGE);
	PushActiveSnapshot(GetCatalogSnapshot(TypeRelationId));

	/* What a script grants counts as the initial state, which pg_dump leaves out. */
	creating_extension = false;
	ExecuteGrantStmt(&statement);
	creating_extension = in_script;

	PopActiveSnapshot();
	SetUserIdAndSecContext(user, context);
	announce_rules_change();
	CommandCounterIncrement();
}

static void
note_change(SubTransactionId *subid)
{
	enlist(CONCERN_ALL);
	if (*subid == InvalidSubTransactionId)
		*subid = GetCurrentSubTransactionId();
	announce_rules_change();
}

/* Notes that a rule is being added. */
void
mark_note_insertion(void)
{
	include_rules_in_dumps();
	if (library_is_preloaded())
	{
		note_change(&inserted_in);
		return;
	}

	/* We will not hear of the commit, and no function can remove a rule meanwhile. */
	if (!mark_is_set(NULL))
	{
		lock_mark(ExclusiveLock);
		set_mark(true);
	}
	announce_rules_change();
}

/* Notes that a rule has been removed on purpose. */
void
mark_note_deletion(void)
{
	note_change(&deleted_in);
}

/* Tells whether this transaction may have removed the last rule, and has yet to clear the mark. */
bool
mark_is_outdated(void)
{
	return deleted_in != InvalidSubTransactionId;
}

static bool
table_has_rows(void)
{
	Relation table = stored_table_open(TABLE_RULES, AccessShareLock);
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, NULL);
	bool has_rows = systable_getnext(scan) != NULL;

	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return has_rows;
}

/* A logical subscriber's worker passes no hook, and the table's trigger may be disabled. */
static void
notice_applied_changes(void)
{
	LOCKTAG tag;

	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return;
	SET_LOCKTAG_RELATION(tag, MyDatabaseId, stored_table_find(TABLE_RULES));
	if (lock_is_held_by_me(&tag, RowExclusiveLock))
		mark_note_deletion();
}

/* Those who only add rules, beside a mark that is set, commit side by side. */
static void
update_mark(void)
{
	if (unlikely(IsLogicalWorker()))
		notice_applied_changes();
	if (likely(inserted_in == InvalidSubTransactionId && deleted_in == InvalidSubTransactionId) ||
		!OidIsValid(stored_table_oid(TABLE_RULES)))
		return;

	CommandCounterIncrement();
	if (deleted_in == InvalidSubTransactionId)
	{
		lock_mark(ShareLock);
		if (mark_is_set(NULL))
			return;
		UnlockDatabaseObject(TypeRelationId, marked_type(), 1, ShareLock);
	}
	lock_mark(ExclusiveLock);
	set_mark(table_has_rows());
}

static void
rollback_to(SubTransactionId subid)
{
	if (inserted_in >= subid)
		inserted_in = InvalidSubTransactionId;
	if (deleted_in >= subid)
		deleted_in = InvalidSubTransactionId;
}

static void
at_end(bool committed)
{
	inserted_in = deleted_in = InvalidSubTransactionId;
}

static bool
has_work(void)
{
	return inserted_in != InvalidSubTransactionId || deleted_in != InvalidSubTransactionId;
}

const Participant rule_mark_participant = {.pre_commit = update_mark,
										   .check_two_phase = update_mark,
										   .rollback_to = rollback_to,
										   .at_end = at_end,
										   .has_work = has_work};

/* Tells whether a statement grants or revokes the mark, perhaps among other things. */
static bool
names_the_mark(const GrantStmt *statement)
{
	bool names_role = false;
	ListCell *cell;

	if (!IsA(statement, GrantStmt) || statement->objtype != OBJECT_TYPE)
		return false;
	foreach(cell, statement->grantees)
		names_role |= lfirst_node(RoleSpec, cell)->roletype == ROLESPEC_CSTRING &&
					  strcmp(lfirst_node(RoleSpec, cell)->rolename, MARKED_ROLE) == 0;
	if (!names_role || !OidIsValid(stored_table_find(TABLE_RULES)))
		return false;
	foreach(cell, statement->objects)
		if (LookupTypeNameOid(NULL, makeTypeNameFromNameList(lfirst(cell)), true) == marked_type())
			return true;
	return false;
}

/*
 * Lets the database's owner restore the mark.  The server would only warn that this role does not
 * own the type, and the channels would be open.  Nobody takes the mark away by hand.
 */
static void
run_utility(UtilityCall *call)
{
	const GrantStmt *statement = (const GrantStmt *) utility_statement(call);

	if (IsBinaryUpgrade || !names_the_mark(statement))
	{
		utility_pass_on(call);
		return;
	}
	PreventCommandIfReadOnly("GRANT");
	if (!statement->is_grant || list_length(statement->objects) > 1 ||
		list_length(statement->grantees) > 1 ||
		!has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to change this privilege on type %s", MARKED_TYPE),
				 errdetail("It records that the database has rules on channels.")));
	lock_mark(ExclusiveLock);
	set_mark(true);
}

const Module rule_mark_module = {.run_utility = run_utility};
