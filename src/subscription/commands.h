/*
 * commands.h
 *	  Makes the server's commands cover subscriptions.
 */
#ifndef FASTNOTIFY_COMMANDS_H
#define FASTNOTIFY_COMMANDS_H

#include "base/module.h"

extern const Module subscription_commands_module;

#endif
