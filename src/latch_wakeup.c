/*
 * latch_wakeup.c
 *	  The listener's state machine: IDLE -> SIGNALLED -> PROCESSING -> IDLE.
 *
 * The state is two bits of one word; with neither set, the listener is IDLE.
 * A sender sets SIGNALLED whatever the state is, and wakes the listener only if
 * it was IDLE.  If it was PROCESSING, the listener's compare-and-swap back to
 * IDLE fails, and it goes round again.
 *
 * Every change of the word is an atomic read-modify-write, which sees all that came
 * before the previous one: either the listener sees the work that a sender made
 * available, or the sender sees the listener IDLE.  BY_SIGNAL is in the same word so
 * that the same holds for the choice between the latch and the signal.
 *
 * So is the loan of the listener's socket, which names a courier's office.  A sender
 * that finds the listener IDLE and lent marks it in that office's doorbell, and wakes
 * the courier.  The courier goes from SIGNALLED to CARRIED and back, as the listener
 * would through PROCESSING.  Either side may end the loan at any time; whoever does
 * looks at SIGNALLED afterwards, since its sender may have rung in vain.
 *
 * A listener that cannot lend its socket makes a loan of its wakeup only.  A sender
 * with many to wake then rings, and the courier sets the listener's latch for it.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "storage/sinval.h"

#include "base/barrier.h"
#include "base/compat.h"
#include "base/counters.h"
#include "base/shared.h"
#include "latch_wakeup.h"
#include "store/doorbell.h"

#define SIGNALLED 0x1  /* set by anyone, cleared by whoever begins a round */
#define PROCESSING 0x2 /* changed by the listener only */
#define BY_SIGNAL 0x4  /* likewise */
#define CARRIED 0x8	   /* changed by a courier only, and set only during a loan */

/* These bits are set by the listener, and cleared by it or by that office's courier. */
#define LENT 0xff00
#define WAKEUP_ONLY 0x10
#define LOAN (LENT | WAKEUP_ONLY)
#define LENT_TO(office) ((uint32) ((office) + 1) << 8)
#define OFFICE_IN(state) ((int) (((state) &LENT) >> 8) - 1)

/* How many listeners a sender wakes itself before it leaves those that allow it to a courier. */
#define OWN_WAKEUPS 2

/*
 * The listener writes pid and latch before it can be found in the registry.  A
 * late sender may wake the next holder of the slot, which does no harm.
 */
typedef union Sleeper
{
	struct
	{
		pg_atomic_uint32 state;
		int pid; /* zero if the backend does not listen */
		Latch *latch;
	};
	char pad[PG_CACHE_LINE_SIZE];
} Sleeper;

static Sleeper *sleepers;

static Sleeper *me;
static uint32 my_mode; /* BY_SIGNAL or zero */
static int my_office = NO_OFFICE;

/* What a sender has seen since wakeup_defer(). */
static int own_wakeups = -1; /* -1 after wakeup_flush() */
static bool is_ahead;		 /* had some listener yet to deliver an earlier transaction? */
static bool was_ahead;		 /* likewise, the time before */

static void
set_up_shmem(bool is_new)
{
	sleepers = shared_struct("fastnotify states", MaxBackends * sizeof(Sleeper));
	if (!is_new)
		return;
	for (int i = 0; i < MaxBackends; i++)
	{
		pg_atomic_init_u32(&sleepers[i].state, 0);
		sleepers[i].pid = 0;
	}
}

/*
 * Puts off waking couriers until wakeup_flush(), so that each finds all of a sender's marks at
 * once.  Nothing in between may fail.
 */
void
wakeup_defer(void)
{
	own_wakeups = 0;
	was_ahead = is_ahead;
	is_ahead = false;
	doorbells_defer(true);
}

void
wakeup_flush(void)
{
	own_wakeups = -1;
	doorbells_defer(false);
}

static void
wake_listener(int backend, uint32 state)
{
	Sleeper *sleeper = &sleepers[backend];
	int pid = sleeper->pid;

	if (!(state & BY_SIGNAL))
		SetLatch(sleeper->latch);
	else if (pid != 0)
		SendProcSignal(pid, PROCSIG_CATCHUP_INTERRUPT, server_backend_id(backend));
}

/*
 * Tells whether a courier should wake the rest of this sender's listeners.  The detour delays
 * them, so it pays only if more is coming: then each wakeup finds several transactions.
 */
static bool
wants_relay(void)
{
	return own_wakeups >= OWN_WAKEUPS && (is_ahead || was_ahead);
}

/*
 * Signals a listener, and wakes it or its courier if it was IDLE.  That is a system call,
 * so the caller holds no lock.
 */
void
wakeup_send(int backend)
{
	Sleeper *sleeper = &sleepers[backend];
	uint32 before = pg_atomic_fetch_or_u32(&sleeper->state, SIGNALLED);

	/* A backend looks at its own state before it sleeps. */
	if ((before & (SIGNALLED | PROCESSING | CARRIED)) || sleeper == me)
	{
		counter_add(COUNTER_WAKEUPS_SAVED, 1);
		is_ahead |= sleeper != me;
		return;
	}

	counter_add(COUNTER_WAKEUPS, 1);
	if (before & BY_SIGNAL)
		counter_add(COUNTER_WAKEUPS_BY_SIGNAL, 1);
	if ((before & LENT) && (!(before & WAKEUP_ONLY) || wants_relay()))
	{
		doorbell_ring(OFFICE_IN(before), backend);
		return;
	}
	own_wakeups += own_wakeups >= 0;
	wake_listener(backend, before);
}

