/*
 * listen_table.h
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#ifndef FASTNOTIFY_LISTEN_TABLE_H
#define FASTNOTIFY_LISTEN_TABLE_H

#include "utils/hsearch.h"

#include "shmem_dir.h"

typedef struct Listen
{
	ChannelKey key;
	uint8 kinds;	  /* committed */
	uint8 next_kinds; /* if the transaction commits */
	bool touched;
	struct Listen *next_touched;
	uint64 since;		   /* the first epoch to accept */
	uint64 via_core_since; /* the same, for what is sent through core */
	Registration *registration;

	/* Only in a table of ended listens. */
	uint64 until;			/* an epoch taken by the transaction that ended it */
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
extern Listen *listen_table_enter(ListenTable *table, const ChannelKey *key);
extern void listen_table_remove(ListenTable *table, Listen *listen);
extern void listen_table_clear(ListenTable *table);
extern void listen_table_add_ended(ListenTable *ended, const Listen *listen, uint64 until);
extern bool listen_table_hears(const ListenTable *table, const ListenTable *ended,
							   const Message *message, uint64 epoch);

#endif
