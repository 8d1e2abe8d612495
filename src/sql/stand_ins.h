/*
 * stand_ins.h
 *	  Functions that plans call in place of pg_notify() and its relatives.
 */
#ifndef FASTNOTIFY_STAND_INS_H
#define FASTNOTIFY_STAND_INS_H

#include "base/message.h"
#include "base/module.h"

extern const Module stand_ins_module;

extern Oid stand_in_for(Oid funcid);

extern bool check_plain_send(Span channel, Span payload);

#endif
