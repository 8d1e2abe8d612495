/*
 * intercept.h
 *	  The hooks through which plain SQL reaches fastnotify.
 */
#ifndef FASTNOTIFY_INTERCEPT_H
#define FASTNOTIFY_INTERCEPT_H

extern void intercept_install_hooks(void);

#endif
