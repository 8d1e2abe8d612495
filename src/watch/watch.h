/*
 * watch.h
 *	  Triggers that announce changed rows.
 *
 * functions.c		the SQL functions, which refuse what could not work
 * install.c		creates and drops the triggers
 * definition.c		the template, the columns and the options, as the row trigger stores them
 * approval.c		whether a watch may report gaps where its owner may not notify
 * trigger.c		the triggers' function, and why its events are in a usable order
 * source.c			a row's channel and key; column.c writes the values
 * event.c			sends an event, with the rights of the table's owner
 * channels.c		the channels on which a table has rows
 * pause.c			remembers those while a watch is stopped
 * reload.c			the rule for commands that change what clients should hold
 * watch.c			learns from the server which tables a command is changing
 */
#ifndef FASTNOTIFY_WATCH_H
#define FASTNOTIFY_WATCH_H

#include "base/module.h"

extern const Module watch_module;

#endif
