/*
 * reload.c
 *	  Tells clients to reload when a command changes what their copies should hold.
 *
 * There is one rule, whatever the command.  Before a table is first changed, we note the shape
 * that each watch gives it: what decides its rows' channels, their keys and their other values.
 * When the command is done we look again.  If a watch has come, gone or changed its shape, each
 * channel that has rows of the table, before or after, gets one reload.  Each partition is a table
 * of its own here, so attaching, detaching and dropping one are a watch that comes or goes.
 *
 * The channels are read when the command is done, so that one which changes no shape reads no rows.
 * If it is about to take away the values that lead to the old channels, those are read at once.
 */
#include "postgres.h"

#include "watch/internal.h"

/* A table as one watch sees it. */
typedef struct Shape
{
	Watch *watch;
	bool is_live; /* are the table's changes announced? */
	Oid file;
	bool is_unlogged;
	bool resumes; /* only after the command: was the table paused before it? */

	/* These are only for the time before the command. */
	OrderedSet channels;
	bool channels_are_read;
	bool is_recomputed;
	bool is_respelled;
} Shape;

typedef struct NotedTable
{
	Oid table;
	List *shapes;
} NotedTable;

/* What the innermost command has noted.  That is lost if it commits by itself, as CONCURRENTLY does. */
typedef struct Command
{
	LocalTransactionId noted_in; /* the rest is valid only in that transaction */
	MemoryContext memory;
	OrderedSet tables;
	OrderedSet notices;
	List *arrivals; /* the new shapes whose channels must reload */
} Command;

static Command command;
const Node *running_statement;

/* Returns the shapes that a table has now, except that of the watch with this trigger. */
static List *
shapes_of(Oid relid, Oid ignored_trigger)
{
	List *watches = watches_of(relid);
	Relation table = watches != NIL ? try_table_open(relid, AccessShareLock) : NULL;
	List *shapes = NIL;

	if (table == NULL)
		return NIL;
	foreach_ptr(Watch, watch, watches)
	{
		Shape *shape;

		if (watch->trigger == ignored_trigger || watch->literals == NIL)
			continue;
		shape = palloc0(sizeof(Shape));
		shape->watch = watch_open(watch, relid, true);
		shape->is_live = trigger_fires(watch->firing) && has_channels(shape->watch) &&
						 trigger_fires(truncate_trigger_of(relid)->tgenabled);
		shape->file = table->rd_rel->relfilenode;
		shape->is_unlogged = table->rd_rel->relkind == RELKIND_RELATION &&
							 table->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED;
		shapes = lappend(shapes, shape);
	}
	table_close(table, NoLock);
	return shapes;
}

/*
 * Notes that a relation may be about to change, or that it has just got a trigger of ours.
 * Returns the shapes that it had before the command.
 */
List *
reloads_note_table(Oid table, Oid new_trigger)
{
	MemoryContext caller;
	NotedTable *noted;

	if (!can_be_watched(table))
		return NIL;
	if (command.noted_in != proc_local_xid(MyProc))
		command = (Command){proc_local_xid(MyProc),
							AllocSetContextCreate(TopTransactionContext, "fastnotify reloads",
												  ALLOCSET_DEFAULT_SIZES)};
	caller = MemoryContextSwitchTo(command.memory);
	noted = set_enter(&command.tables, (Span){(char *) &table, sizeof(Oid)}, sizeof(NotedTable));
	if (!OidIsValid(noted->table))
		*noted = (NotedTable){table, shapes_of(table, new_trigger)};
	MemoryContextSwitchTo(caller);
	return noted->shapes;
}

/* Likewise for a table and its partitions, which are locked in this mode. */
void
reloads_note_tree(Oid root, LOCKMODE lockmode)
{
	foreach_oid(table, table_and_partitions(root, lockmode))
		reloads_note_table(table, InvalidOid);
}

