/*
 * offer.h
 *	  Passes a client's socket from a listener to a courier.
 */
#ifndef FASTNOTIFY_OFFER_H
#define FASTNOTIFY_OFFER_H

/* What accompanies a descriptor. */
typedef struct Offer
{
	uint64 ticket;
	int64 backend;
} Offer;

extern bool offer_send(int office, const Offer *offer, pgsocket client);

extern bool offers_open(int office);
extern bool offer_receive(Offer *offer, pgsocket *client);
extern void offers_close(void);

#endif
