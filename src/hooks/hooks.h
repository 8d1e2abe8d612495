/*
 * hooks.h
 *	  All that preloading the library changes in the server.
 *
 * server_hooks.c	the hook variables: shared memory, statements, plans, objects and the log
 * redo.c			the replay of WAL
 * transaction.c	the callbacks at the end of a transaction
 *
 * Each is installed once, and calls the modules that have a callback for it; see base/module.h.
 *
 * Two things are left to their owners, because they also happen without preloading or in some
 * processes only.  A cache registers for the invalidations that concern it, and a backend that
 * listens wraps its own PqCommMethods, in session/client_comm.c.
 */
#ifndef FASTNOTIFY_HOOKS_H
#define FASTNOTIFY_HOOKS_H

#include "base/module.h"

/* Some modules, up to a NULL. */
typedef const Module *const *ModuleList;

#define foreach_module(module, list) for (ModuleList module = (list); *module != NULL; module++)

extern void install_server_hooks(ModuleList modules);
extern void install_redo_hooks(ModuleList modules);
extern void install_transaction_callbacks(void);

#endif
