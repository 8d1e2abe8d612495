/*
 * definition.h
 *	  What a watch was asked for, as its row trigger stores it.
 */
#ifndef FASTNOTIFY_DEFINITION_H
#define FASTNOTIFY_DEFINITION_H

#include "catalog/pg_depend.h"
#include "catalog/pg_trigger.h"
#include "utils/reltrigger.h"

/* A watch, as one table has it.  A partition has the watches of its ancestors. */
typedef struct Watch
{
	char *name;		/* empty for a table's unnamed watch */
	List *literals; /* the template's text around its placeholders; NIL in an unknown format */
	List *columns;	/* names: one for each placeholder, and then those for "row" */
	bool changes_only;
	bool old_values;
	bool is_unapproved; /* see approval.c */

	Oid trigger; /* this table's row trigger */
	Oid origin;	 /* that of the watched table, which identifies the watch */
	Oid root;	 /* the watched table */
	char firing; /* as in pg_trigger; a partition that is being detached counts as disabled */
} Watch;

static inline int
placeholder_count(const Watch *definition)
{
	return list_length(definition->literals) - 1;
}

extern const char *definition_parse(Watch *definition, const char *template);
extern char *definition_template(const Watch *definition, bool with_names);
extern bool definitions_share_text(const Watch *a, const Watch *b);
extern List *definition_arguments(const Watch *definition);
extern Watch *definition_of_trigger(Oid table, const Trigger *trigger);
extern List *definitions_of(Oid table, Form_pg_trigger *truncate_trigger);
extern Watch *definition_named(Oid table, const char *name);
extern void definition_store(Oid table, const Watch *definition);
extern void definitions_rename_column(Oid table, const char *old_name, const char *new_name);

extern Oid watch_trigger_function(void);
extern bool trigger_fires(char firing);
extern HeapTuple newest_catalog_row(Oid classid, Oid objectid);
extern List *dependents_of(Oid classid, Oid objectid);

#endif
