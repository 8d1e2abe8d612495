/*
 * writes.c
 *	  Reports every write that a process makes to shared memory.
 *
 * The driver preloads this into a scratch server, and sends SIGRTMIN to the
 * processes that it wants to follow.  Such a process makes its shared memory
 * read-only.  Each write then faults: the handler appends a Record to the file
 * $BENCH_TRACE, opens the page, and lets the processor execute one instruction,
 * after which the page is closed again.  So a lock that is taken and released
 * shows, though it leaves memory as it was.
 *
 * There is no way back, and a system call that writes to shared memory fails.
 * The server must have read what it needs before, and is discarded afterwards.
 */
#define _GNU_SOURCE
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define TRAP_FLAG 0x100 /* of x86-64, the only processor that this builds for */
#define PAGE_BYTES 4096
#define FRAMES 14
#define HANDLER_FRAMES 2 /* the handler and the signal's trampoline */
#define MAX_OPEN_PAGES 8 /* a write can span two, and be interrupted by a handler that writes */

/* driver/sharing.py reads these.  An address of 0 says that the process has begun to report. */
typedef struct Record
{
	uint64_t pid;
	void *address;
	void *frames[FRAMES];
} Record;

static int trace_fd;
static void *open_pages[MAX_OPEN_PAGES];
static int open_count;

static void
report(void *address, void *const *frames)
{
	Record record = {getpid(), address, {0}};

	for (int i = 0; frames && i < FRAMES; i++)
		record.frames[i] = frames[i];
	if (write(trace_fd, &record, sizeof(record)) != sizeof(record))
		abort();
}

static void
before_write(int number, siginfo_t *info, void *context)
{
	void *page = (void *) ((uintptr_t) info->si_addr / PAGE_BYTES * PAGE_BYTES);
	void *frames[HANDLER_FRAMES + FRAMES] = {0};

	if (info->si_code != SEGV_ACCERR || open_count == MAX_OPEN_PAGES)
	{
		signal(number, SIG_DFL); /* a real fault, which will now recur */
		return;
	}
	backtrace(frames, HANDLER_FRAMES + FRAMES);
	report(info->si_addr, frames + HANDLER_FRAMES);
	mprotect(page, PAGE_BYTES, PROT_READ | PROT_WRITE);
	open_pages[open_count++] = page;
	((ucontext_t *) context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static void
after_write(int number, siginfo_t *info, void *context)
{
	(void) number;
	(void) info;
	while (open_count > 0)
		mprotect(open_pages[--open_count], PAGE_BYTES, PROT_READ);
	((ucontext_t *) context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static void
handle(int number, void (*handler)(int, siginfo_t *, void *))
{
	struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};

	sigfillset(&action.sa_mask);
	sigaction(number, &action, NULL);
}

/* Begins to report.  The driver signals only idle processes, so stdio is safe here. */
static void
begin(int number, siginfo_t *info, void *context)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	uintptr_t start;
	uintptr_t end;
	char access[5];

	(void) number;
	(void) info;
	(void) context;
	if (maps == NULL)
		abort();
	handle(SIGSEGV, before_write);
	handle(SIGTRAP, after_write);
	while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3)
	{
		if (access[1] == 'w' && access[3] == 's')
			mprotect((void *) start, end - start, PROT_READ);
	}
	fclose(maps);
	report(NULL, NULL);
}

__attribute__((constructor)) static void
initialize(void)
{
	const char *path = getenv("BENCH_TRACE");
	void *frame;

	if (path == NULL)
		return;
	trace_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	backtrace(&frame, 1); /* loads the unwinder, which a handler must not do */
	handle(SIGRTMIN, begin);
}
