/*
 * audience.c
 *	  Decides which roles may have an event of a watched table.
 *
 * An event is judged by the privileges that hold when it is passed on, so a revoke also stops
 * what is waiting.  But by then the table may have been dropped, and its listeners must still
 * hear of that.  So an audience also lists who could read the table when the event was sent.
 * Those lists stand in for a table or a column that is gone.
 *
 * No lock is taken on the table, since a listener must not wait for its users.  Any catalog row
 * may therefore vanish between two lookups, and none of them raises an error for that.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/span_map.h"
#include "privilege/audience.h"
#include "privilege/privilege.h"
#include "privilege/refusals.h"

#define AUDIENCE_VERSION 1

/*
 * How many roles each list may have.  Any others get nothing once the table is gone.  Events of
 * rows are many and have to stay small.  The last event of a table only has to fit.
 */
#define FEW_ROLES 16
#define MANY_ROLES 7500

/* The OIDs of the readers follow, then those of the schema's users, and then the columns. */
typedef struct AudienceHead
{
	uint16 version;
	uint16 readers;
	uint16 users;
	uint16 columns;
	Oid table;
} AudienceHead;

StaticAssertDecl(sizeof(AudienceHead) + 2 * MANY_ROLES * sizeof(Oid) +
						 MaxHeapAttributeNumber * sizeof(AttrNumber) <=
					 MAX_AUDIENCE_LENGTH,
				 "the largest audience must fit into a message");

/* What a SELECT depends on, of a table's row in pg_class. */
typedef struct TableFacts
{
	Oid oid;
	Oid owner;
	Oid schema;
	bool is_temporary;
	bool has_row_security;
	bool forces_row_security;
} TableFacts;

/* What a role may have of an audience's table. */
typedef enum Access
{
	ACCESS_NONE,
	ACCESS_SOME_ROWS, /* it has the privileges, but row-level security applies */
	ACCESS_ALL
} Access;

typedef struct Inquiry
{
	Oid role;
	Span audience;
	char access; /* the answer, an Access */
} Inquiry;

static SpanMap answers; /* by role and audience */

static void
forget_outdated(void)
{
	static uint64 known;

	if (likely(known == tables_version() + roles_version()))
		return;
	known = tables_version() + roles_version();
	span_map_clear(&answers);
}

static bool
find_table(Oid table, TableFacts *facts)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	Form_pg_class form;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_class) GETSTRUCT(tuple);
	*facts = (TableFacts){.oid = table,
						  .owner = form->relowner,
						  .schema = form->relnamespace,
						  .is_temporary = form->relpersistence == RELPERSISTENCE_TEMP,
						  .has_row_security = form->relrowsecurity,
						  .forces_row_security = form->relforcerowsecurity};
	ReleaseSysCache(tuple);
	return true;
}

/* Adds the roles to which the ACL in a catalog row gives a privilege, and releases the row. */
static List *
add_grantees(List *roles, SysCacheId cache, HeapTuple tuple, AttrNumber column, AclMode privilege,
			 Oid owner)
{
	const Acl *acl;
	bool is_default;
	Datum datum;

	if (!HeapTupleIsValid(tuple))
		return roles;
	datum = SysCacheGetAttr(cache, tuple, column, &is_default);
	acl = is_default ? NULL : DatumGetAclP(datum);
	if (is_default && OidIsValid(owner))
		roles = lappend_oid(roles, owner);
	for (int i = 0; acl != NULL && i < ACL_NUM(acl); i++)
		if (ACLITEM_GET_PRIVS(ACL_DAT(acl)[i]) & privilege)
			roles = lappend_oid(roles, ACL_DAT(acl)[i].ai_grantee);
	ReleaseSysCache(tuple);
	return roles;
}

static List *
everybody_or(List *roles)
{
	return list_member_oid(roles, ACL_ID_PUBLIC) ? list_make1_oid(ACL_ID_PUBLIC) : roles;
}

