/*
 * cursors.c
 *	  Fails the cursors whose take has been rolled back.
 *
 * A take runs when its cursor is first read, and the server keeps the rows for later reads.  The
 * rows are held by the subtransaction of that first read, which the cursor can outlive.  After a
 * rollback they are free for any taker, so the cursor must not return the rest of them.  A cursor
 * can even outlive the rollback of its transaction: in a procedure's FOR loop, and if it is
 * WITH HOLD and the commit fails.
 *
 * Refusing such a read would break clients that put each statement in a savepoint and release it.
 * So we note which portals were running at each take, and fail them only if it is rolled back.
 * All of them count, since an outer one keeps the rows that a function has read from an inner one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "lib/ilist.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "subscription/cursors.h"

/* A portal under which rows were taken.  It is in the portal's memory, and goes with that. */
typedef struct TakingPortal
{
	dlist_node link;
	MemoryContextCallback on_drop;
	Portal portal;
	List *subids; /* the subtransactions of its takes in this transaction, oldest take first */
} TakingPortal;

static dlist_head taking_portals = DLIST_STATIC_INIT(taking_portals);

static void
forget_portal(void *taking)
{
	dlist_delete(&((TakingPortal *) taking)->link);
}

/* Returns a portal's entry, and makes it if need be.  The portal's memory must be current. */
static TakingPortal *
entry_for(Portal portal)
{
	TakingPortal *taking;
	dlist_iter iter;

	dlist_foreach(iter, &taking_portals)
	{
		taking = dlist_container(TakingPortal, link, iter.cur);
		if (taking->portal == portal)
			return taking;
	}
	taking = palloc(sizeof(TakingPortal));
	*taking = (TakingPortal){.on_drop = {forget_portal, taking}, .portal = portal};
	MemoryContextRegisterResetCallback(portal->portalContext, &taking->on_drop);
	dlist_push_head(&taking_portals, &taking->link);
	return taking;
}

static void
note_if_running(Portal portal)
{
	SubTransactionId subid = GetCurrentSubTransactionId();
	MemoryContext caller;
	TakingPortal *taking;

	if (portal == NULL || portal->status != PORTAL_ACTIVE)
		return;
	caller = MemoryContextSwitchTo(portal->portalContext);
	taking = entry_for(portal);
	if (taking->subids == NIL || (SubTransactionId) llast_int(taking->subids) != subid)
		taking->subids = lappend_int(taking->subids, (int) subid);
	MemoryContextSwitchTo(caller);
}

/*
 * Notes that the current subtransaction has taken rows for the portals that are running.
 *
 * The server tells only the innermost of them, and keeps its table of portals to itself.  But
 * their memory contexts are siblings, and each bears its portal's name, if that is not empty.
 */
void
cursors_note_take(void)
{
	if (ActivePortal == NULL)
		return;
	note_if_running(GetPortalByName(""));
	for (MemoryContext context = MemoryContextGetParent(ActivePortal->portalContext)->firstchild;
		 context != NULL; context = context->nextchild)
		note_if_running(GetPortalByName(context->ident));
}

/*
 * Leaves a portal as the server leaves one that had an error in the aborting subtransaction.  Its
 * executor is never shut down, so the abort must release what that holds.
 */
static void
fail_portal(Portal portal)
{
	MarkPortalFailed(portal);
	if (portal->resowner != NULL)
		ResourceOwnerNewParent(portal->resowner, CurTransactionResourceOwner);
	portal->resowner = NULL;
}

/*
 * Follows the end of the takes of a subtransaction and its children, or of the whole transaction.
 * A portal that is still running is left alone: the rollback is that of an exception block or a
 * procedure inside it.  Cannot fail.
 */
void
cursors_settle(SubTransactionId subid, bool committed)
{
	dlist_iter iter;

	dlist_foreach(iter, &taking_portals)
	{
		TakingPortal *taking = dlist_container(TakingPortal, link, iter.cur);

		while (taking->subids != NIL && (SubTransactionId) llast_int(taking->subids) >= subid)
		{
			taking->subids = list_delete_last(taking->subids);
			if (!committed && taking->portal->status == PORTAL_READY)
				fail_portal(taking->portal);
		}
	}
}
