/*
 * definition.h
 *	  What fastnotify_watch() was asked for, as the table's row trigger stores it.
 */
#ifndef FASTNOTIFY_DEFINITION_H
#define FASTNOTIFY_DEFINITION_H

#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/reltrigger.h"

/* The name of a column that has been dropped */
#define DROPPED_COLUMN ""

typedef struct Watch
{
	Oid root;		 /* the watched table; a partition has the definition of its ancestor */
	bool is_enabled; /* false after ALTER TABLE ... DISABLE TRIGGER */
	List *literals;	 /* the template's text before, between and after its placeholders */
	List *columns;	 /* names: one for each placeholder, and then those for "row" */
} Watch;

static inline int
placeholder_count(const Watch *definition)
{
	return list_length(definition->literals) - 1;
}

extern Watch *definition_parse(const char *template);
extern int definition_position(const Watch *definition, const char *column);
extern List *definition_arguments(const Watch *definition);
extern Watch *definition_of_trigger(Oid table, const Trigger *trigger);
extern Watch *definition_of_table(Oid table);
extern List *definitions_under(Oid table, LOCKMODE lockmode);
extern void definition_rename_column(Oid table, const char *old_name, const char *new_name);

extern Oid watch_trigger_function(void);
extern const Trigger *find_watch_trigger(Relation table, bool for_rows);
extern bool can_be_watched(Oid relation);
extern List *tables_with_columns_of(Oid relation);
extern bool any_table_is_watched(void);
extern List *watched_tables(void);

#endif