/* Lists the roles that may use a table's schema.  A temporary one has no privileges of its own. */
static List *
schema_users(const TableFacts *table)
{
	HeapTuple tuple;

	if (table->is_temporary)
		return list_make1_oid(ACL_ID_PUBLIC);
	tuple = SearchSysCache1(NAMESPACEOID, ObjectIdGetDatum(table->schema));
	if (!HeapTupleIsValid(tuple))
		return NIL;
	return everybody_or(add_grantees(list_make2_oid(ROLE_PG_READ_ALL_DATA, ROLE_PG_WRITE_ALL_DATA),
									 NAMESPACEOID, tuple, Anum_pg_namespace_nspacl, ACL_USAGE,
									 ((Form_pg_namespace) GETSTRUCT(tuple))->nspowner));
}

/* Tells whether a role has SELECT on each of some columns.  "if_gone" stands for a dropped one. */
static bool
has_columns(Oid role, Oid table, const List *columns, bool if_gone)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		bool is_gone = false;

		if (pg_attribute_aclcheck_ext(table, lfirst_int(cell), role, ACL_SELECT, &is_gone) !=
				ACLCHECK_OK &&
			!(is_gone && if_gone))
			return false;
	}
	return columns != NIL;
}

/* Lists the roles that may select these columns of all rows, if they may use the schema. */
static List *
table_readers(const TableFacts *table, const List *columns)
{
	Datum key = ObjectIdGetDatum(table->oid);
	List *candidates = NIL;
	List *readers;
	ListCell *cell;

	if (table->has_row_security)
		return table->forces_row_security ? NIL : list_make1_oid(table->owner);
	readers =
		add_grantees(list_make1_oid(ROLE_PG_READ_ALL_DATA), RELOID, SearchSysCache1(RELOID, key),
					 Anum_pg_class_relacl, ACL_SELECT, table->owner);

	foreach(cell, columns)
		candidates = add_grantees(candidates, ATTNUM,
								  SearchSysCache2(ATTNUM, key, Int16GetDatum(lfirst_int(cell))),
								  Anum_pg_attribute_attacl, ACL_SELECT, InvalidOid);
	list_sort(candidates, list_oid_cmp);
	list_deduplicate_oid(candidates);
	foreach(cell, candidates)
		if (has_columns(lfirst_oid(cell), table->oid, columns, false))
			readers = lappend_oid(readers, lfirst_oid(cell));
	return everybody_or(readers);
}

static void
append_roles(StringInfo audience, const List *roles)
{
	ListCell *cell;

	foreach(cell, roles)
		appendBinaryStringInfo(audience, (const char *) &lfirst_oid(cell), sizeof(Oid));
}

Span
audience_for(Oid relid, const List *columns, bool ends_rows)
{
	int limit = ends_rows ? MANY_ROLES : FEW_ROLES;
	List *readers = NIL;
	List *users = NIL;
	StringInfoData audience;
	AudienceHead head;
	TableFacts table;
	ListCell *cell;

	if (find_table(relid, &table))
	{
		readers = list_truncate(table_readers(&table, columns), limit);
		users = list_truncate(schema_users(&table), limit);
	}
	head = (AudienceHead){AUDIENCE_VERSION, list_length(readers), list_length(users),
						  list_length(columns), relid};
	initStringInfo(&audience);
	appendBinaryStringInfo(&audience, (const char *) &head, sizeof(head));
	append_roles(&audience, readers);
	append_roles(&audience, users);
	foreach(cell, columns)
	{
		AttrNumber number = lfirst_int(cell);

		appendBinaryStringInfo(&audience, (const char *) &number, sizeof(number));
	}
	return (Span){audience.data, audience.len};
}

static AudienceHead
head_of(Span audience)
{
	AudienceHead head;

	memcpy(&head, audience.data, sizeof(head));
	return head;
}

