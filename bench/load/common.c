/*
 * common.c
 *	  Options and small utilities of the load generator.
 */
#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

Options options;

static const struct
{
	const char *name;
	const char **text;
	int *number;
} option_table[] = {
	{"address", &options.address, NULL},
	{"listen_address", &options.listen_address, NULL},
	{"protocol", &options.protocol, NULL},
	{"settings", &options.settings, NULL},
	{"mode", &options.mode, NULL},
	{"prefix", &options.prefix, NULL},
	{"send", &options.send, NULL},
	{"listen", &options.listen, NULL},
	{"fetch", &options.fetch, NULL},
	{"wait", &options.wait, NULL},
	{"chore_setup", &options.chore_setup, NULL},
	{"chore", &options.chore, NULL},
	{"chore_undo", &options.chore_undo, NULL},
	{"tls", NULL, &options.tls},
	{"senders", NULL, &options.senders},
	{"listeners", NULL, &options.listeners},
	{"idle", NULL, &options.idle},
	{"chores", NULL, &options.chores},
	{"fresh_channels", NULL, &options.fresh_channels},
	{"channels", NULL, &options.channels},
	{"audience", NULL, &options.audience},
	{"batch", NULL, &options.batch},
	{"payload", NULL, &options.payload},
	{"pad_in_sql", NULL, &options.pad_in_sql},
	{"ordered", NULL, &options.ordered},
	{"rate", NULL, &options.rate},
	{"window", NULL, &options.window},
	{"fetch_size", NULL, &options.fetch_size},
	{"fetch_pause_us", NULL, &options.fetch_pause_us},
	{"latency", NULL, &options.latency},
};

static const char *
find_argument(int argc, char **argv, const char *name)
{
	size_t length = strlen(name);

	for (int i = 1; i < argc; i++)
	{
		if (strncmp(argv[i], name, length) == 0 && argv[i][length] == '=')
			return argv[i] + length + 1;
	}
	die("option \"%s\" is missing", name);
}

/* The defaults live in the driver, which passes every option. */
void
parse_options(int argc, char **argv)
{
	int count = (int) (sizeof(option_table) / sizeof(option_table[0]));

	for (int i = 0; i < count; i++)
	{
		const char *value = find_argument(argc, argv, option_table[i].name);

		if (option_table[i].text)
			*option_table[i].text = value;
		else
			*option_table[i].number = atoi(value);
	}
	if (argc - 1 != count)
		die("unknown or repeated option");
}

void
die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	exit(1);
}

void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (memory == NULL)
		die("out of memory");
	return memory;
}

void *
resize(void *memory, size_t size)
{
	void *resized = realloc(memory, size);

	if (resized == NULL)
		die("out of memory");
	return resized;
}

int64_t
clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}
