/*
 * listener_info.c
 *	  What a listening backend tells others about itself.
 *
 * Each backend has one word, which only it writes.  The views need no ordering.
 * DROP EXTENSION gets its ordering from the lock that extension_lock() takes.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/shared.h"
#include "session/listener_info.h"

typedef union InfoWord
{
	ListenerInfo info;
	uint64 bits;
} InfoWord;

StaticAssertDecl(sizeof(InfoWord) == sizeof(uint64), "ListenerInfo must fit in one word");

typedef union PaddedWord
{
	pg_atomic_uint64 word;
	char pad[PG_CACHE_LINE_SIZE];
} PaddedWord;

static PaddedWord *words;
static InfoWord mine;

static void
set_up_shmem(bool is_new)
{
	words = shared_struct("fastnotify listeners", MaxBackends * sizeof(PaddedWord));
	for (int i = 0; i < MaxBackends && is_new; i++)
		pg_atomic_init_u64(&words[i].word, 0);
}

void
listener_info_set_listens(uint32 channels, bool also_core, bool needs_extension)
{
	mine.info.channels = channels;
	mine.info.also_core = also_core;
	mine.info.needs_extension = needs_extension;
	pg_atomic_write_u64(&words[my_backend_number()].word, mine.bits);
}

void
listener_info_set_in_block(bool in_block)
{
	mine.info.in_block = in_block;
	pg_atomic_write_u64(&words[my_backend_number()].word, mine.bits);
}

ListenerInfo
listener_info(int backend)
{
	InfoWord word = {.bits = pg_atomic_read_u64(&words[backend].word)};

	return word.info;
}

const Module listener_info_module = {.set_up_shmem = set_up_shmem};
