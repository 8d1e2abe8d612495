/*
 * inbox_source.h
 *	  Makes a subscription that is not durable a source for readers.
 */
#ifndef FASTNOTIFY_INBOX_SOURCE_H
#define FASTNOTIFY_INBOX_SOURCE_H

#include "consumer/source.h"
#include "subscription/subscription.h"

extern void inbox_source(const SubscriptionRef *ref, Source *source);

#endif
