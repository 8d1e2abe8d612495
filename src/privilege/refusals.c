/*
 * refusals.c
 *	  Warns a reader, once for each table, that it is not getting that table's events.
 *
 * A warning waits for the client to read it, which delivery must not do in the middle of a batch.
 * So refusals are noted first, and reported later.  The warning names no channel, since that name
 * may have values of the table in it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/span_map.h"
#include "privilege/privilege.h"
#include "privilege/refusals.h"

typedef struct Refusal
{
	Oid role;
	Oid table;
} Refusal;

static SpanMap noted;	 /* all of this session's refusals */
static List *unreported; /* their messages, in TopMemoryContext */

static void
describe(void *arg)
{
	const Refusal *refusal = arg;
	const char *schema = get_namespace_name(get_rel_namespace(refusal->table));
	const char *name = get_rel_name(refusal->table);
	const char *role = GetUserNameFromId(refusal->role, true);
	const char *table = schema != NULL && name != NULL ? quote_qualified_identifier(schema, name)
													   : psprintf("with OID %u", refusal->table);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	unreported = lappend(unreported, psprintf(_("role \"%s\" gets no events of watched table %s"),
											  role != NULL ? role : "?", table));
	MemoryContextSwitchTo(caller);
}

void
refusal_note(Oid role, Oid table)
{
	Refusal refusal = {role, table};
	Span key = {(const char *) &refusal, sizeof(refusal)};

	if (span_map_add_key(&noted, key))
		with_catalogs(describe, &refusal);
}

void
refusals_report(void)
{
	while (unreported != NIL)
	{
		char *message = linitial(unreported);

		unreported = list_delete_first(unreported);
		ereport(WARNING,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE), errmsg_internal("%s", message),
				 errdetail("On a channel that is not protected, a role gets only what it could "
						   "select from the table."),
				 errhint("Grant it SELECT on the watched columns and the key, or grant it the "
						 "channel with fastnotify_grant().")));
		pfree(message);
	}
}
