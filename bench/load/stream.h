/*
 * stream.h
 *	  A connection's bytes, over a Unix socket, TCP or TLS.
 */
#ifndef BENCH_STREAM_H
#define BENCH_STREAM_H

#include <openssl/ssl.h>

#include "common.h"

typedef struct Stream
{
	int fd;
	SSL *ssl;
} Stream;

extern void stream_open(Stream *stream, const char *address);
extern void stream_start_tls(Stream *stream);
extern void stream_close(Stream *stream);
extern void stream_write(Stream *stream, const char *data, size_t length);
extern size_t stream_read(Stream *stream, char *data, size_t room);
extern bool stream_has_more(const Stream *stream);

#endif
