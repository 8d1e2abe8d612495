/*
 * alarm.h
 *	  Tells when history expires in a database that nobody is using.
 */
#ifndef FASTNOTIFY_ALARM_H
#define FASTNOTIFY_ALARM_H

#include "datatype/timestamp.h"

#include "base/module.h"

extern const Module alarm_module;

extern void alarm_set(TimestampTz time);
extern bool alarm_has_rung(void);

#endif
