/*
 * listen_table.h
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#ifndef FASTNOTIFY_LISTEN_TABLE_H
#define FASTNOTIFY_LISTEN_TABLE_H

#include "utils/hsearch.h"

#include "base/length_set.h"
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
	bool hears_copies; /* see beside_core.c */
	union
	{
		struct Listen *next_touched;
		uint64
			until; /* in a table of ended listens: a stamp taken by the transaction that ended it */
	};
	Oid role;			 /* whose rights it depends on */
	Oid next_role;		 /* if the transaction commits */
	uint64 start;		 /* the first stamp to accept */
	uint64 copies_start; /* likewise for copies, if it hears those */
	Registration *registration;
	struct Listen *earlier; /* in a table of ended listens: the one of this key that ended before */
	char short_name[MAX_SHORT_NAME + 1]; /* the key's name; a long one is in the table's context */
} Listen;

/* All zeroes is an empty table. */
typedef struct ListenTable
{
	MemoryContext context;
	HTAB *hash;
	int prefixes;
	LengthSet prefix_lengths; /* of all that it has had since it last had none */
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