/* Makes a listener that waits for its latch go round its loop, whether it is lent or not. */
void
wakeup_nudge(int backend)
{
	SetLatch(sleepers[backend].latch);
}

/*
 * Signals every listener, and wakes its own backend even if it is lent.  The caller needs no
 * backend number.  Cannot fail.
 */
void
wakeup_all(void)
{
	pg_memory_barrier();
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		if (sleepers[backend].pid == 0)
			continue;
		pg_read_barrier();
		wake_listener(backend, pg_atomic_fetch_or_u32(&sleepers[backend].state, SIGNALLED));
	}
}

const char *
wakeup_state_name(int backend)
{
	uint32 state = pg_atomic_read_u32(&sleepers[backend].state);

	if (state & (PROCESSING | CARRIED))
		return "processing";
	return (state & SIGNALLED) ? "signalled" : "idle";
}

/* Returns the office to which a backend has lent its socket, or NO_OFFICE. */
int
wakeup_lent_to(int backend)
{
	uint32 state = pg_atomic_read_u32(&sleepers[backend].state);

	return (state & WAKEUP_ONLY) ? NO_OFFICE : OFFICE_IN(state);
}

/* Makes this backend an IDLE listener that is woken by signal. */
void
wakeup_attach(void)
{
	me = &sleepers[my_backend_number()];
	me->latch = &MyProc->procLatch;
	pg_write_barrier();
	me->pid = MyProcPid;
	my_mode = BY_SIGNAL;
	pg_atomic_exchange_u32(&me->state, my_mode);

	/* Either wakeup_all() sees our pid, or we see the change that it announces. */
	barrier_after_atomic();
}

/* Says that this backend no longer listens, if it did. */
void
wakeup_detach(void)
{
	if (me != NULL)
		me->pid = 0;
}

bool
wakeup_pending(void)
{
	return (pg_atomic_read_u32(&me->state) & SIGNALLED) != 0;
}

bool
wakeup_begin(void)
{
	Assert(!(pg_atomic_read_u32(&me->state) & (PROCESSING | LENT | CARRIED)));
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

/*
 * For a timer's handler, which the server follows by setting the latch.  That is not enough for a
 * backend that senders wake by signal: it runs only when it sees a catchup interrupt, so raise one.
 */
void
wakeup_self_by_signal(void)
{
	if (wakeup_is_by_signal())
		catchupInterruptPending = true;
}

/* Makes a loan to an office's courier.  Returns false if the listener is not IDLE. */
bool
wakeup_lend(int office, bool with_socket)
{
	uint32 idle = 0;

	Assert(!wakeup_is_by_signal());
	return pg_atomic_compare_exchange_u32(&me->state, &idle,
										  LENT_TO(office) | (with_socket ? 0 : WAKEUP_ONLY));
}

/*
 * Ends the loan, if the courier has not.  Returns false while the courier still has its claim;
 * it then sets the latch when it lets go.  Safe in a signal handler.
 */
bool
wakeup_recall(void)
{
	return !(pg_atomic_fetch_and_u32(&me->state, ~LOAN) & CARRIED);
}

/* Makes this process the one that an office's doorbell wakes. */
void
wakeup_attach_courier(int office)
{
	my_office = office;
	doorbell_attach(office);
}

/* Wakes a listener that has lent only its wakeup, if it is SIGNALLED.  Returns whether it did. */
bool
wakeup_relay(int backend)
{
	uint32 state = pg_atomic_read_u32(&sleepers[backend].state);

	if (!(state & WAKEUP_ONLY) || !(state & SIGNALLED))
		return false;
	SetLatch(sleepers[backend].latch);
	return true;
}

/* Begins a round for a listener, if it is SIGNALLED and lent to this courier. */
bool
wakeup_claim(int backend)
{
	uint32 expected = LENT_TO(my_office) | SIGNALLED;

	return pg_atomic_compare_exchange_u32(&sleepers[backend].state, &expected,
										  LENT_TO(my_office) | CARRIED);
}

/* Ends the round that wakeup_claim() began. */
void
wakeup_release(int backend, Release how)
{
	Sleeper *sleeper = &sleepers[backend];
	uint32 clear = CARRIED | (how == RELEASE_TO_LISTENER ? LENT : 0);
	uint32 state;

	Assert(pg_atomic_read_u32(&sleeper->state) & CARRIED);
	if (how != RELEASE_DONE)
		pg_atomic_fetch_or_u32(&sleeper->state, SIGNALLED);
	state = pg_atomic_fetch_and_u32(&sleeper->state, ~clear) & ~clear;

	if (!(state & LENT))
		SetLatch(sleeper->latch);
	else if ((state & SIGNALLED) && how != RELEASE_PAUSED)
		doorbell_ring(my_office, backend);
}

/* Ends a listener's loan if it is to this courier, which has no claim on it. */
void
wakeup_revoke(int backend)
{
	Sleeper *sleeper = &sleepers[backend];
	uint32 state = pg_atomic_read_u32(&sleeper->state);

	do
	{
		if ((state & LENT) == 0 || OFFICE_IN(state) != my_office)
			return;
		Assert(!(state & CARRIED));
	} while (!pg_atomic_compare_exchange_u32(&sleeper->state, &state, state & ~LOAN));

	if (state & SIGNALLED)
		SetLatch(sleeper->latch);
}

const Module wakeup_module = {.set_up_shmem = set_up_shmem};
