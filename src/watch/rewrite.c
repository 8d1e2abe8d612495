/*
 * rewrite.c
 *	  Tells clients to reload when ALTER TABLE changes the values or the key of watched rows.
 *
 * A new type or expression can change any value of a column, and a new primary key puts each row
 * in another place.  Many such statements change nothing, such as one that widens a varchar or
 * swaps the key's index.  So the table is compared before and after.  A value can also read
 * differently though its bytes stay, as when a timestamp gains a time zone.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "watch/bulk.h"
#include "watch/rewrite.h"

/* A watched table or one of its partitions, as it is before or after the statement. */
typedef struct Rewrite
{
	Oid table;
	List *key;			/* the columns' numbers */
	List *types;		/* of the columns of its events and channels */
	List *files;		/* of its leaves */
	bool is_recomputed; /* does one of those columns get a new type or expression? */
} Rewrite;

static List *
files_of(Oid table)
{
	List *files = NIL;
	ListCell *cell;

	foreach(cell, leaf_tables(table))
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		files = lappend_oid(files, leaf->rd_rel->relfilenode);
		table_close(leaf, NoLock);
	}
	return files;
}

/* Adds the columns' types to a list, with one OID for types that read the same. */
static List *
append_types(List *types, const Column *columns, int count)
{
	for (int i = 0; columns != NULL && i < count; i++)
		types = lappend_oid(types, columns[i].type == VARCHAROID ? TEXTOID : columns[i].type);
	return types;
}

static Rewrite *
describe(const Watch *definition, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	EventSource *source = source_open(definition, table);
	Rewrite *rewrite = palloc0(sizeof(Rewrite));

	rewrite->table = relid;
	for (int i = 0; i < source->key_count; i++)
		rewrite->key = lappend_int(rewrite->key, source->key[i].number);
	rewrite->types = append_types(NIL, source->key, source->key_count);
	rewrite->types = append_types(rewrite->types, source->row, source->row_count);
	rewrite->types =
		append_types(rewrite->types, source->placeholders, placeholder_count(definition));
	rewrite->files = files_of(relid);
	table_close(table, NoLock);
	return rewrite;
}

static bool
has_primary_key(const List *constraints)
{
	ListCell *cell;

	foreach(cell, constraints)
		if (lfirst_node(Constraint, cell)->contype == CONSTR_PRIMARY)
			return true;
	return false;
}

static bool
adds_primary_key(const AlterTableCmd *command)
{
	if (command->subtype == AT_AddColumn)
		return has_primary_key(castNode(ColumnDef, command->def)->constraints);
	return command->subtype == AT_AddConstraint && has_primary_key(list_make1(command->def));
}

/* Notes how a table is now.  If its channels can change, this is the last time to tell the old ones. */
static Rewrite *
begin_rewrite(const Watch *definition, Oid table, const List *columns)
{
	Rewrite *rewrite = describe(definition, table);
	bool affects_channel = false;
	ListCell *cell;

	foreach(cell, columns)
	{
		int position = definition_position(definition, lfirst(cell));

		rewrite->is_recomputed |=
			position >= 0 ||
			list_member_int(rewrite->key, get_attnum(rewrite->table, lfirst(cell)));
		affects_channel |= position >= 0 && position < placeholder_count(definition);
	}
	if (affects_channel)
		bulk_reset(definition, rewrite->table, RESET_RELOAD);
	return rewrite;
}

/* Likewise for a locked table: as a partition of a watched one, and for the watches under it. */
static List *
begin_rewrites(Oid table, const List *columns)
{
	Watch *definition = definition_of_table(table);
	List *definitions = definitions_under(table, AccessExclusiveLock);
	List *rewrites = NIL;
	ListCell *cell;

	if (definition != NULL && definition->root != table)
		rewrites = list_make1(begin_rewrite(definition, table, columns));
	foreach(cell, definitions)
	{
		definition = lfirst(cell);
		rewrites = lappend(rewrites, begin_rewrite(definition, definition->root, columns));
	}
	return rewrites;
}

List *
rewrites_before(AlterTableStmt *statement)
{
	List *columns = NIL;
	bool adds_key = false;
	List *rewrites = NIL;
	ListCell *cell;
	Oid relation;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command_recomputes_column(command))
			columns = lappend(columns, command->name);
		adds_key |= adds_primary_key(command);
	}
	if ((columns == NIL && !adds_key) || !any_table_is_watched())
		return NIL;

	/* This checks the user's rights and takes the lock, as the statement is about to. */
	relation = AlterTableLookupRelation(statement, AccessExclusiveLock);
	foreach(cell, tables_with_columns_of(relation))
		rewrites = list_concat(rewrites, begin_rewrites(lfirst_oid(cell), columns));
	return rewrites;
}

static bool
has_changed(const Rewrite *before, const Rewrite *after)
{
	return !equal(before->key, after->key) ||
		   (before->is_recomputed &&
			(!equal(before->files, after->files) || !equal(before->types, after->types)));
}

void
rewrites_after(const List *rewrites)
{
	ListCell *cell;

	foreach(cell, rewrites)
	{
		const Rewrite *before = lfirst(cell);
		Watch *definition = definition_of_table(before->table);

		if (definition != NULL && has_changed(before, describe(definition, before->table)))
			bulk_reset(definition, before->table, RESET_RELOAD);
	}
}
