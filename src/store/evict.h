/*
 * evict.h
 *	  Ends listeners that can no longer get all that is meant for them.
 */
#ifndef FASTNOTIFY_EVICT_H
#define FASTNOTIFY_EVICT_H

#include "base/dropped_objects.h"
#include "base/message.h"
#include "base/module.h"
#include "store/consumer.h"

extern const Module evict_module;
extern const Participant evict_participant;

extern void evict(int inbox, EvictReason reason);
extern bool evict_uncommitted(int inbox);
extern bool evict_uncommitted_of_largest(void);
extern void evict_dependents(const DroppedObject *object);
extern bool evict_is_ending_me(void);
extern Span evict_explain_to_client(Span body);
extern void evict_backend(int backend, int32 pid, EvictReason reason);

#endif
