/*
 * connection.h
 *	  Connections as consumers.
 */
#ifndef FASTNOTIFY_CONNECTION_H
#define FASTNOTIFY_CONNECTION_H

#include "base/module.h"
#include "store/consumer.h"

/* A connection's inbox has the number of its backend. */
extern const Consumer connection_consumer;
extern const Module connection_module;

#endif
