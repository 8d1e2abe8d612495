/*
 * durable.c
 *	  Subscriptions that outlive a restart.
 */
#include "postgres.h"

#include "durable/durable.h"

const Module durable_module = {0};
const Participant durable_participant = {0};
