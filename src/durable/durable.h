/*
 * durable.h
 *	  What durable subscriptions do at the end of a transaction.
 */
#ifndef FASTNOTIFY_DURABLE_H
#define FASTNOTIFY_DURABLE_H

#include "base/module.h"

extern const Participant durable_writing_participant;
extern const Participant durable_participant;

#endif
