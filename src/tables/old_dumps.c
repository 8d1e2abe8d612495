/*
 * old_dumps.c
 *	  Lets dumps that know of other tables or schemas than today's be restored.
 *
 * A dump of version 1.1 creates the newest version of the extension, and then names its tables in
 * the extension's schema, where they no longer are.  If its COPY failed, the restored channels
 * would be open.  Views under the old names would do, but they are just what the move was to get
 * out of the way of schema tools.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "utils/lsyscache.h"

#include "base/utility_call.h"
#include "tables/lookup.h"
#include "tables/old_dumps.h"

/* Tells whether a name is that which one of the tables had in version 1.1, and is now nobody's. */
static bool
is_old_name(const RangeVar *name)
{
	StoredTable which = name != NULL ? stored_table_named(name->relname) : NO_TABLE;

	return which != NO_TABLE && name->schemaname != NULL && OidIsValid(stored_table_find(which)) &&
		   get_namespace_oid(name->schemaname, true) == extension_schema() &&
		   !OidIsValid(get_relname_relid(name->relname, extension_schema()));
}

/* Returns the one table that a statement of a kind that dumps have names, or NULL. */
static RangeVar *
table_named(const Node *statement)
{
	const GrantStmt *grant = (const GrantStmt *) statement;
	const AlterPublicationStmt *alter = (const AlterPublicationStmt *) statement;

	if (IsA(statement, CopyStmt) && ((const CopyStmt *) statement)->is_from)
		return ((const CopyStmt *) statement)->relation;
	if (IsA(statement, GrantStmt) && grant->objtype == OBJECT_TABLE &&
		grant->targtype == ACL_TARGET_OBJECT && list_length(grant->objects) == 1)
		return linitial(grant->objects);
	if (IsA(statement, AlterPublicationStmt) && list_length(alter->pubobjects) == 1 &&
		linitial_node(PublicationObjSpec, alter->pubobjects)->pubtable != NULL)
		return linitial_node(PublicationObjSpec, alter->pubobjects)->pubtable->relation;
	return NULL;
}

/* Tells whether a statement only creates the schema that the extension has made already. */
static bool
creates_our_schema(const CreateSchemaStmt *statement)
{
	Oid schema;

	if (!IsA(statement, CreateSchemaStmt) || statement->schemaname == NULL ||
		strcmp(statement->schemaname, DATA_SCHEMA) != 0 || statement->schemaElts != NIL)
		return false;
	schema = get_namespace_oid(DATA_SCHEMA, true);
	return OidIsValid(extension_oid()) &&
		   getExtensionOfObject(NamespaceRelationId, schema) == extension_oid();
}

static void
run_utility(UtilityCall *call)
{
	const RangeVar *name = table_named(utility_statement(call));

	if (is_old_name(name))
	{
		/* The update takes back such grants too. */
		if (IsA(utility_statement(call), GrantStmt))
		{
			ereport(NOTICE,
					(errmsg("privileges on table \"%s\" are kept by extension \"%s\", skipping",
							name->relname, "fastnotify")));
			return;
		}
		call->statement = copyObject(call->statement);
		table_named(utility_statement(call))->schemaname = DATA_SCHEMA;
	}

	/* Rails lists every schema in its schema.rb, also one that belongs to an extension. */
	else if (creates_our_schema((const CreateSchemaStmt *) utility_statement(call)))
	{
		call->statement = copyObject(call->statement);
		((CreateSchemaStmt *) utility_statement(call))->if_not_exists = true;
	}
	utility_pass_on(call);
}

const Module old_dumps_module = {.run_utility = run_utility};
