/*
 * follower.h
 *	  Follows replay on a standby, and acts on what the primary has written.
 */
#ifndef FASTNOTIFY_FOLLOWER_H
#define FASTNOTIFY_FOLLOWER_H

extern bool reader_start(void);
extern bool reader_run(void);
extern bool reader_is_dormant(void);

#endif
