/*
 * bgworkers.h
 *	  Starts the library's background workers that come and go.
 */
#ifndef FASTNOTIFY_BGWORKERS_H
#define FASTNOTIFY_BGWORKERS_H

#include "postmaster/bgworker.h"

/*
 * Asks the postmaster for a worker that has shared memory and is never restarted.  Returns false
 * if no slot is free.
 */
static inline bool
request_bgworker(const char *name, const char *function, Datum arg, int flags,
				 BgWorkerStartTime start_time)
{
	BackgroundWorker worker = {.bgw_flags = BGWORKER_SHMEM_ACCESS | flags,
							   .bgw_start_time = start_time,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = "fastnotify",
							   .bgw_main_arg = arg};

	strlcpy(worker.bgw_name, name, sizeof(worker.bgw_name));
	strlcpy(worker.bgw_type, name, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	return RegisterDynamicBackgroundWorker(&worker, NULL);
}

#endif
