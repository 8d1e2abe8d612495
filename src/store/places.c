/*
 * places.c
 *	  Keeps track of where an inbox has been read to, in each of its streams.
 *
 * The registrations that may have more to read are in a heap.  Those that have been read from are
 * in two lists, so that going back, marking and consuming cost what was read and no more.  All of
 * this is shared, so whichever process reads next goes on where the last one stopped.
 */
#include "postgres.h"

#include "store/places.h"

/* Puts the lowest key on top.  Of two copies of a message, one that is not held back goes first. */
static int
compare_nodes(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	const Registration *one = pairingheap_const_container(Registration, heap_node, a);
	const Registration *other = pairingheap_const_container(Registration, heap_node, b);
	int order = order_keys_compare(other->key, one->key);

	return order != 0 ? order : (other->tentative_for != 0) - (one->tentative_for != 0);
}

/* Makes a node the first child of another. */
static void
hang_below(pairingheap_node *parent, pairingheap_node *node)
{
	*node = (pairingheap_node){.next_sibling = parent->first_child, .prev_or_parent = parent};
	if (parent->first_child != NULL)
		parent->first_child->prev_or_parent = node;
	parent->first_child = node;
}

/*
 * Adds a registration to the heap, of which only the root is shared: its header has a
 * function pointer.
 *
 * A node may hang below any that comes before it, so the one that was added last is tried first.
 * Streams that take turns then form a chain, and taking the top off that compares nothing.
 */
static void
places_add(Inbox *inbox, Registration *registration)
{
	pairingheap heap = {compare_nodes, NULL, inbox->heap};
	pairingheap_node *node = &registration->heap_node;

	if (inbox->last_added != NULL && compare_nodes(inbox->last_added, node, NULL) >= 0)
		hang_below(inbox->last_added, node);
	else
		pairingheap_add(&heap, node);
	inbox->heap = heap.ph_root;
	inbox->last_added = node;
}

void
places_remove(Inbox *inbox, Registration *registration)
{
	pairingheap heap = {compare_nodes, NULL, inbox->heap};

	pairingheap_remove(&heap, &registration->heap_node);
	inbox->heap = heap.ph_root;
	if (inbox->last_added == &registration->heap_node)
		inbox->last_added = NULL;
}

void
places_raise_top_key(Inbox *inbox, OrderKey key)
{
	Registration *top = places_top(inbox);

	top->key = key;
	if (top->heap_node.first_child != NULL)
	{
		places_remove(inbox, top);
		places_add(inbox, top);
	}
}

/* Moves the registrations that senders have unparked into the heap. */
void
places_take_arrivals(Inbox *inbox)
{
	Registration *arrival;

	Assert(LWLockHeldByMeInMode(&inbox->lock, LW_EXCLUSIVE));
	if (pg_atomic_read_u64(&inbox->intake.arrivals) == 0)
		return;
	arrival = (Registration *) (uintptr_t) pg_atomic_exchange_u64(&inbox->intake.arrivals, 0);
	while (arrival != NULL)
	{
		Registration *next = arrival->next_arrival;

		places_add(inbox, arrival);
		arrival = next;
	}
}

/* Notes that a registration has something to consume. */
void
places_note_ahead(Inbox *inbox, Registration *registration)
{
	if (registration->is_ahead)
		return;
	registration->is_ahead = true;
	registration->next_ahead = inbox->ahead;
	inbox->ahead = registration;
}

/* Notes that a registration has been read beyond its mark. */
void
places_note_unmarked(Inbox *inbox, Registration *registration)
{
	places_note_ahead(inbox, registration);
	if (registration->is_unmarked)
		return;
	registration->is_unmarked = true;
	registration->next_unmarked = inbox->unmarked;
	inbox->unmarked = registration;
}

/* Takes a registration out of the heap, if it is there.  The caller has the stream's exclusive lock. */
void
places_forget(Inbox *inbox, Registration *registration)
{
	Assert(LWLockHeldByMeInMode(stream_lock(registration->stream), LW_EXCLUSIVE));
	places_take_arrivals(inbox);
	if (!registration->is_parked)
		places_remove(inbox, registration);
	registration->is_parked = true;
}

static void
rewind_registration(Inbox *inbox, Registration *registration, bool to_mark)
{
	LWLockAcquire(stream_lock(registration->stream), LW_EXCLUSIVE);
	places_forget(inbox, registration);
	if (!to_mark)
		registration->marked = registration->consumed;
	registration->read = registration->marked;
	registration->key = (OrderKey){0};
	registration->is_parked = registration->is_unmarked = false;
	places_add(inbox, registration);
	LWLockRelease(stream_lock(registration->stream));
}

/* Goes to the marked places, or else back to the consumed ones.  No merge may be under way. */
void
places_rewind(Inbox *inbox, bool to_mark)
{
	if (to_mark)
	{
		for (Registration *each = inbox->unmarked; each != NULL; each = each->next_unmarked)
			rewind_registration(inbox, each, true);
	}
	else
	{
		for (Registration *each = inbox->ahead; each != NULL; each = each->next_ahead)
		{
			rewind_registration(inbox, each, false);
			each->is_ahead = false;
		}
		inbox->ahead = NULL;
		inbox->marked_at = inbox->consumed_at;
	}
	inbox->unmarked = NULL;
	inbox->read_at = inbox->marked_at;
}

/* Marks the places that have been read to, and then goes back to the consumed ones. */
void
places_rewind_behind_mark(Inbox *inbox)
{
	if (inbox->read_at < inbox->marked_at)
		places_rewind(inbox, true);
	places_mark(inbox);
	for (Registration *each = inbox->ahead; each != NULL; each = each->next_ahead)
	{
		StreamPlace marked = each->marked;

		/* One that has nothing read may lie behind a committing sender, and must be left alone. */
		if (marked.count == 0)
			continue;
		rewind_registration(inbox, each, false);
		each->marked = marked;
		places_note_unmarked(inbox, each);
	}
	inbox->read_at = inbox->consumed_at;
}

/* Marks the places that have been read to. */
void
places_mark(Inbox *inbox)
{
	Assert(LWLockHeldByMeInMode(&inbox->lock, LW_EXCLUSIVE));
	for (Registration *each = inbox->unmarked; each != NULL; each = each->next_unmarked)
	{
		each->marked = each->read;
		each->is_unmarked = false;
	}
	inbox->unmarked = NULL;
	inbox->marked_at = inbox->read_at;
}
