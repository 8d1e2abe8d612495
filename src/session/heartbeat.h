/*
 * heartbeat.h
 *	  Keeps a silent listener's connection from being dropped on its way.
 */
#ifndef FASTNOTIFY_HEARTBEAT_H
#define FASTNOTIFY_HEARTBEAT_H

extern void keepalives_enable(void);

extern bool heartbeat_is_due(void);
extern void heartbeat_schedule(void);
extern void heartbeat_send_if_due(void);

#endif
