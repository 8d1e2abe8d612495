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

#include "access/table.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "watch/approval.h"
#include "watch/install.h"
#include "watch/pause.h"
#include "watch/reload.h"

/* What one watch may have to send under one name of its table, for all of its partitions. */
typedef struct Reload
{
	const Watch *definition;
	const char *table_name;
	Channels channels;
	bool name_is_gone;	   /* has the table another one now? */
	bool is_due;		   /* has anything changed? */
	bool is_paused;		   /* will all changes go unannounced from now on? */
	bool has_new_template; /* then that holds for the channels that only the old one gives */
	List *stopped;		   /* the shapes, as they were, of the tables whose events stop */
} Reload;

/* A table as one watch sees it. */
typedef struct Shape
{
	EventSource *source; /* its table is closed */
	Oid table;
	bool is_live; /* are its changes announced? */
	Oid file;
	bool is_unlogged;

	/* These are only for the time before the command. */
	bool channels_are_read;
	bool is_recomputed;
	bool is_respelled;
} Shape;

typedef struct NotedTable
{
	Oid table;
	List *shapes;
} NotedTable;

/* What a command has noted.  That is lost if it commits by itself, as CONCURRENTLY does. */
typedef struct Command
{
	LocalTransactionId noted_in; /* the rest is valid only in that transaction */
	MemoryContext memory;
	HTAB *by_oid;
	List *tables;
	List *reloads;
} Command;

/* The innermost running command */
static Command command;
const Node *running_statement;

/* Returns a watch's reload for this command. */
static Reload *
reload_of(const EventSource *source)
{
	Reload *reload;
	ListCell *cell;

	foreach(cell, command.reloads)
	{
		reload = lfirst(cell);
		if (reload->definition->origin == source->definition->origin &&
			strcmp(reload->table_name, source->name) == 0)
			return reload;
	}
	reload = palloc0(sizeof(Reload));
	reload->definition = source->definition;
	reload->table_name = source->name;
	command.reloads = lappend(command.reloads, reload);
	return reload;
}

/* Returns the shapes that a table has now, except that of the watch with this trigger. */
static List *
shapes_of(Oid relid, Oid ignored_trigger)
{
	Form_pg_trigger truncate;
	List *definitions = definitions_of(relid, &truncate);
	Relation table = definitions != NIL ? try_table_open(relid, AccessShareLock) : NULL;
	List *shapes = NIL;
	ListCell *cell;

	if (table == NULL)
		return NIL;
	foreach(cell, definitions)
	{
		const Watch *definition = lfirst(cell);
		Shape *shape;

		if (definition->trigger == ignored_trigger || definition->literals == NIL)
			continue;
		shape = palloc0(sizeof(Shape));
		shape->source = source_open(definition, table);
		shape->is_live = trigger_fires(definition->firing) && truncate != NULL &&
						 trigger_fires(truncate->tgenabled) && shape->source->placeholders != NULL;
		shape->table = relid;
		shape->file = table->rd_rel->relfilenode;
		shape->is_unlogged = table->rd_rel->relkind == RELKIND_RELATION &&
							 table->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED;
		event_outlive_table(shape->source);
		shapes = lappend(shapes, shape);
	}
	table_close(table, NoLock);
	return shapes;
}

