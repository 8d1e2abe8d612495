/*
 * privilege.h
 *	  Privileges on channels.
 */
#ifndef FASTNOTIFY_PRIVILEGE_H
#define FASTNOTIFY_PRIVILEGE_H

#include "base/module.h"

extern const Module privilege_module;
extern const Participant privilege_participant;

#endif
