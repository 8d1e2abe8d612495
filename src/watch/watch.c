/*
 * watch.c
 *	  Triggers that announce changed rows.
 */
#include "postgres.h"

#include "watch/watch.h"

const Module watch_module = {0};
