/*
 * listen_table.h
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#ifndef FASTNOTIFY_LISTEN_TABLE_H
#define FASTNOTIFY_LISTEN_TABLE_H

#include "utils/hsearch.h"

#include "base/message.h"
#include "store/stream.h"

/* The ways of listening on a channel, which can be combined. */
#define LISTEN_NATIVE 0x1	/* fastnotify_listen() or fastnotify_listen_prefix() */
#define LISTEN_CORE 0x2		/* LISTEN, which core also serves */
#define LISTEN_RECOVERY 0x4 /* LISTEN during recovery, which core refuses */
#define LISTEN_ANY (LISTEN_NATIVE | LISTEN_CORE | LISTEN_RECOVERY)

/* Those that get by the fast path even what is sent through core. */
#define LISTEN_FAST (LISTEN_NATIVE | LISTEN_RECOVERY)

typedef struct Listen
{
	ChannelKey key;
	uint8 kinds;	  /* committed */
	uint8 next_kinds; /* if the transaction commits */
	bool touched;
	struct Listen *next_touched;
	Oid role;	   /* whose rights it depends on */
	Oid next_role; /* if the transaction commits */
	uint64 start;  /* the first stamp to accept */

	/* Does it hear copies, and from which stamp?  See beside_core.c. */
	bool hears_copies;
	uint64 copies_start;
	Registration *registration;

	/* Only in a table of ended listens. */
	uint64 until;			/* a stamp taken by the transaction that ended it */
	struct Listen *earlier; /* the one of this key that ended before */
} Listen;

/* All zeroes is an empty table. */
typedef struct ListenTable
{
	MemoryContext context;
	HTAB *hash;
	int prefixes;
	bool has_grown;
} ListenTable;

extern Listen *listen_table_find(const ListenTable *table, const ChannelKey *key);
extern Listen *listen_table_find_name(const ListenTable *table, Span name, bool is_prefix);
extern const Listen *listen_table_next_match(const ListenTable *table, Span channel, int *step);
extern Listen *listen_table_enter(ListenTable *table, const ChannelKey *key);
extern void listen_table_remove(ListenTable *table, Listen *listen);
extern void listen_table_clear(ListenTable *table);
extern void listen_table_add_ended(ListenTable *ended, const Listen *listen, uint64 until);
extern bool listen_table_hears(const ListenTable *table, const ListenTable *ended,
							   const Message *message, uint64 stamp);

#endif
