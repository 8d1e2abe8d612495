/*
 * latch_wakeup.c
 *	  The listener's state machine: IDLE -> SIGNALLED -> PROCESSING -> IDLE.
 *
 * The state is two bits of one word; with neither set, the listener is IDLE.
 * A sender sets SIGNALLED whatever the state is, and wakes the listener only if
 * it was IDLE.  If it was PROCESSING, the listener's compare-and-swap back to
 * IDLE fails, and it goes round again.
 *
 * Every change of the word is an atomic read-modify-write, and so a full
 * barrier: either the listener sees the work that a sender made available, or
 * the sender sees the listener IDLE.  BY_SIGNAL is in the same word so that the
 * same holds for the choice between the latch and the signal.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/counters.h"
#include "latch_wakeup.h"

#define SIGNALLED 0x1  /* set by senders, cleared by the listener */
#define PROCESSING 0x2 /* changed by the listener only */
#define BY_SIGNAL 0x4  /* likewise */

/*
 * The listener writes pid and latch before it can be found in the registry.  A
 * late sender may wake the next holder of the slot, which does no harm.
 */
typedef union Sleeper
{
	struct
	{
		pg_atomic_uint32 state;
		int pid;
		Latch *latch;
	};
	char pad[PG_CACHE_LINE_SIZE];
} Sleeper;

static Sleeper *sleepers;
static Sleeper *me;
static uint32 my_mode; /* BY_SIGNAL or zero */

static void
wakeup_shmem_request(void)
{
	RequestAddinShmemSpace(mul_size(MaxBackends, sizeof(Sleeper)));
}

static void
wakeup_shmem_init(void)
{
	bool found;

	sleepers = ShmemInitStruct("fastnotify states", MaxBackends * sizeof(Sleeper), &found);
	for (int i = 0; i < MaxBackends && !found; i++)
		pg_atomic_init_u32(&sleepers[i].state, 0);
}

/*
 * Signals a listener, and wakes it if it was IDLE.  That is a system call, so the
 * caller holds no lock.
 */
void
wakeup_send(int backend)
{
	Sleeper *sleeper = &sleepers[backend];
	uint32 before = pg_atomic_fetch_or_u32(&sleeper->state, SIGNALLED);

	/* A backend looks at its own state before it sleeps. */
	if ((before & (SIGNALLED | PROCESSING)) || sleeper == me)
	{
		counter_add(COUNTER_WAKEUPS_SAVED, 1);
		return;
	}

	counter_add(COUNTER_WAKEUPS, 1);
	if (before & BY_SIGNAL)
	{
		counter_add(COUNTER_WAKEUPS_BY_SIGNAL, 1);
		SendProcSignal(sleeper->pid, PROCSIG_CATCHUP_INTERRUPT, server_backend_id(backend));
	}
	else
		SetLatch(sleeper->latch);
}

const char *
wakeup_state_name(int backend)
{
	uint32 state = pg_atomic_read_u32(&sleepers[backend].state);

	if (state & PROCESSING)
		return "processing";
	return (state & SIGNALLED) ? "signalled" : "idle";
}

/* Makes this backend an IDLE listener that is woken by signal. */
void
wakeup_attach(void)
{
	me = &sleepers[my_backend_number()];
	me->pid = MyProcPid;
	me->latch = &MyProc->procLatch;
	my_mode = BY_SIGNAL;
	pg_atomic_exchange_u32(&me->state, my_mode);
}

bool
wakeup_pending(void)
{
	return (pg_atomic_read_u32(&me->state) & SIGNALLED) != 0;
}

bool
wakeup_begin(void)
{
	Assert(!(pg_atomic_read_u32(&me->state) & PROCESSING));
	if (!wakeup_pending())
		return false;
	pg_atomic_exchange_u32(&me->state, PROCESSING | my_mode);
	return true;
}

/* Asks for another round, after the listener has looked at its client. */
void
wakeup_again(void)
{
	pg_atomic_fetch_or_u32(&me->state, SIGNALLED);
}

void
wakeup_finish(void)
{
	uint32 expected = PROCESSING | my_mode;

	Assert(pg_atomic_read_u32(&me->state) & PROCESSING);
	if (!pg_atomic_compare_exchange_u32(&me->state, &expected, my_mode))
		pg_atomic_exchange_u32(&me->state, SIGNALLED | my_mode);
}

void
wakeup_by_signal(bool on)
{
	if (on == wakeup_is_by_signal())
		return;
	my_mode = on ? BY_SIGNAL : 0;
	if (on)
		pg_atomic_fetch_or_u32(&me->state, BY_SIGNAL);
	else
		pg_atomic_fetch_and_u32(&me->state, ~BY_SIGNAL);
}

bool
wakeup_is_by_signal(void)
{
	return my_mode == BY_SIGNAL;
}

const Module wakeup_module = {.shmem_request = wakeup_shmem_request,
							  .shmem_init = wakeup_shmem_init};
