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

/* A channel can match each of its prefixes, the empty one too, and its own name. */
#define MAX_COVERING_RULES (MAX_CHANNEL_LENGTH + 2)

extern void rule_cache_load(Relation table);
extern void rule_cache_clear(void);
extern int rule_cache_find(Span name, bool is_prefix, Rule *found[MAX_COVERING_RULES]);
extern uint64 rule_cache_count(void);
extern void rule_cache_visit(void (*visit)(Span name, bool is_prefix));

#endif
