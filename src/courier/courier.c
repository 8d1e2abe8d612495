/*
 * courier.c
 *	  The background worker that writes to the sockets of idle listeners.
 *
 * Waking a listener's own backend costs a process switch for each delivery.  A courier is
 * woken once for any number of listeners.  It is only ever a shortcut: whatever it cannot
 * do, and all that is left when it exits, it hands back by waking the listener.
 *
 * The first listener starts it, and it leaves soon after the last one.  It also leaves when worker
 * slots run short, since others cannot do without theirs.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/ilist.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/barrier.h"
#include "base/compat.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "base/worker_slots.h"
#include "courier/carry.h"
#include "courier/courier.h"
#include "courier/offer.h"
#include "latch_wakeup.h"
#include "store/doorbell.h"
#include "store/tidy.h"

/* In milliseconds: how long a courier stays with nobody listening, in case someone returns. */
#define LINGER 2000

/* In milliseconds: how long nobody tries again where no courier can work. */
#define RETRY_INTERVAL (10 * 60 * 1000)

/* In milliseconds: how long nobody tries again after a courier has given up its worker slot. */
#define ABSENCE 5000

/* Descriptors that are left free for the server's own use, such as reading its settings. */
#define SPARE_DESCRIPTORS 32

/* From this many listeners on, it matters whether their clients read while we write. */
#define WIDE_FAN_OUT 24

/* In microseconds: a client that was waiting for our processor gives it back sooner than this. */
#define LONG_YIELD 200

/* After a long yield, there is none for so many times as long. */
#define YIELD_PENALTY 200

#define NOBODY (-1)

/* What the courier keeps for a backend number. */
typedef struct Client
{
	uint64 ticket; /* zero if there is no socket */
	pgsocket socket;
	Pause pause;
	dlist_node link; /* in "paused", while pause.until is set */
} Client;

PGDLLEXPORT void fastnotify_courier_main(Datum arg);

static int office_number;
static Office *office;

static Client *clients;
static int room;									  /* for more sockets */
static dlist_head paused = DLIST_STATIC_INIT(paused); /* the first to end is first */
static int claimed = NOBODY;

/* Of the current pass over the marks. */
static int visits;
static bool is_fan_out;

static void
set_room(int sockets)
{
	room = sockets;
	pg_atomic_write_u32(&office->has_room, room > 0);
}

/*
 * Raises our limit of descriptors as far as needed and allowed, and returns how many sockets we can
 * hold.  The free ones must be counted: under io_uring, a process inherits one for each other.
 */
static int
make_room(void)
{
	int wanted = MaxBackends + SPARE_DESCRIPTORS;
	int unused = 0;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		elog(ERROR, "getrlimit failed: %m");
	if (limit.rlim_cur != RLIM_INFINITY)
	{
		struct rlimit raised = limit;

		raised.rlim_cur = Min(limit.rlim_cur + wanted, limit.rlim_max);
		if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
			limit = raised;
	}

	for (int file = 0; (rlim_t) file < limit.rlim_cur && unused < wanted; file++)
		unused += fcntl(file, F_GETFD) < 0;
	return unused - SPARE_DESCRIPTORS;
}

static void
close_client(Client *client)
{
	if (client->ticket == 0)
		return;
	closesocket(client->socket);
	if (client->pause.until != 0)
		dlist_delete(&client->link);
	*client = (Client){0};
	set_room(room + 1);
}

/* Keeps an offered socket if it is still on offer and there is room, and otherwise closes it. */
static void
consider_offer(Offer offer, pgsocket socket)
{
	if (offer.backend >= 0 && offer.backend < MaxBackends &&
		pg_atomic_read_u64(&loan_at(offer.backend)->ticket) == offer.ticket)
	{
		Client *client = &clients[offer.backend];

		close_client(client);
		if (socket != PGINVALID_SOCKET && room > 0)
		{
			*client = (Client){.ticket = offer.ticket, .socket = socket};
			set_room(room - 1);
			return;
		}

		set_room(0);
		pg_atomic_compare_exchange_u64(&loan_at(offer.backend)->ticket, &offer.ticket, 0);
		if (offer.backend != claimed)
			wakeup_revoke(offer.backend);
	}
	if (socket != PGINVALID_SOCKET)
		closesocket(socket);
}

