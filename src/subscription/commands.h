/*
 * commands.h
 *	  Makes the server's commands cover subscriptions.
 */
#ifndef FASTNOTIFY_COMMANDS_H
#define FASTNOTIFY_COMMANDS_H

extern void subscription_commands_install(void);

#endif
