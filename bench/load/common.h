/*
 * common.h
 *	  Options and small utilities of the load generator.
 */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NS_PER_SECOND 1000000000LL

/* Given as name=value arguments.  Load, in driver/model.py, describes them. */
typedef struct Options
{
	const char *address;		/* socket path, or port on 127.0.0.1 */
	const char *listen_address; /* the same, for listeners */
	const char *protocol;
	const char *settings;
	const char *mode;
	const char *prefix;
	const char *send;
	const char *listen;
	const char *fetch;
	const char *wait;
	const char *chore_setup;
	const char *chore;
	const char *chore_undo;
	int tls;
	int senders;
	int listeners;
	int idle;
	int chores;
	int fresh_channels;
	int channels;
	int audience;
	int batch;
	int payload;
	int pad_in_sql;
	int ordered;
	int rate;
	int window;
	int fetch_size;
	int fetch_pause_us;
	int latency;
} Options;

extern Options options;

extern void parse_options(int argc, char **argv);
extern _Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
extern void *allocate(size_t count, size_t size);
extern void *resize(void *memory, size_t size);
extern int64_t clock_ns(void);

#endif
