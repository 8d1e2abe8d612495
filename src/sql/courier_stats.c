/*
 * courier_stats.c
 *	  Shows which listeners have lent their sockets.
 */
#include "postgres.h"

#include "base/compat.h"
#include "courier/loan.h"
#include "sql/execute_privilege.h"
#include "sql/view_rows.h"
#include "store/inbox.h"

SQL_FUNCTION(fastnotify_stat_loans);

/* Returns a row for each lent socket whose listener the caller may see. */
Datum
fastnotify_stat_loans(PG_FUNCTION_ARGS)
{
	View view;

	require_execute(fcinfo, "fastnotify_stat_listeners", NULL, 0);
	view_begin(&view, fcinfo);
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		int32 courier = courier_of(backend);
		InboxStatus status;

		if (courier == 0)
			continue;
		status = inbox_status(backend);
		if (!status.open || !view_may_see(&view, status.role))
			continue;
		column(&view, Int32GetDatum(status.pid));
		column(&view, Int32GetDatum(courier));
		view_end_row(&view);
	}
	return view_end(&view);
}