/* Returns the shapes that a table had before the command, and notes them the first time. */
static List *
noted_shapes(Oid table, Oid new_trigger)
{
	MemoryContext caller;
	NotedTable *noted;
	bool found;

	if (command.noted_in != proc_local_xid(MyProc))
	{
		HASHCTL oids = {.keysize = sizeof(Oid), .entrysize = sizeof(NotedTable)};

		oids.hcxt = AllocSetContextCreate(TopTransactionContext, "fastnotify reloads",
										  ALLOCSET_DEFAULT_SIZES);
		command = (Command){proc_local_xid(MyProc), oids.hcxt};
		command.by_oid =
			hash_create("fastnotify tables", 16, &oids, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	caller = MemoryContextSwitchTo(command.memory);
	noted = hash_search(command.by_oid, &table, HASH_ENTER, &found);
	if (!found)
	{
		noted->shapes = shapes_of(table, new_trigger);
		command.tables = lappend(command.tables, noted);
	}
	MemoryContextSwitchTo(caller);
	return noted->shapes;
}

/* Notes that a relation may be about to change, or that it has just got a trigger of ours. */
void
reloads_note_table(Oid table, Oid new_trigger)
{
	if (can_be_watched(table))
		noted_shapes(table, new_trigger);
}

/* Likewise for a table and its partitions, which are locked in this mode. */
void
reloads_note_tree(Oid table, LOCKMODE lockmode)
{
	ListCell *cell;

	foreach(cell, table_and_partitions(table, lockmode))
		reloads_note_table(lfirst_oid(cell), InvalidOid);
}

/* Notes that values are about to change, while they can still be read as they were. */
void
reloads_note_values(Oid table, AttrNumber column, Fate fate)
{
	ListCell *cell;

	foreach(cell, can_be_watched(table) ? noted_shapes(table, InvalidOid) : NIL)
	{
		Shape *shape = lfirst(cell);
		const EventSource *source = shape->source;
		bool is_routed =
			shape->is_live &&
			columns_include(source->placeholders, placeholder_count(source->definition), column);
		MemoryContext caller = MemoryContextSwitchTo(command.memory);

		if (is_routed || columns_include(source->key, source->key_count, column) ||
			columns_include(source->row, source->row_count, column))
		{
			shape->is_recomputed |= fate == FATE_RECOMPUTED;
			shape->is_respelled |= fate == FATE_RESPELLED;
		}
		if (shape->is_live && !shape->channels_are_read && (is_routed || column == 0))
		{
			channels_read_leaving(&reload_of(source)->channels, source, table);
			shape->channels_are_read = true;
		}
		MemoryContextSwitchTo(caller);
	}
}

static Shape *
same_watch(const List *shapes, const Shape *other)
{
	ListCell *cell;

	foreach(cell, shapes)
		if (((Shape *) lfirst(cell))->source->definition->origin ==
			other->source->definition->origin)
			return lfirst(cell);
	return NULL;
}

/* Applies the rule to one watch of one table.  A shape is NULL if the table lacks the watch. */
static void
compare(Oid table, const Shape *before, const Shape *after)
{
	bool was_live = before != NULL && before->is_live;
	bool is_live = after != NULL && after->is_live;
	bool keeps_route =
		was_live && after != NULL && sources_share_channels(before->source, after->source);
	const EventSource *source;
	bool is_root;
	Reload *reload;

	if (!was_live && !is_live)
		return;
	if (keeps_route && is_live && sources_share_content(before->source, after->source) &&
		!before->is_respelled && !(before->is_recomputed && before->file != after->file))
		return;

	source = after != NULL ? after->source : before->source;
	is_root = table == source->definition->root;
	reload = reload_of(source);
	reload->is_due = true;
	reload->is_paused |= !is_live && is_root;
	if (!is_live && (keeps_route || (is_root && after == NULL && can_be_watched(table))))
		reload->stopped = lappend(reload->stopped, unconstify(Shape *, before));
	if (was_live && !keeps_route && !before->channels_are_read)
	{
		channels_read(&reload->channels, before->source, table, false);
		reload->has_new_template |= after != NULL;
	}

	/* A client may have come during the pause, and read rows that have left since. */
	if (before != NULL && !was_live && placeholder_count(source->definition) == 0)
		channels_add(&reload->channels, source, linitial(source->definition->literals), true);
	else if (after != NULL)
		channels_read(&reload->channels, source, table, true);
}

/* Adds the channels that a watch had when it stopped in a table.  The shape is from that time on. */
static void
end_pause(const Shape *shape)
{
	Reload *reload = reload_of(shape->source);

	if (shape->source->placeholders != NULL)
		reload->is_due |= pause_end(shape->table, shape->source, &reload->channels);
}

static int
count_firing(const List *shapes)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, shapes)
		count += trigger_fires(((Shape *) lfirst(cell))->source->definition->firing);
	return count;
}

static void
compare_table(const NotedTable *noted)
{
	List *shapes = shapes_of(noted->table, InvalidOid);
	ListCell *cell;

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
	foreach(cell, noted->shapes)
	{
		const Shape *before = lfirst(cell);

		if (same_watch(shapes, before) != NULL)
			continue;
		if (!before->is_live && noted->table != before->source->definition->root)
			end_pause(before);
		compare(noted->table, before, NULL);
	}
	foreach(cell, shapes)
	{
		const Shape *after = lfirst(cell);
		const Shape *before = same_watch(noted->shapes, after);

		if (after->is_unlogged && (before == NULL || !before->is_unlogged))
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("rows of watched table %s cannot be unlogged", after->source->name),
					 errdetail("A crash would remove them, and clients would not be told.")));
		if (before != NULL && before->source->owner != after->source->owner)
			approve_if_deserved(after->source->definition);
		if (after->is_live && (before == NULL || !before->is_live))
			end_pause(before != NULL ? before : after);

		/* Clients keep rows under their table's name, so to them a renamed table is another. */
		if (before != NULL && strcmp(before->source->name, after->source->name) != 0)
		{
			reload_of(before->source)->name_is_gone = true;
			compare(noted->table, before, NULL);
			before = NULL;
		}
		compare(noted->table, before, after);
	}
}

static void
send_reload(const Reload *reload)
{
	Reset reset = reload->is_paused ? RESET_PAUSED : RESET_RELOAD;
	ListCell *cell;

	if (reload->name_is_gone || !can_be_watched(reload->definition->root))
		reset = RESET_EMPTY;
	channels_send(&reload->channels, reset, reload->has_new_template ? RESET_PAUSED : reset);
	foreach(cell, reload->name_is_gone ? NIL : reload->stopped)
	{
		const Shape *shape = lfirst(cell);

		if (!reload->is_paused || shape->table == reload->definition->root)
			pause_begin(shape->table, shape->source, &reload->channels);
	}
}

static void
finish_command(void)
{
	MemoryContext caller = MemoryContextSwitchTo(command.memory);
	ListCell *cell;

	CommandCounterIncrement();
	foreach(cell, command.tables)
		compare_table(lfirst(cell));
	foreach(cell, command.reloads)
		if (((Reload *) lfirst(cell))->is_due)
			send_reload(lfirst(cell));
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
