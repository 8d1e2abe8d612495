/*
 * courier.h
 *	  Processes that write for idle listeners.
 */
#ifndef FASTNOTIFY_COURIER_H
#define FASTNOTIFY_COURIER_H

#include "base/module.h"

extern const Module courier_module;
extern const Participant courier_participant;

extern void couriers_note_setting(int value, void *extra);

#endif