/* Notes that a column's values, or with 0 all rows, are about to change, while they can be read. */
void
reloads_note_values(Oid table, AttrNumber column, Fate fate)
{
	foreach_ptr(Shape, shape, reloads_note_table(table, InvalidOid))
	{
		Watch *watch = shape->watch;
		bool is_routed = columns_include(watch->placeholders, column);
		bool is_named = is_routed || columns_include(watch->row, column);

		if (is_named || columns_include(watch->key, column))
		{
			shape->is_recomputed |= fate == FATE_RECOMPUTED;
			shape->is_respelled |= fate == FATE_RESPELLED;
		}
		if (is_named && fate == FATE_REMOVED && table == watch->root)
			ereport(WARNING,
					(errcode(ERRCODE_UNDEFINED_COLUMN),
					 errmsg("a watch of table \"%s\" names column \"%s\"", get_rel_name(table),
							get_attname(table, column, false)),
					 is_routed ? errdetail("It sends no events until a column has that name.")
							   : errdetail("Its events lack it until a column has that name.")));
		if (shape->is_live && !shape->channels_are_read && (is_routed || column == 0))
		{
			MemoryContext caller = MemoryContextSwitchTo(command.memory);

			notices_read(&shape->channels, watch, RESET_RELOAD, table == watch->root);
			shape->channels_are_read = true;
			MemoryContextSwitchTo(caller);
		}
	}
}

/* Tells whether events show the same of two lists of columns.  A varchar reads as text does. */
static bool
same_columns(const List *old, const List *new)
{
	if (list_length(old) != list_length(new))
		return false;
	foreach_ptr(Column, a, old)
	{
		const Column *b = list_nth(new, foreach_current_index(a));

		if (a->number != b->number || strcmp(a->label, b->label) != 0 ||
			(a->type == VARCHAROID ? TEXTOID : a->type) !=
				(b->type == VARCHAROID ? TEXTOID : b->type))
			return false;
	}
	return true;
}

/* Tells whether the same values lead to the same channels. */
static bool
same_channels(const Watch *a, const Watch *b)
{
	return strcmp(template_text(a, false), template_text(b, false)) == 0 &&
		   same_columns(a->placeholders, b->placeholders);
}

static bool
is_unchanged(const Shape *before, const Shape *after)
{
	const Watch *a = before->watch;
	const Watch *b = after->watch;

	if (!before->is_live || !after->is_live)
		return before->is_live == after->is_live;
	return same_channels(a, b) && same_columns(a->key, b->key) && same_columns(a->row, b->row) &&
		   strcmp(a->table_name, b->table_name) == 0 && a->is_unapproved == b->is_unapproved &&
		   !before->is_respelled && !(before->is_recomputed && before->file != after->file);
}

/* Returns what a shape's old channels are told, unless the new one has rows there too. */
static Reset
farewell_of(const Shape *before, const Shape *after)
{
	const Watch *watch = before->watch;
	Form_pg_trigger origin = newest_catalog_row(TriggerRelationId, watch->origin);

	/* Clients keep rows under their table's name, so to them a renamed table is another. */
	if (!can_be_watched(watch->root) ||
		(after != NULL && strcmp(watch->table_name, after->watch->table_name) != 0))
		return RESET_EMPTY;
	if (origin == NULL || !trigger_fires(origin->tgenabled))
		return RESET_PAUSED;
	if (after == NULL)
		return RESET_RELOAD;

	/* A partition may stop while the others go on.  A new type leaves the template as it was. */
	if (!has_channels(after->watch) || (!after->is_live && watch->relid == watch->root) ||
		(!same_channels(watch, after->watch) && !before->is_recomputed))
		return RESET_PAUSED;
	return RESET_RELOAD;
}

