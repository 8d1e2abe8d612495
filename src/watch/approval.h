/*
 * approval.h
 *	  Decides whether a watch may report gaps on channels where its owner may not notify.
 */
#ifndef FASTNOTIFY_APPROVAL_H
#define FASTNOTIFY_APPROVAL_H

#include "privilege/rule_table.h"
#include "watch/definition.h"

extern bool deserves_approval(const Watch *definition);
extern void approve_if_deserved(const Watch *definition);
extern void change_grant(void (*change)(const RuleRow *row), const RuleRow *row);

#endif
