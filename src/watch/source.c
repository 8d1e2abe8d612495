/*
 * source.c
 *	  Applies a watch to a table that holds its rows: finds the columns, the key and the audience.
 *
 * All events of a watch have one audience, made of every column that any of them can carry.  A
 * role thus gets all of them or none, and never a copy with rows missing.
 */
#include "postgres.h"

#include "catalog/pg_index.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "utils/fmgroids.h"
#include "utils/json.h"

#include "privilege/audience.h"
#include "watch/internal.h"

static char *
json_string(const char *text, const char *suffix)
{
	StringInfoData json;
	char *result;

	initStringInfo(&json);
	escape_json(&json, text);
	appendStringInfoString(&json, suffix);
	result = pstrdup(json.data);
	pfree(json.data);
	return result;
}

/* Reads what is needed of the watched table, which a partition's writer need not have locked. */
static void
describe_root(Watch *watch)
{
	Form_pg_class root = cached_row(RELOID, watch->root);
	bool quotes_all = quote_all_identifiers;
	const char *schema;

	if (root == NULL)
		elog(ERROR, "cache lookup failed for relation %u", watch->root);
	schema = get_namespace_name(root->relnamespace);
	quote_all_identifiers = false;
	watch->table_name = quote_qualified_identifier(schema, NameStr(root->relname));
	quote_all_identifiers = quotes_all;
	watch->json_name = json_string(watch->table_name, "");
	watch->owner = root->relowner;
	watch->is_temporary = root->relpersistence == RELPERSISTENCE_TEMP;
	watch->has_row_security = watch->table->rd_rel->relrowsecurity;
	foreach_oid(ancestor, lcons_oid(watch->root, get_partition_ancestors(watch->root)))
		watch->has_row_security |=
			(root = cached_row(RELOID, ancestor)) != NULL && root->relrowsecurity;
}

/* Appends a column to one of the watch's lists. */
static void
add_column(Watch *watch, List **columns, AttrNumber number)
{
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(watch->table), number - 1);
	Column *column = palloc0(sizeof(Column));
	Oid output;
	bool is_varlena;

	column->number = number;
	column->type = getBaseType(attribute->atttypid);
	column->label =
		columns == &watch->placeholders ? "" : json_string(NameStr(attribute->attname), ": ");
	getTypeOutputInfo(column->type, &output, &is_varlena);
	fmgr_info(output, &column->output);

	/* to_json() learns the type of its argument from the expression that calls it. */
	fmgr_info(F_TO_JSON, &column->to_json);
	column->to_json.fn_expr = (Node *) makeFuncExpr(
		F_TO_JSON, JSONOID, list_make1(makeNullConst(column->type, -1, InvalidOid)), InvalidOid,
		InvalidOid, COERCE_EXPLICIT_CALL);
	*columns = lappend(*columns, column);
}

/*
 * Finds the watched table's primary key or, failing that, the index of its replica identity.  The
 * relation cache knows neither for a partition, nor a deferrable key on all versions.
 */
static void
describe_key(Watch *watch)
{
	Form_pg_index key = NULL;

	foreach_oid(candidate, RelationGetIndexList(watch->table))
	{
		Form_pg_index index = cached_row(INDEXRELID, candidate);
		Form_pg_index top;

		/* A partition's index counts as the one of the watched table that it is a part of. */
		if (index != NULL && index->indisunique)
			foreach_oid(part_of, lcons_oid(candidate, get_partition_ancestors(candidate)))
				if ((top = cached_row(INDEXRELID, part_of)) != NULL &&
					top->indrelid == watch->root &&
					(top->indisprimary || (top->indisreplident && key == NULL)))
					key = index;
	}
	if (key == NULL)
		return;
	watch->key_index = key->indexrelid;
	watch->key_is_deferrable = !key->indimmediate;
	for (int i = 0; i < key->indnkeyatts; i++)
		add_column(watch, &watch->key, key->indkey.values[i]);
}

/* Tells whether a column's values are computed when they are read, and so not seen by a trigger. */
bool
column_is_virtual(Oid table, AttrNumber number)
{
	char generated = get_attgenerated(table, number);

	return generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED;
}

bool
columns_include(const List *columns, AttrNumber number)
{
	foreach_ptr(Column, column, columns)
		if (column->number == number)
			return true;
	return false;
}

/*
 * Returns a copy of a watch for the watched table or a partition, which is locked.  That can still
 * send resets when the table is gone.  "ends_rows" is as in audience.h.
 */
Watch *
watch_open(const Watch *stored, Oid relid, bool ends_rows)
{
	Relation table = table_open(relid, NoLock);
	Watch *watch = palloc0(sizeof(Watch));
	List *carried = NIL;

	memcpy(watch, stored, offsetof(Watch, table));
	watch->table = table;
	watch->relid = relid;
	describe_root(watch);
	describe_key(watch);
	for (int i = 0; i < list_length(watch->names); i++)
	{
		int number = attnameAttNum(table, list_nth(watch->names, i), false);

		if (number == InvalidAttrNumber || column_is_virtual(relid, number))
			continue;

		/* "row" names a column twice if that has been given the name of one that was dropped. */
		if (i < placeholder_count(watch))
			add_column(watch, &watch->placeholders, number);
		else if (!columns_include(watch->row, number))
			add_column(watch, &watch->row, number);
	}

	/* Privileges are those on the watched table, where a partition's columns may have other numbers. */
	foreach_ptr(Column, column,
				list_concat(list_concat_copy(watch->placeholders, watch->key), watch->row))
		carried = list_append_unique_int(
			carried, get_attnum(watch->root, NameStr(*attnumAttName(table, column->number))));
	if (library_is_preloaded())
		watch->audience = audience_for(watch->root, carried, ends_rows);
	table_close(table, NoLock);
	return watch;
}
