/*
 * fastnotify_close.c
 *	  For tests, through LD_PRELOAD: makes close() fail for the queue's files.
 *
 * While the current directory has a file "close_fails", closing a queue file that
 * is open for writing reports a full disk.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool
must_fail(int file)
{
	char link[64];
	char path[4096] = "";

	if ((fcntl(file, F_GETFL) & O_ACCMODE) != O_WRONLY || access("close_fails", F_OK) != 0)
		return false;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
	return readlink(link, path, sizeof(path) - 1) > 0 &&
		   strstr(path, "pgsql_tmp.fastnotify") != NULL;
}

__attribute__((visibility("default"))) int
close(int file)
{
	int saved_errno = errno;
	bool fails = must_fail(file);

	errno = saved_errno;
	if (syscall(SYS_close, file) != 0)
		return -1;
	if (fails)
		errno = ENOSPC;
	return fails ? -1 : 0;
}
