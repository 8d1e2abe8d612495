/*
 * rule_table.h
 *	  Reads the table that holds a database's rules.
 */
#ifndef FASTNOTIFY_RULE_TABLE_H
#define FASTNOTIFY_RULE_TABLE_H

#include "utils/relcache.h"

#include "base/message.h"

#define RULE_TABLE_NAME "fastnotify_rule"

typedef enum Privilege
{
	PRIVILEGE_NONE = 0,
	PRIVILEGE_LISTEN = 1 << 0,
	PRIVILEGE_NOTIFY = 1 << 1
} Privilege;

/* Any row protects its channel or prefix.  One with a privilege also grants that. */
typedef struct RuleRow
{
	Span name;
	bool is_prefix;
	Privilege privilege;
	Oid grantee; /* ACL_ID_PUBLIC stands for all roles */
} RuleRow;

/* The row is valid only during the call. */
typedef void (*RuleVisitor)(const RuleRow *row, void *context);

extern Privilege privilege_from_name(Span name);
extern const char *privilege_name(Privilege privilege);

extern Relation rule_table_open(void);
extern void rule_table_close(Relation table);
extern bool rule_table_is_empty(Relation table);
extern void rule_table_visit_all(Relation table, RuleVisitor visit, void *context);
extern void rule_table_visit_covering(Relation table, Span name, bool is_prefix, RuleVisitor visit,
									  void *context);

extern void rule_table_install(void);
extern void rule_table_invalidate(void);
extern uint64 rule_table_version(void);

#endif
