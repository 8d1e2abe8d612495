/*
 * privilege.h
 *	  Decides who may listen and notify on a channel of this database.
 *
 * A channel is open unless a rule names it, or a prefix of it.  Then a role needs
 * a grant from any one of those rules.  Answers follow the latest committed state
 * and the transaction's own changes, as the server's own privileges do.
 *
 * Senders and new listeners are checked at their statement.  Readers are checked
 * again between taking messages and passing them on:
 *
 *	  peek;
 *	  if ((version = privilege_version()) != checked)
 *		  privilege_require_listener() for each listen by name, and checked = version;
 *	  leave out what only a prefix wants, unless privilege_has();
 *
 * A message that was committed after a right was lost is peeked after that too, so
 * the check sees the loss.  Whoever changes rights also wakes all listeners, so
 * that they run this check without waiting for a message.
 *
 * These functions need a database connection, and can raise errors.  Call them
 * with no LWLock held, in a live transaction or outside any.  Outside, they run a
 * short transaction of their own if the answer is not cached.
 */
#ifndef FASTNOTIFY_PRIVILEGE_H
#define FASTNOTIFY_PRIVILEGE_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "privilege/changes.h"
#include "privilege/rule_table.h"

/* Returns a number, never zero, that changes whenever any answer below may have. */
extern uint64 privilege_version(void);

extern bool privilege_rules_exist(void);
extern bool privilege_has(Oid role, Span channel, Privilege privilege);

/* Also tells whether the channel is protected, as of the same moment. */
extern bool privilege_may_listen(Oid role, Span channel, bool *is_protected);

/* Is the channel protected?  For a prefix: is every channel that starts with it? */
extern bool privilege_protects(Span name, bool is_prefix);

/* May the role notify on the channel or, for a prefix, on every one that starts with it? */
extern bool privilege_may_notify_all(Oid role, Span name, bool is_prefix);

/* Raises an ERROR with SQLSTATE 42501 unless the role has the privilege. */
extern void privilege_require(Oid role, Span channel, Privilege privilege);

/* Ends the connection with SQLSTATE 42501 unless the role may still listen. */
extern void privilege_require_listener(Oid role, Span channel);

/* For this folder.  The first needs a transaction, and the second provides one. */
extern bool is_among_grantees(Oid role, const List *grantees);
extern void with_catalogs(void (*work)(void *arg), void *arg);

#endif
