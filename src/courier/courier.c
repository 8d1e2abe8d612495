/*
 * courier.c
 *	  Processes that write for idle listeners.
 */
#include "postgres.h"

#include "courier/courier.h"

const Module courier_module = {0};
