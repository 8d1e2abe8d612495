/*
 * guard.c
 *	  Refuses the commands that would harm the extension's tables.
 *
 * Privileges and triggers are not enough, since GRANT ALL and DISABLE TRIGGER are part of many an
 * operator's routine.  So the hooks hold every role to three rules, superusers too:
 *
 * - SQL changes no row.  The database's owner may insert, which a restore needs, and a table may be
 *   emptied if that removes no rule or subscription, which test suites do to all tables.
 * - Only those who can dump the whole database read what durable subscriptions have stored.
 * - A transaction that runs DDL on a table leaves it unaltered, as shape.c defines that.  Judging
 *   the result covers commands that we have not thought of, and lets through those that keep the
 *   table as it is, or repair it.  Only what would hide its rows from the first two rules, if just
 *   for a moment, is refused at once: a new name, a parent, and a change of a column.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_publication.h"
#include "commands/extension.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/utility_call.h"
#include "tables/guard.h"
#include "tables/rows.h"

/* The current transaction's. */
static bool has_run_ddl;
static bool has_altered_home; /* the extension, or the schema of the tables */

void
guard_refuse_change(StoredTable which)
{
	ereport(ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied to change table \"%s\"", stored_table_name(which)),
			 errdetail("Only the extension's functions change it, and a restore by the database's "
					   "owner."),
			 which == TABLE_RULES
				 ? errhint("Remove rules with fastnotify_unprotect().")
				 : errhint("Drop durable subscriptions with fastnotify_unsubscribe().")));
}

/* Raises an error unless a table has nothing that anybody needs. */
void
guard_check_emptying(StoredTable which)
{
	if (which == TABLE_RULES
			? !stored_table_is_empty(TABLE_RULES)
			: !stored_table_is_empty(TABLE_SUBSCRIPTIONS) || !stored_table_is_empty(TABLE_CHANNELS))
		guard_refuse_change(which);
}

static void
check_reader(StoredTable which, Oid role)
{
	if (which != TABLE_RULES && !has_privs_of_role(role, ROLE_PG_DATABASE_OWNER) &&
		!has_privs_of_role(role, ROLE_PG_READ_ALL_DATA) && !stored_table_is_empty(which))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to read table \"%s\"", stored_table_name(which)),
						errdetail("Only the database's owner and roles with privileges of the "
								  "\"%s\" role may read it, whatever has been granted.",
								  "pg_read_all_data")));
}

/* A DELETE needs no lock: its snapshot is older than our check, and sees no later row. */
static pg_attribute_hot void
table_accessed(Oid relid, uint64 privileges, Oid role)
{
	StoredTable which = stored_table_of(relid);

	if (likely(which == NO_TABLE))
		return;
	if (privileges & ACL_SELECT)
		check_reader(which, role);
	if ((privileges & ACL_UPDATE) ||
		((privileges & ACL_INSERT) && !has_privs_of_role(role, ROLE_PG_DATABASE_OWNER)))
		guard_refuse_change(which);
	if (privileges & ACL_DELETE)
		guard_check_emptying(which);
	if (privileges & (ACL_INSERT | ACL_DELETE))
		stored_table_require_unaltered(which);
}

/* The server has yet to lock the table, so we keep new rules and subscriptions out ourselves. */
static void
before_truncate(StoredTable which)
{
	guard_check_emptying(which);
	stored_table_lock(which == TABLE_RULES ? TABLE_RULES : TABLE_SUBSCRIPTIONS,
					  ShareRowExclusiveLock);
	guard_check_emptying(which);
}

static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	StoredTable which;

	if (access == OAT_TRUNCATE && (which = stored_table_of(objectid)) != NO_TABLE)
		before_truncate(which);
	if (access != OAT_POST_ALTER || IsBinaryUpgrade)
		return;
	if (classid == ExtensionRelationId)
		has_altered_home |= objectid == extension_oid();
	else if (classid == NamespaceRelationId && OidIsValid(stored_table_find(TABLE_RULES)))
		has_altered_home |= objectid == get_rel_namespace(stored_table_find(TABLE_RULES));

	/* The new row of pg_inherits is not visible yet.  So this lets a table lose its parent. */
	else if (classid == InheritsRelationId && (which = stored_table_of(objectid)) != NO_TABLE &&
			 !has_superclass(objectid))
		report_damage(which, "It cannot have a parent.");

	/* ALTER COLUMN ... USING could rewrite all rows, and leave the table looking the same. */
	else if (classid == RelationRelationId && subid > 0 && !creating_extension &&
			 (which = stored_table_of(objectid)) != NO_TABLE)
		report_damage(which, "Its columns cannot be altered.");
}

