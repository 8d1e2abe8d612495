/*
 * follower.h
 *	  Follows replay on a standby, and acts on what the primary has written.
 */
#ifndef FASTNOTIFY_FOLLOWER_H
#define FASTNOTIFY_FOLLOWER_H

extern bool follower_start(void);
extern bool follower_run(void);
extern bool follower_is_dormant(void);

#endif
