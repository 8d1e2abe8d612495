/*
 * internal.h
 *	  What the files of this folder share.
 */
#ifndef FASTNOTIFY_WATCH_INTERNAL_H
#define FASTNOTIFY_WATCH_INTERNAL_H

#include "access/table.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/span_map.h"
#include "privilege/privilege.h"
#include "session/reloads.h"

typedef struct Column
{
	AttrNumber number;
	Oid type;	 /* not a domain */
	char *label; /* the name as a JSON key; empty for a placeholder, whose name no event shows */
	FmgrInfo output;
	FmgrInfo to_json;
	LocalTransactionId warned_in;
} Column;

/* A watch, as one table has it.  A partition has the watches of its ancestors. */
typedef struct Watch
{
	/* What the row trigger stores: */
	char *name;		/* empty for a table's unnamed watch */
	List *literals; /* the template's text around its placeholders; NIL in an unknown format */
	List *names;	/* of columns: one for each placeholder, and then those for "row" */
	bool changes_only;
	bool old_values;
	bool is_unapproved; /* see approval.c */

	Oid relid;	 /* this table */
	Oid trigger; /* its row trigger */
	Oid root;	 /* the watched table */
	Oid origin;	 /* its row trigger, which identifies the watch */
	char firing; /* as in pg_trigger; a partition that is being detached counts as disabled */

	/* What watch_open() adds.  Rows can be read only after setting "table" to the open one. */
	Relation table;
	char *table_name; /* of the watched table, with its schema, and quoted as in SQL */
	char *json_name;  /* the same, as a JSON string */
	Oid owner;
	bool is_temporary;
	bool has_row_security; /* of this table, the watched one, or an ancestor of that */
	Span audience;
	List *placeholders; /* this and the next two have the Columns that exist */
	List *key;
	List *row;
	Oid key_index;
	bool key_is_deferrable;
} Watch;

static inline int
placeholder_count(const Watch *watch)
{
	return list_length(watch->literals) - 1;
}

/* Tells whether an open watch has all columns of its template. */
static inline bool
has_channels(const Watch *watch)
{
	return list_length(watch->placeholders) == placeholder_count(watch);
}

/* Tells whether a trigger in this state fires for ordinary writes. */
static inline bool
trigger_fires(char firing)
{
	return firing == TRIGGER_FIRES_ALWAYS || firing == TRIGGER_FIRES_ON_ORIGIN;
}

/* catalog.c looks into the server's catalogs. */
extern Oid watch_trigger_function(void);
extern void *newest_catalog_row(Oid classid, Oid objectid);
extern List *dependents_of(Oid classid, Oid objectid);
extern List *our_triggers(Oid table, bool for_rows);
extern bool can_be_watched(Oid relation);
extern List *table_and_partitions(Oid table, LOCKMODE lockmode);
extern void *cached_row(SysCacheId cache, Oid oid);
extern void require_table_owner(Oid table);

/* definition.c reads and writes the row trigger's arguments. */
extern const char *template_parse(Watch *watch, const char *template);
extern char *template_text(const Watch *watch, bool with_names);
extern List *watch_arguments(const Watch *watch);
extern List *watches_of(Oid table);
extern Watch *watch_with_trigger(Oid table, Oid trigger);
extern void watch_store(const Watch *watch);

/* install.c creates and drops the triggers. */
extern void watch_install(const Watch *watch);
extern void drop_trigger(Oid trigger);
extern const FormData_pg_trigger *truncate_trigger_of(Oid table);
extern bool needs_truncate_trigger(Oid table);
extern void fit_truncate_trigger(Oid table);

/* source.c applies a watch to a table's columns. */
extern Watch *watch_open(const Watch *stored, Oid relid, bool ends_rows);
extern bool column_is_virtual(Oid table, AttrNumber number);
extern bool columns_include(const List *columns, AttrNumber number);

/* column.c writes a row's values. */
extern bool append_columns(const Watch *watch, const List *columns, HeapTuple row, StringInfo json);
extern Span channel_of(const Watch *watch, HeapTuple row);

/* event.c sends an event, with the rights of the table's owner. */
extern void event_send(const Watch *watch, Span channel, Span payload, bool is_reset, int flags);
extern void event_send_reset(const Watch *watch, Span channel, Reset reset);

/* channels.c collects resets for the channels on which a table has rows, or had them. */
typedef struct OrderedSet
{
	SpanMap by_key; /* of pointers to the entries */
	List *entries;
} OrderedSet;

typedef struct Notice
{
	const char *channel;
	const Watch *watch; /* that sends it, and so knows who may learn the channel's name */
	Reset reset;
} Notice;

extern void *set_enter(OrderedSet *set, Span key, Size entry_size);
extern void notices_add(OrderedSet *notices, const Watch *watch, const char *channel, Reset reset);
extern void notices_read(OrderedSet *notices, Watch *watch, Reset reset, bool even_if_empty);
extern void notices_send(const OrderedSet *notices);
extern void reset_channels(const Watch *watch, Reset reset);

/* pause.c remembers those channels while a watch is stopped. */
extern void pause_begin(const Watch *watch, Oid table, const OrderedSet *notices);
extern void pause_end(const Watch *watch, OrderedSet *notices);
extern void pause_forget(Oid root);

/* approval.c decides whether a watch may report gaps where its owner may not notify. */
extern bool deserves_approval(const Watch *watch);
extern void approve(Watch *watch);

/* reload.c has the rule for commands that change what clients should hold. */
typedef enum Fate
{
	FATE_REMOVED,	 /* the values can no longer be read */
	FATE_RECOMPUTED, /* they change if the table's file does */
	FATE_RESPELLED	 /* the same bytes read differently, since their type has changed */
} Fate;

/* The statement that reloads_run() is running, or NULL.  Tables are noted only during that call. */
extern const Node *running_statement;

extern void reloads_run(void (*run)(void *arg), void *arg, const Node *statement);
extern List *reloads_note_table(Oid table, Oid new_trigger);
extern void reloads_note_tree(Oid table, LOCKMODE lockmode);
extern void reloads_note_values(Oid table, AttrNumber column, Fate fate);

/* The server calls trigger.c for rows, watch.c for commands, and functions.c from SQL. */

#endif
