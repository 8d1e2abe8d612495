/*
 * rewrite.c
 *	  Tells clients to reload when ALTER TABLE changes the values or the key of watched rows.
 *
 * A new type can change any value of a column, and a new primary key puts each row in another
 * place.  Many such statements change nothing, such as one that widens a varchar or swaps the
 * key's index.  So the table is compared before and after.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/tablecmds.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "watch/bulk.h"
#include "watch/rewrite.h"

/* A watched table as it was before the statement. */
typedef struct Rewrite
{
	Oid table;
	List *key;		 /* the columns' numbers */
	List *files;	 /* of its leaves */
	bool is_retyped; /* does a column of its events or channels get a new type? */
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

static List *
key_of(const Definition *definition)
{
	Relation table = table_open(definition->root, NoLock);
	Source *source = source_open(definition, table);
	List *key = NIL;

	for (int i = 0; i < source->key_count; i++)
		key = lappend_int(key, source->key[i].number);
	table_close(table, NoLock);
	return key;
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
begin_rewrite(const Definition *definition, const List *retyped_columns)
{
	Rewrite *rewrite = palloc(sizeof(Rewrite));
	bool affects_channel = false;
	ListCell *cell;

	*rewrite = (Rewrite){definition->root, key_of(definition), files_of(definition->root)};
	foreach(cell, retyped_columns)
	{
		int position = definition_position(definition, lfirst(cell));

		rewrite->is_retyped |=
			position >= 0 ||
			list_member_int(rewrite->key, get_attnum(rewrite->table, lfirst(cell)));
		affects_channel |= position >= 0 && position < placeholder_count(definition);
	}
	if (affects_channel)
		bulk_reset(definition, rewrite->table, RESET_RELOAD);
	return rewrite;
}

List *
rewrites_before(AlterTableStmt *statement)
{
	List *retyped_columns = NIL;
	bool adds_key = false;
	List *rewrites = NIL;
	ListCell *cell;
	Oid table;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command->subtype == AT_AlterColumnType)
			retyped_columns = lappend(retyped_columns, command->name);
		adds_key |= adds_primary_key(command);
	}
	if ((retyped_columns == NIL && !adds_key) || !any_table_is_watched())
		return NIL;

	/* This checks the user's rights and takes the lock, as the statement is about to. */
	table = AlterTableLookupRelation(statement, AccessExclusiveLock);
	if (!can_be_watched(table))
		return NIL;
	foreach(cell, definitions_under(table, AccessExclusiveLock))
		rewrites = lappend(rewrites, begin_rewrite(lfirst(cell), retyped_columns));
	return rewrites;
}

void
rewrites_after(const List *rewrites)
{
	ListCell *cell;

	foreach(cell, rewrites)
	{
		const Rewrite *rewrite = lfirst(cell);
		Definition *definition = definition_of_table(rewrite->table);

		if (definition != NULL &&
			(!equal(rewrite->key, key_of(definition)) ||
			 (rewrite->is_retyped && !equal(rewrite->files, files_of(rewrite->table)))))
			bulk_reset(definition, rewrite->table, RESET_RELOAD);
	}
}
