/*
 * listens.h
 *	  What this backend listens on.
 */
#ifndef FASTNOTIFY_LISTENS_H
#define FASTNOTIFY_LISTENS_H

#include "nodes/pg_list.h"

#include "base/message.h"

/* The ways of listening on a channel, which can be combined. */
#define LISTEN_NATIVE 0x1	/* fastnotify_listen() or fastnotify_listen_prefix() */
#define LISTEN_CORE 0x2		/* LISTEN, which core also serves */
#define LISTEN_RECOVERY 0x4 /* LISTEN during recovery, which core refuses */
#define LISTEN_ANY (LISTEN_NATIVE | LISTEN_CORE | LISTEN_RECOVERY)

/* Those that get by the fast path even what is sent through core. */
#define LISTEN_FAST (LISTEN_NATIVE | LISTEN_RECOVERY)

extern void listens_stage_listen(const ChannelKey *key, int kind, const char *group);
extern void listens_stage_unlisten(const ChannelKey *key, int kinds);
extern bool listens_are_staged(void);
extern void listens_rollback(SubTransactionId subid);
extern void listens_prepare(void);
extern void listens_finish(bool committed);

extern bool listens_exist(int kinds);
extern int listens_kinds(Span channel);
extern List *listens_channels(int kinds);
extern bool listens_changed_since(uint64 epoch);
extern void listens_forget_ended(void);
extern bool listens_accept(const Message *message, uint64 epoch);

#endif
