/*
 * always_triggers.h
 *	  Keeps the extension's triggers firing for what a logical subscriber applies.
 */
#ifndef FASTNOTIFY_ALWAYS_TRIGGERS_H
#define FASTNOTIFY_ALWAYS_TRIGGERS_H

#include "nodes/parsenodes.h"

#include "base/module.h"

/* Which of a table's triggers a statement makes fire for ordinary writes. */
typedef enum Enabling
{
	ENABLES_NONE,
	ENABLES_NAMED,
	ENABLES_ALL
} Enabling;

extern const Module always_triggers_module;

extern Enabling triggers_enabled_by(const AlterTableStmt *statement);

#endif
