/*
 * list_hint.h
 *	  A file that tells a starting standby which channels to expect.
 */
#ifndef FASTNOTIFY_LIST_HINT_H
#define FASTNOTIFY_LIST_HINT_H

#include "base/channel_list.h"

extern void list_hint_write(const char *list);
extern void list_hint_read(char list[CHANNEL_LIST_SIZE]);

#endif