static StoredTable
table_named(const RangeVar *name)
{
	return name != NULL && stored_table_named(name->relname) != NO_TABLE
			   ? stored_table_of(RangeVarGetRelid(name, NoLock, true))
			   : NO_TABLE;
}

/* Tells whether to leave a table out of a TRUNCATE that the user may run.  That must remove nothing. */
static bool
is_spared(StoredTable which)
{
	PublicationDesc publications;
	Relation table;

	if (which == NO_TABLE ||
		pg_class_aclcheck(stored_table_oid(which), GetUserId(), ACL_TRUNCATE) != ACLCHECK_OK)
		return false;
	guard_check_emptying(which);
	table = stored_table_open(which, AccessShareLock);
	RelationBuildPublicationDesc(table, &publications);
	table_close(table, AccessShareLock);
	return publications.pubactions.pubtruncate || stored_table_is_empty(which);
}

/*
 * Leaves our tables out of a TRUNCATE where it could only do harm.  Its lock on an empty one would
 * hold up a new connection's first NOTIFY, and a logical subscriber may have rules and
 * subscriptions of its own.  Returns whether any table is left.
 */
static bool
spare_our_tables(UtilityCall *call)
{
	TruncateStmt *statement;
	ListCell *cell;

	call->statement = copyObject(call->statement);
	statement = (TruncateStmt *) utility_statement(call);
	foreach(cell, statement->relations)
		if (is_spared(table_named(lfirst(cell))))
			statement->relations = foreach_delete_current(statement->relations, cell);
	return statement->relations != NIL;
}

static void
run_utility(UtilityCall *call)
{
	Node *statement = utility_statement(call);
	bool is_ddl = GetCommandLogLevel(statement) == LOGSTMT_DDL && !IsA(statement, GrantStmt);
	StoredTable which;

	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->subname == NULL &&
		(which = table_named(((RenameStmt *) statement)->relation)) != NO_TABLE)
		report_damage(which, "It cannot be renamed.");
	if (IsA(statement, TruncateStmt) && !XactReadOnly && !spare_our_tables(call))
		return;

	/* A command such as DROP INDEX CONCURRENTLY ends in another transaction than it begins in. */
	has_run_ddl |= is_ddl;
	utility_pass_on(call);
	has_run_ddl |= is_ddl;
}

const Module table_guard_module = {.run_utility = run_utility,
								   .object_accessed = object_accessed,
								   .table_accessed = table_accessed};

/* Tells whether some invalidations cover a table, as they must after any change of it. */
static bool
is_invalidated(StoredTable which, const SharedInvalidationMessage *messages, int count)
{
	Oid table = stored_table_find(which);

	for (int i = 0; i < count && OidIsValid(table); i++)
		if (messages[i].id == SHAREDINVALRELCACHE_ID && messages[i].rc.relId == table)
			return true;
	return false;
}

/* Checks the tables that the transaction has changed.  Locking the others could deadlock. */
static void
check_result(void)
{
	SharedInvalidationMessage *messages;
	bool init_file;
	int count;

	if (likely(!has_run_ddl) || IsBinaryUpgrade)
		return;
	CommandCounterIncrement();
	if (has_altered_home)
		stored_tables_forget();
	count = xactGetCommittedInvalidationMessages(&messages, &init_file);
	for (int i = 0; i < NUM_TABLES && (has_altered_home || count > 0); i++)
		if (has_altered_home || is_invalidated(i, messages, count))
			stored_table_require_unaltered(i);
}

static void
at_end(bool committed)
{
	/* What we have looked up may never have been committed, and no message would say so. */
	if (unlikely(has_altered_home))
		stored_tables_forget();
	has_run_ddl = has_altered_home = false;
}

static bool
has_work(void)
{
	return has_run_ddl || has_altered_home;
}

const Participant table_guard_participant = {.pre_commit = check_result,
											 .check_two_phase = check_result,
											 .at_end = at_end,
											 .has_work = has_work};
