/*
 * redo.c
 *	  Shows the modules the WAL records that they ask for, as those are replayed.
 *
 * The server has no hook for this, so we replace entries in its table of resource managers.
 * Preloading replaces only one, to learn that redo begins.  The startup process then asks the
 * modules what they need, and wraps just those redo routines, in its own copy of the table.
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xlogreader.h"
#include "nodes/pg_list.h"
#include "utils/memutils.h"

#include "hooks/hooks.h"

StaticAssertDecl(RM_N_BUILTIN_IDS <= 32, "a set of resource managers must fit in a word");

static ModuleList all_modules;
static void (*inner_startup)(void);

/* For each resource manager that is wrapped: its own routine, and the Modules that follow it. */
static void (*inner_redo[RM_N_BUILTIN_IDS])(XLogReaderState *record);
static List *followers[RM_N_BUILTIN_IDS];

static void
on_redo(XLogReaderState *record)
{
	RmgrId manager = XLogRecGetRmid(record);
	ListCell *cell;

	foreach(cell, followers[manager])
	{
		const Module *module = lfirst(cell);

		if (module->before_redo != NULL)
			module->before_redo(record);
	}
	inner_redo[manager](record);
	foreach(cell, followers[manager])
	{
		const Module *module = lfirst(cell);

		if (module->after_redo != NULL)
			module->after_redo(record);
	}
}

static void
follow(RmgrId manager, const Module *module)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (followers[manager] == NIL)
	{
		inner_redo[manager] = RmgrTable[manager].rm_redo;
		RmgrTable[manager].rm_redo = on_redo;
	}
	followers[manager] = lappend(followers[manager], unconstify(Module *, module));
	MemoryContextSwitchTo(caller);
}

static void
on_redo_start(void)
{
	if (inner_startup != NULL)
		inner_startup();
	foreach_module(module, all_modules)
	{
		uint32 managers = (*module)->redo_begins != NULL ? (*module)->redo_begins() : 0;

		for (int manager = 0; manager < RM_N_BUILTIN_IDS; manager++)
			if (managers & RMGR_BIT(manager))
				follow(manager, *module);
	}
}

void
install_redo_hooks(ModuleList modules)
{
	all_modules = modules;
	inner_startup = RmgrTable[RM_XLOG_ID].rm_startup;
	RmgrTable[RM_XLOG_ID].rm_startup = on_redo_start;
}
