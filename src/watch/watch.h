/*
 * watch.h
 *	  Triggers that announce changed rows.  internal.h says what each file does.
 */
#ifndef FASTNOTIFY_WATCH_H
#define FASTNOTIFY_WATCH_H

#include "base/module.h"
#include "privilege/rule_table.h"

extern const Module watch_module;
extern const Participant pause_participant;

extern void change_grant(void (*change)(const RuleRow *row), const RuleRow *row);

#endif
