/*
 * transaction.h
 *	  Calls the participants, in order, at the end of a transaction.
 */
#ifndef FASTNOTIFY_TRANSACTION_H
#define FASTNOTIFY_TRANSACTION_H

#include "base/module.h"

extern const Module transaction_module;

#endif
