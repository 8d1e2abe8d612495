/*
 * always_triggers.h
 *	  Keeps the extension's triggers firing for what a logical subscriber applies.
 */
#ifndef FASTNOTIFY_ALWAYS_TRIGGERS_H
#define FASTNOTIFY_ALWAYS_TRIGGERS_H

#include "nodes/nodes.h"

extern void always_triggers_after_utility(Node *statement);

#endif
