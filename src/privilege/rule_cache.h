/*
 * rule_cache.h
 *	  A backend's copy of all rules of its database.
 */
#ifndef FASTNOTIFY_RULE_CACHE_H
#define FASTNOTIFY_RULE_CACHE_H

#include "nodes/pg_list.h"

#include "privilege/rule_table.h"

/* The rows of one channel or prefix. */
typedef struct Rule
{
	List *listeners; /* OIDs of grantees */
	List *notifiers;

	/* For the caller to remember what this rule gives the role that it last asked about. */
	Oid role;
	int granted;
	uint64 version;

	char name[FLEXIBLE_ARRAY_MEMBER];
} Rule;

extern void rule_cache_load(Relation table);
extern void rule_cache_clear(void);
extern Rule *rule_cache_next(Span name, bool is_prefix, size_t *step);
extern uint64 rule_cache_count(void);
extern void rule_cache_visit(void (*visit)(Span name, bool is_prefix));

#endif
