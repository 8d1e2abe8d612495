/*
 * durable.h
 *	  Subscriptions that outlive a restart.
 */
#ifndef FASTNOTIFY_DURABLE_H
#define FASTNOTIFY_DURABLE_H

#include "base/module.h"

extern const Module durable_module;
extern const Participant durable_participant;

#endif
