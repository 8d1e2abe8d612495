/*
 * installed.h
 *	  Whether the extension is installed in this database.
 */
#ifndef FASTNOTIFY_INSTALLED_H
#define FASTNOTIFY_INSTALLED_H

/* The extension's functions in pg_catalog, which plans call in place of built-in ones. */
typedef enum StandIn
{
	STAND_IN_NOTIFY, /* the extension counts as installed if this one exists */
	STAND_IN_LISTENING_CHANNELS,
	STAND_IN_QUEUE_USAGE
} StandIn;

#define NUM_STAND_INS (STAND_IN_QUEUE_USAGE + 1)

extern Oid stand_in_oid(StandIn which);
extern bool extension_is_installed(void);
extern bool is_extension_marker(Oid funcid);
extern void extension_lock(void);

#endif
