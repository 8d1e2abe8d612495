/*
 * wait.h
 *	  Waits until a subscription has something to fetch or to take.
 */
#ifndef FASTNOTIFY_WAIT_H
#define FASTNOTIFY_WAIT_H

#include "subscription/claims.h"

extern bool wait_for_rows(Reader *reader, const uint64 *after, double milliseconds,
						  const Node *call);

#endif
