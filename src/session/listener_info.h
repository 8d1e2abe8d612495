/*
 * listener_info.h
 *	  What a listening backend tells others about itself.
 */
#ifndef FASTNOTIFY_LISTENER_INFO_H
#define FASTNOTIFY_LISTENER_INFO_H

#include "base/module.h"

typedef struct ListenerInfo
{
	uint32 channels;
	bool also_core;
	bool needs_extension; /* would miss pg_notify() without it */
	bool in_block;		  /* was in a transaction block at its last ReadyForQuery */
} ListenerInfo;

extern const Module listener_info_module;
extern void listener_info_set_listens(uint32 channels, bool also_core, bool needs_extension);
extern void listener_info_set_in_block(bool in_block);
extern ListenerInfo listener_info(int backend);

#endif
