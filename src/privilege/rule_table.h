/*
 * rule_table.h
 *	  Reads and writes the table that holds a database's rules.
 */
#ifndef FASTNOTIFY_RULE_TABLE_H
#define FASTNOTIFY_RULE_TABLE_H

#include "utils/relcache.h"

#include "base/message.h"

/* Ends the state in which the rules are missing, and all channels are closed. */
#define OPEN_ALL_COMMAND "SELECT fastnotify_unprotect('', prefix => true)"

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

typedef enum RulesState
{
	RULES_ABSENT,
	RULES_PRESENT,
	RULES_MISSING /* see mark.c; readers then get one row, which protects the empty prefix */
} RulesState;

/* The row is valid only during the call. */
typedef void (*RuleVisitor)(const RuleRow *row, void *context);

extern Privilege privilege_from_name(Span name);
extern const char *privilege_name(Privilege privilege);

extern Relation rule_table_open(void);
extern void rule_table_close(Relation table);
extern RulesState rule_table_state(Relation table);
extern void rule_table_visit_all(Relation table, RuleVisitor visit, void *context);
extern void rule_table_visit_covering(Relation table, Span name, bool is_prefix, RuleVisitor visit,
									  void *context);

extern void rule_table_add(const RuleRow *row);
extern bool rule_table_remove(const RuleRow *row);

extern void rule_table_install(void);
extern uint64 rule_table_version(void);

#endif
