/*
 * continuity.h
 *	  Notices that the server has run without the library.
 */
#ifndef FASTNOTIFY_CONTINUITY_H
#define FASTNOTIFY_CONTINUITY_H

#include "base/module.h"

extern const Module continuity_module;
extern const Participant continuity_participant;

extern bool continuity_broke_after(TransactionId xid);

#endif