static bool
has_socket_of(int backend)
{
	uint64 ticket = clients[backend].ticket;

	return ticket != 0 && ticket == pg_atomic_read_u64(&loan_at(backend)->ticket);
}

/* Closes a backend's socket if it was withdrawn, and takes in all that have been offered. */
static void
update_sockets(int backend)
{
	Offer offer;
	pgsocket socket;

	if (!has_socket_of(backend))
		close_client(&clients[backend]);
	while (offer_receive(&offer, &socket))
	{
		test_step("courier-received");
		consider_offer(offer, socket);
	}
}

/* Ends a client's pause, if any, with this round.  Returns whether another begins. */
static bool
pause_client(Client *client, const Round *round)
{
	if (client->pause.until != 0)
		dlist_delete(&client->link);
	if (!pause_after(&client->pause, round))
		return false;
	dlist_push_tail(&paused, &client->link);
	return true;
}

/* Makes a round for the claimed listener, and returns how to release it. */
static Release
serve(void)
{
	Client *client = &clients[claimed];
	Round round = {0};
	Carried carried;

	test_step("courier-claimed");
	if (!has_socket_of(claimed))
		update_sockets(claimed);
	if (!has_socket_of(claimed))
		return RELEASE_TO_LISTENER;

	carried = carry(loan_at(claimed), client->socket, &round);

	if (carried == CARRIED_ALL)
		return pause_client(client, &round) ? RELEASE_PAUSED : RELEASE_DONE;

	/* A reader that is behind has no use for a pause. */
	pause_client(client, &(Round){0});
	return carried == CARRIED_SOME ? RELEASE_UNFINISHED : RELEASE_TO_LISTENER;
}

/*
 * Lets whoever waits for this processor run.  The kernel tends to queue a local client behind
 * the process that woke it, where it would read nothing until the end of a fan-out, even with
 * another processor idle.  Once it has run and slept, it is woken on that one.  On a busy server
 * this only loses the processor to others, so it is done rarely there.
 */
static void
make_way(void)
{
	static TimestampTz not_before;
	TimestampTz start = GetCurrentTimestamp();
	int64 length;

	if (start < not_before)
		return;
	(void) sched_yield();
	length = GetCurrentTimestamp() - start;
	if (length > LONG_YIELD)
		not_before = start + length * YIELD_PENALTY;
}

static void
release(Release how)
{
	wakeup_release(claimed, how);
	claimed = NOBODY;
	single_writer_add(&office->rounds, 1);
}

/* Attends to a backend that has rung or been rung for, or whose pause is over. */
static void
visit(int backend)
{
	/* Early in a fan-out, and once more for a client that was not yet awake. */
	if (is_fan_out && (visits == 1 || visits == 8))
		make_way();
	visits++;

	if (wakeup_claim(backend))
	{
		claimed = backend;
		single_writer_add(&office->rounds, 1);
		release(serve());
	}
	else
	{
		pause_client(&clients[backend], &(Round){0});

		/* A listener that has offered a socket before may have rung about that too. */
		if (!wakeup_relay(backend) || clients[backend].ticket != 0 ||
			pg_atomic_read_u64(&loan_at(backend)->ticket) != 0)
			update_sockets(backend);
	}
}

/*
 * Marks the clients whose pause is over for a visit.  Returns the first pause that goes on, or
 * NULL.
 */
static const Pause *
mark_ended_pauses(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &paused)
	{
		Client *client = dlist_container(Client, link, iter.cur);

		if (!pause_is_over(&client->pause))
			return &client->pause;
		doorbell_ring(office_number, client - clients);
	}
	return NULL;
}

/*
 * Hands everything back to the listeners.  The shift is closed first, with a full barrier:
 * a listener that lends too late to be revoked here sees that, and takes its socket back.
 */
