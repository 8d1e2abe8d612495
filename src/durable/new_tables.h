/*
 * new_tables.h
 *	  Durable subscriptions that are made in the transaction that creates their tables.
 */
#ifndef FASTNOTIFY_NEW_TABLES_H
#define FASTNOTIFY_NEW_TABLES_H

#include "base/module.h"

extern const Participant new_tables_participant;

/* For a transaction that is about to commit notifications which are not in its outbox. */
extern void new_tables_before_sending(void);

#endif
