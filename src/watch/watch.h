/*
 * watch.h
 *	  Triggers that announce changed rows.
 *
 * functions.c		fastnotify_watch() and fastnotify_unwatch()
 * install.c		creates and drops the triggers
 * definition.c		the template and the columns, as the row trigger stores them
 * trigger.c		the triggers' function, and why its events are in a usable order
 * source.c			a row's channel and key; column.c writes the values
 * event.c			sends an event, with the rights of the table's owner
 * bulk.c			announces rows that come or go without a row trigger
 * watch.c			follows the commands that change a watched table, with drops.c and rewrite.c
 */
#ifndef FASTNOTIFY_WATCH_H
#define FASTNOTIFY_WATCH_H

#include "base/module.h"

extern const Module watch_module;

#endif
