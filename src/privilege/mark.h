/*
 * mark.h
 *	  Tells a database that has no rules from one whose rules are missing.
 */
#ifndef FASTNOTIFY_MARK_H
#define FASTNOTIFY_MARK_H

#include "utils/snapshot.h"

#include "base/module.h"

extern const Module rule_mark_module;
extern const Participant rule_mark_participant;

extern bool mark_is_set(Snapshot snapshot);
extern bool mark_is_outdated(void);
extern void mark_note_insertion(void);
extern void mark_note_deletion(void);
extern void announce_rules_change(void);

#endif
