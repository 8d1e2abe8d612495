/*
 * doorbell.h
 *	  Tells a courier which listeners to visit.
 */
#ifndef FASTNOTIFY_DOORBELL_H
#define FASTNOTIFY_DOORBELL_H

#include "base/module.h"

extern const Module doorbell_module;

extern void doorbell_ring(int office, int backend);
extern void doorbells_defer(bool on);

/* For the office's courier. */
extern void doorbell_attach(int office);
extern int doorbell_count_marks(int office);
extern void doorbell_visit_marked(int office, void (*visit)(int backend));

#endif
