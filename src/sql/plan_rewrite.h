/*
 * plan_rewrite.h
 *	  Makes finished plans call the stand-ins.
 */
#ifndef FASTNOTIFY_PLAN_REWRITE_H
#define FASTNOTIFY_PLAN_REWRITE_H

#include "nodes/nodes.h"

#include "base/module.h"

extern const Module plan_rewrite_module;

extern void rewrite_expression(Node *expression);

#endif
