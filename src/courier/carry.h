/*
 * carry.h
 *	  A courier writes from a listener's inbox to its socket.
 */
#ifndef FASTNOTIFY_CARRY_H
#define FASTNOTIFY_CARRY_H

#include "courier/office.h"
#include "courier/round.h"

typedef enum Carried
{
	CARRIED_ALL,   /* that was committed */
	CARRIED_SOME,  /* and there may be more for the courier */
	CARRIED_ENOUGH /* what comes next is for the listener itself */
} Carried;

extern Carried carry(Loan *loan, pgsocket client, Round *round);

#endif