bool
audience_is_valid(Span audience)
{
	AudienceHead head;

	if (audience.length < sizeof(head))
		return false;
	head = head_of(audience);
	return head.version == AUDIENCE_VERSION &&
		   audience.length == sizeof(head) + (head.readers + head.users) * sizeof(Oid) +
								  head.columns * sizeof(AttrNumber);
}

Oid
audience_table(const Message *message)
{
	return head_of(message_audience(message)).table;
}

/* Returns the Access that the catalogs give a role now, or else the audience's lists. */
static Access
find_access(Oid role, Span audience)
{
	AudienceHead head = head_of(audience);
	size_t length = audience.length - sizeof(head);
	const Oid *roles = memcpy(palloc(length), audience.data + sizeof(head), length);
	const AttrNumber *numbers = (const AttrNumber *) (roles + head.readers + head.users);
	List *readers = NIL;
	List *users = NIL;
	List *columns = NIL;
	bool is_gone = false;
	TableFacts table;
	bool may_read;

	if (superuser_arg(role))
		return ACCESS_ALL;
	for (int i = 0; i < head.readers; i++)
		readers = lappend_oid(readers, roles[i]);
	for (int i = 0; i < head.users; i++)
		users = lappend_oid(users, roles[head.readers + i]);
	for (int i = 0; i < head.columns; i++)
		columns = lappend_int(columns, numbers[i]);

	may_read = pg_class_aclcheck_ext(head.table, role, ACL_SELECT, &is_gone) == ACLCHECK_OK ||
			   has_columns(role, head.table, columns, is_among_grantees(role, readers));
	if (!find_table(head.table, &table))
		return is_among_grantees(role, readers) && is_among_grantees(role, users) ? ACCESS_ALL
																				  : ACCESS_NONE;
	if (!may_read || !is_among_grantees(role, schema_users(&table)))
		return ACCESS_NONE;
	return !table.has_row_security || has_bypassrls_privilege(role) ||
				   (!table.forces_row_security && has_privs_of_role(role, table.owner))
			   ? ACCESS_ALL
			   : ACCESS_SOME_ROWS;
}

static void
inquire(void *arg)
{
	Inquiry *inquiry = arg;

	inquiry->access = find_access(inquiry->role, inquiry->audience);
}

static Access
access_of(Oid role, Span audience)
{
	static char buffer[sizeof(Oid) + MAX_AUDIENCE_LENGTH];
	Span key = {buffer, sizeof(Oid) + audience.length};
	Inquiry inquiry = {role, audience};
	Span answer;

	AcceptInvalidationMessages();
	forget_outdated();
	memcpy(buffer, &role, sizeof(Oid));
	memcpy(buffer + sizeof(Oid), audience.data, audience.length);
	if ((answer = span_map_find(&answers, key)).data != NULL)
		return answer.data[0];
	with_catalogs(inquire, &inquiry);
	span_map_add(&answers, key, (Span){&inquiry.access, 1});
	return inquiry.access;
}

/*
 * Judges an event or a gap for a role.  A gap carries no row, and row-level security may be the
 * very cause of it, so that does not keep a role from learning of it.
 */
Verdict
audience_verdict(Oid role, const Message *message)
{
	Access needed = message->kind == MESSAGE_GAP ? ACCESS_SOME_ROWS : ACCESS_ALL;
	bool is_protected;

	if (!privilege_may_listen(role, message_channel(message), &is_protected))
		return VERDICT_NOT_GRANTED;
	if (access_of(role, message_audience(message)) >= needed)
		return VERDICT_SELECTABLE;
	return is_protected ? VERDICT_GRANTED : VERDICT_NOT_SELECTABLE;
}

bool
audience_admits(Oid role, const Message *message)
{
	Verdict verdict = audience_verdict(role, message);

	if (verdict == VERDICT_NOT_SELECTABLE)
		refusal_note(role, audience_table(message));
	return verdict >= VERDICT_GRANTED;
}