static void
leave_office(int code, Datum arg)
{
	if (shift_is_open(pg_atomic_read_u64(&office->shift)))
		pg_atomic_add_fetch_u64(&office->shift, 1);
	barrier_after_atomic();
	if (claimed != NOBODY)
		release(RELEASE_TO_LISTENER);
	for (int backend = 0; backend < MaxBackends; backend++)
		wakeup_revoke(backend);
	offers_close();
	pg_atomic_exchange_u32(&office->pid, 0);
}

/* Takes the office and opens a shift, or exits. */
static void
enter_office(void)
{
	uint32 vacant = 0;

	office = office_at(office_number);
	if (!pg_atomic_compare_exchange_u32(&office->pid, &vacant, MyProcPid))
		proc_exit(0);
	on_shmem_exit(leave_office, 0);

	if (!offers_open(office_number))
	{
		office_delay_start(office, RETRY_INTERVAL);
		proc_exit(0);
	}
	clients = palloc0(MaxBackends * sizeof(Client));
	set_room(make_room());
	wakeup_attach_courier(office_number);
	test_step("courier-started");

	pg_atomic_write_u64(&office->next_start, 0);
	pg_atomic_add_fetch_u64(&office->shift, 1);

	/* Either a listener sees the open shift, or we see that it wants a courier. */
	barrier_after_atomic();
	for (int backend = 0; backend < MaxBackends; backend++)
		if (loan_at(backend)->office == office_number)
			wakeup_nudge(backend);
}

/* On a server whose slots we cannot count, there is no courier, and an error now and then. */
static void
locate_worker_slots(void)
{
	PG_TRY();
	{
		worker_slots_locate();
	}
	PG_CATCH();
	{
		office_delay_start(office_at(office_number), RETRY_INTERVAL);
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/*
 * Waits for the latch.  Returns false if nobody has listened for a while.  The last listener to go
 * rings only if was_deserted is clear, so we must not sleep for good while it is set.
 */
static bool
sleep_until_rung(uint32 wait_event)
{
	int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH;
	bool was_deserted = pg_atomic_read_u32(&office->was_deserted);

	if (was_deserted || pg_atomic_read_u32(&office->listeners) == 0)
		events |= WL_TIMEOUT;
	if (WaitLatch(MyLatch, events, LINGER / 2, wait_event) == WL_TIMEOUT)
		return pg_atomic_exchange_u32(&office->was_deserted, false) ||
			   pg_atomic_read_u32(&office->listeners) > 0;

	/* A timer for each sleep would slow deliveries down. */
	if (was_deserted && pg_atomic_read_u32(&office->listeners) > 0)
		pg_atomic_exchange_u32(&office->was_deserted, false);
	return true;
}

void
fastnotify_courier_main(Datum arg)
{
	int offices = office_count();
	uint32 wait_event;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);
	wait_event = named_wait_event("FastnotifyCourierMain");
	office_number = DatumGetInt32(arg);
	if (office_number >= offices)
		proc_exit(0);
	locate_worker_slots();
	enter_office();

	for (;;)
	{
		const Pause *pause;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (office_count() != offices)
			proc_exit(0);
		if (!worker_slots_are_free(SPARE_WORKER_SLOTS))
		{
			office_delay_start(office, ABSENCE);
			proc_exit(0);
		}
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		if (catchupInterruptPending)
		{
			ProcessCatchupInterrupt();
			MemoryContextSwitchTo(TopMemoryContext);
		}

		visits = 0;
		is_fan_out = doorbell_count_marks(office_number) >= WIDE_FAN_OUT;
		doorbell_visit_marked(office_number, visit);
		if ((pause = mark_ended_pauses()) != NULL)
			pause_start_timer(pause);

		/* What was in memory at a peek may have gone to disk before it was consumed. */
		tidy_by_janitor();

		if (!sleep_until_rung(wait_event))
			proc_exit(0);
	}
}

/* The assign hook of fastnotify.couriers. */
void
couriers_note_setting(int value, void *extra)
{
	office_note_count(value);
}

const Module courier_module = {.set_up_shmem = office_set_up_shmem};

const Participant courier_participant = {.pre_commit = offices_note_new_worker};
