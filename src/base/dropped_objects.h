/*
 * dropped_objects.h
 *	  Notes that the transaction drops the extension, a database or a role.
 */
#ifndef FASTNOTIFY_DROPPED_OBJECTS_H
#define FASTNOTIFY_DROPPED_OBJECTS_H

#include "catalog/pg_proc.h"
#include "nodes/pg_list.h"

#include "base/module.h"

/* This is written to the WAL as it is. */
typedef struct DroppedObject
{
	Oid classid;  /* that of functions stands for the extension */
	Oid objectid; /* for the extension, its database */
} DroppedObject;

extern const Module dropped_objects_module;
extern const Participant dropped_objects_participant;

extern void dropped_objects_visit(void (*visit)(const DroppedObject *object));

static inline bool
dropped_object_is_extension(const DroppedObject *object)
{
	return object->classid == ProcedureRelationId;
}

#endif
