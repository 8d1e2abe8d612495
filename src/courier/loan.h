/*
 * loan.h
 *	  An idle listener lends its client's socket to a courier.
 *
 * A listener with nothing left to send follows this pattern:
 *
 *	  lent = loan_begin(&terms, &clearance, with_socket);
 *	  wait for the latch or the client;
 *	  if (lent)
 *		  loan_end(&position);
 *
 * In between it touches neither its inbox nor its socket.  What can interrupt it there with
 * a message for the client asks loan_permits_output() first.
 */
#ifndef FASTNOTIFY_LOAN_H
#define FASTNOTIFY_LOAN_H

#include "courier/office.h"

extern bool loan_is_skipped(void);
extern bool loan_begin(const LoanTerms *terms, const Clearance *clearance, bool with_socket);
extern void loan_end(uint64 *position);
extern bool loan_permits_output(void);
extern void loan_not_wanted(void);

extern bool courier_takes(const Message *message);
extern int32 courier_of(int backend);

#endif
