/*
 * shmem_area.h
 *	  Allocators inside the reserved segment.
 */
#ifndef FASTNOTIFY_SHMEM_AREA_H
#define FASTNOTIFY_SHMEM_AREA_H

#include "utils/dsa.h"

extern void shmem_area_request(Size usable);
extern dsa_area *shmem_area_init(const char *name, Size usable, int tranche);

#endif