/* Tells the old channels of a shape that has changed.  "after" is NULL if the watch has gone. */
static void
leave(Shape *before, const Shape *after)
{
	Watch *watch = before->watch;
	Reset reset = farewell_of(before, after);
	bool keeps_channels = after != NULL && same_channels(watch, after->watch);
	bool goes_on = after != NULL && after->is_live;

	/* If the new shape leads to the same channels, reading the rows once is enough. */
	if (!before->is_live)
		pause_end(watch, &before->channels);
	else if (!before->channels_are_read && !(goes_on && keeps_channels && reset == RESET_RELOAD))
		notices_read(&before->channels, watch, reset, false);
	foreach_ptr(Notice, notice, before->channels.entries)
		notices_add(&command.notices, watch, notice->channel, reset);

	/* If events may resume there, remember the channels for the whole watch, or for the partition. */
	if (!goes_on && reset != RESET_EMPTY &&
		(after != NULL ? keeps_channels : reset == RESET_PAUSED))
		pause_begin(watch, reset == RESET_PAUSED ? watch->root : watch->relid, &before->channels);
}

static Shape *
same_watch(const List *shapes, const Shape *other)
{
	foreach_ptr(Shape, shape, shapes)
		if (shape->watch->origin == other->watch->origin)
			return shape;
	return NULL;
}

static int
count_firing(const List *shapes)
{
	int count = 0;

	foreach_ptr(Shape, shape, shapes)
		count += trigger_fires(shape->watch->firing);
	return count;
}

/* Applies the rule to one table. */
static void
compare(const NotedTable *noted)
{
	List *shapes = shapes_of(noted->table, InvalidOid);

	/*
	 * The server passes only row triggers on to partitions, so the one for TRUNCATE must follow
	 * them.  But a dump that drops a row trigger goes on to drop that one itself.
	 */
	if (!IsA(running_statement, DropStmt) && (list_length(shapes) != list_length(noted->shapes) ||
											  count_firing(shapes) > count_firing(noted->shapes)))
	{
		fit_truncate_trigger(noted->table);
		shapes = shapes_of(noted->table, InvalidOid);
	}
	foreach_ptr(Shape, before, noted->shapes)
		if (same_watch(shapes, before) == NULL)
			leave(before, NULL);
	foreach_ptr(Shape, after, shapes)
	{
		Shape *before = same_watch(noted->shapes, after);

		if (after->is_unlogged && (before == NULL || !before->is_unlogged))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("rows of watched table %s cannot be unlogged", after->watch->table_name),
				 errdetail("A crash would remove them, and clients would not be told.")));
		if (before != NULL && before->watch->owner != after->watch->owner &&
			after->watch->is_unapproved && deserves_approval(after->watch))
			approve(after->watch);
		if (before != NULL && is_unchanged(before, after))
			continue;
		if (before != NULL)
			leave(before, after);
		else if (after->is_live)
			pause_end(after->watch, &command.notices);
		after->resumes = before != NULL && !before->is_live;
		if (after->is_live)
			command.arrivals = lappend(command.arrivals, after);
	}
}

static void
finish_command(void)
{
	MemoryContext caller = MemoryContextSwitchTo(command.memory);

	CommandCounterIncrement();
	foreach_ptr(NotedTable, noted, command.tables.entries)
		compare(noted);

	/*
	 * These come last, to replace the farewell of a channel that still has rows.  After a pause, a
	 * fixed channel is told even if it is empty, since a client may have read rows meanwhile.
	 */
	foreach_ptr(Shape, shape, command.arrivals)
		notices_read(&command.notices, shape->watch, RESET_RELOAD, shape->resumes);
	notices_send(&command.notices);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(command.memory);
}

/* Runs a statement or, if that is NULL, one of our functions, and then sends its reloads. */
void
reloads_run(void (*run)(void *arg), void *arg, const Node *statement)
{
	const Command outer = command;
	const Node *outer_statement = running_statement;

	command.noted_in = InvalidLocalTransactionId;
	running_statement = statement != NULL ? statement : &(Node){T_Invalid};
	PG_TRY();
	{
		run(arg);
		if (command.noted_in == proc_local_xid(MyProc))
			finish_command();
	}
	PG_FINALLY();
	{
		command = outer;
		running_statement = outer_statement;
	}
	PG_END_TRY();
}
