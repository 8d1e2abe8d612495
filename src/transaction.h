/*
 * transaction.h
 *	  Calls the other modules, in order, at the end of a transaction.
 */
#ifndef FASTNOTIFY_TRANSACTION_H
#define FASTNOTIFY_TRANSACTION_H

extern void transaction_install_callbacks(void);

#endif
