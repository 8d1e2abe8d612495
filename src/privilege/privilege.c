/*
 * privilege.c
 *	  Privileges on channels.
 */
#include "postgres.h"

#include "privilege/privilege.h"

const Module privilege_module = {0};
const Participant privilege_participant = {0};
