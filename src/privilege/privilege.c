/*
 * privilege.c
 *	  Decides who may listen and notify on a channel of this database.
 *
 * A backend answers its first few questions from the table's index, and copies all rules
 * only if it is asked more.  So neither a short connection, nor one that sends while rules
 * are being added one by one, pays for the size of the table.
 *
 * Invalidations can arrive during any catalog access.  They only advance a version; what
 * is outdated is discarded when the next question is asked.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/bufmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/name_filter.h"
#include "privilege/changes.h"
#include "privilege/privilege.h"
#include "privilege/rule_cache.h"
#include "tables/shape.h"

#define ALL_PRIVILEGES (PRIVILEGE_LISTEN | PRIVILEGE_NOTIFY)

typedef enum Knowledge
{
	RULES_UNKNOWN,
	RULES_NONE,
	RULES_IN_TABLE,
	RULES_CACHED
} Knowledge;

typedef struct Question
{
	Oid role; /* invalid if only "is_protected" is wanted */
	Span name;
	bool is_prefix;

	/* The answer. */
	bool is_protected;
	int granted; /* by the rules that protect it */
} Question;

static Knowledge knowledge = RULES_UNKNOWN;
static BlockNumber lookups; /* by index, since the rules last changed */

static uint64 version = 1;
static uint64 known_rules;
static uint64 known_roles;

/* Building a filter costs at least as much as so many lookups. */
#define MIN_LOOKUPS 16

/*
 * A filter of the rules under which one role may not notify.  A channel gets the same answer as
 * the longest rule that covers it, so the role may notify on any that the filter rules out.
 */
static struct
{
	Oid role;
	uint64 version;
	uint64 questions; /* that it has needed a lookup for, in this version */
	bool is_built;
	NameFilter *filter;
} refused;

/* Reads the server's invalidations.  A transaction has done so at its start, and seldom must. */
static void
catch_up(void)
{
	static uint64 epoch;

	if (likely(rights_epoch_holds(epoch)) && IsTransactionState())
		return;
	epoch = rights_epoch();
	AcceptInvalidationMessages();
}

uint64
privilege_version(void)
{
	catch_up();
	if (unlikely(known_rules != rule_table_version()))
	{
		known_rules = rule_table_version();
		knowledge = RULES_UNKNOWN;
		lookups = 0;
		rule_cache_clear();
		version++;
	}
	if (knowledge != RULES_NONE && unlikely(known_roles != roles_version()))
	{
		known_roles = roles_version();
		version++;
	}
	return version;
}

/* Tells whether a grant applies to a role.  A session can outlive its role, but not its grants. */
static bool
is_grantee(Oid role, Oid grantee)
{
	if (role == grantee && grantee != ACL_ID_PUBLIC)
		return SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role));
	return grantee == ACL_ID_PUBLIC || has_privs_of_role(role, grantee);
}

bool
is_among_grantees(Oid role, const List *grantees)
{
	ListCell *cell;

	foreach(cell, grantees)
		if (is_grantee(role, lfirst_oid(cell)))
			return true;
	return false;
}

/* Notes in a rule what it gives the role.  Needs a transaction. */
static void
judge_rule(Rule *rule, Oid role)
{
	int granted = superuser_arg(role) ? ALL_PRIVILEGES : 0;

	if (is_among_grantees(role, rule->listeners))
		granted |= PRIVILEGE_LISTEN;
	if (is_among_grantees(role, rule->notifiers))
		granted |= PRIVILEGE_NOTIFY;
	rule->granted = granted;
	rule->role = role;
	rule->version = version;
}

/* Answers from the copy of the rules.  Returns false if that needs a transaction. */
static bool
answer_from_cache(Question *question)
{
	size_t step = 0;
	Rule *rule;

	while ((rule = rule_cache_next(question->name, question->is_prefix, &step)) != NULL)
	{
		question->is_protected = true;
		if (!OidIsValid(question->role))
			break;
		if (rule->role != question->role || rule->version != version)
		{
			if (!IsTransactionState())
				return false;
			judge_rule(rule, question->role);
		}
		question->granted |= rule->granted;
	}
	return true;
}

static void
apply_row(const RuleRow *row, void *context)
{
	Question *question = context;

	if (OidIsValid(question->role))
	{
		if (superuser_arg(question->role))
			question->granted = ALL_PRIVILEGES;
		else if ((row->privilege & ~question->granted) && is_grantee(question->role, row->grantee))
			question->granted |= row->privilege;
	}
	question->is_protected = true;
}

/*
 * Looks at the table, to answer the question or else to fill the cache.  A lookup costs
 * about as much as copying a page, so that happens once the lookups have cost as much.
 */
static void
consult_table(Question *question)
{
	Relation table = rule_table_open();

	if (table == NULL || (knowledge == RULES_UNKNOWN && rule_table_state(table) == RULES_ABSENT))
		knowledge = RULES_NONE;
	else if (++lookups < RelationGetNumberOfBlocks(table))
	{
		knowledge = RULES_IN_TABLE;
		rule_table_visit_covering(table, question->name, question->is_prefix, apply_row, question);
	}
	else
	{
		rule_cache_load(table);
		knowledge = RULES_CACHED;
	}
	if (table != NULL)
		rule_table_close(table);
}

/* Runs a function in scratch memory, and in a transaction of its own if none is open. */
void
with_catalogs(void (*work)(void *arg), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	bool own_transaction = !IsTransactionOrTransactionBlock();
	MemoryContext scratch;

	if (own_transaction)
		StartTransactionCommand();
	Assert(IsTransactionState());
	scratch = AllocSetContextCreate(CurTransactionContext, "fastnotify rights lookup",
									ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	work(arg);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	if (own_transaction)
	{
		CommitTransactionCommand();
		MemoryContextSwitchTo(caller);
		CurrentResourceOwner = owner;
	}
}

static void
answer_from_catalogs(void *question)
{
	if (knowledge != RULES_CACHED)
		consult_table(question);
	if (knowledge == RULES_CACHED)
		(void) answer_from_cache(question);
}

/* The caller has called privilege_version(). */
static void
answer(Question *question)
{
	if (knowledge == RULES_NONE)
		return;
	if (knowledge != RULES_CACHED || !answer_from_cache(question))
		with_catalogs(answer_from_catalogs, question);
}

bool
privilege_rules_exist(void)
{
	(void) privilege_version();
	if (knowledge == RULES_UNKNOWN)
		with_catalogs(answer_from_catalogs, &(Question){InvalidOid, cstring_span(""), true});
	return knowledge != RULES_NONE;
}

bool
privilege_protects(Span name, bool is_prefix)
{
	Question question = {InvalidOid, {name.data, Min(name.length, MAX_CHANNEL_LENGTH)}, is_prefix};

	(void) privilege_version();
	answer(&question);
	return question.is_protected;
}

bool
privilege_may_listen(Oid role, Span channel, bool *is_protected)
{
	Question question = {role, channel, false};

	(void) privilege_version();
	answer(&question);
	*is_protected = question.is_protected;
	return !question.is_protected || (question.granted & PRIVILEGE_LISTEN) != 0;
}

/* Takes a prefix's right to notify away if a rule under that prefix denies it. */
static void
check_rule_below(const RuleRow *row, void *context)
{
	Question *prefix = context;
	Question rule = {prefix->role, row->name, row->is_prefix};

	if (prefix->granted == PRIVILEGE_NONE || row->name.length < prefix->name.length ||
		memcmp(row->name.data, prefix->name.data, prefix->name.length) != 0)
		return;
	answer(&rule);
	prefix->granted &= rule.granted;
}

bool
privilege_may_notify_all(Oid role, Span name, bool is_prefix)
{
	Question question = {role, {name.data, Min(name.length, MAX_CHANNEL_LENGTH)}, is_prefix};
	Relation table;

	(void) privilege_version();
	answer(&question);
	if (!question.is_protected)
		question.granted = PRIVILEGE_NOTIFY;
	if (!question.is_protected && is_prefix && (table = rule_table_open()) != NULL)
	{
		rule_table_visit_all(table, check_rule_below, &question);
		rule_table_close(table);
	}
	return (question.granted & PRIVILEGE_NOTIFY) != 0;
}

static void
filter_rule(Span name, bool is_prefix)
{
	Question question = {refused.role, name, is_prefix};

	CHECK_FOR_INTERRUPTS();
	(void) answer_from_cache(&question);
	if (!(question.granted & PRIVILEGE_NOTIFY))
		name_filter_add(refused.filter, name, is_prefix);
}

/* Counts a sender's lookup, and builds the filter once they have cost as much as that does. */
static void
count_lookup(Oid role)
{
	NameFilter *filter;

	if (refused.role != role || refused.version != version)
	{
		refused.role = role;
		refused.version = version;
		refused.questions = 0;
		refused.is_built = false;
	}
	if (knowledge != RULES_CACHED || !IsTransactionState() || !OidIsValid(role) ||
		++refused.questions != Max(rule_cache_count(), MIN_LOOKUPS))
		return;
	filter = name_filter_create(TopMemoryContext, rule_cache_count());
	if (refused.filter != NULL)
		pfree(refused.filter);
	refused.filter = filter;
	rule_cache_visit(filter_rule);
	refused.is_built = true;
}

/* Tells whether the filter shows that a role may notify.  It also may if this says no. */
static inline bool
surely_may_notify(Oid role, Span channel)
{
	return refused.is_built && refused.role == role && refused.version == version &&
		   !name_filter_may_cover(refused.filter, channel);
}

static inline bool
allows(const Question *answered, Privilege privilege)
{
	return !answered->is_protected || (answered->granted & privilege) != 0;
}

/* A name that is too long to send on passes for a sender, who gets another error. */
bool
privilege_has(Oid role, Span channel, Privilege privilege)
{
	/* A statement tends to send on one channel many times. */
	static char last_name[MAX_CHANNEL_LENGTH];
	static Question last;
	static uint64 last_version;

	(void) privilege_version();
	if (likely(knowledge == RULES_NONE))
		return true;
	if (last_version != version || last.role != role || !spans_equal(last.name, channel))
	{
		Question question = {role, channel, false};

		if (privilege == PRIVILEGE_NOTIFY &&
			(channel.length > MAX_CHANNEL_LENGTH || surely_may_notify(role, channel)))
			return true;
		if (privilege == PRIVILEGE_NOTIFY)
			count_lookup(role);
		answer(&question);
		if (channel.length > sizeof(last_name))
			return allows(&question, privilege);
		question.name.data = memcpy(last_name, channel.data, channel.length);
		last = question;
		last_version = version;
	}
	return allows(&last, privilege);
}

static bool
rules_are_missing(void)
{
	Relation table = IsTransactionState() ? rule_table_open() : NULL;
	bool are_missing = table != NULL && rule_table_state(table) == RULES_MISSING;

	if (table != NULL)
		rule_table_close(table);
	return are_missing;
}

void
privilege_require(Oid role, Span channel, Privilege privilege)
{
	if (likely(privilege_has(role, channel, privilege)))
		return;
	if (rules_are_missing())
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("all channels are closed, because this database's rules are missing"),
				 errdetail("It has had protected channels, but their rules were not restored, or "
						   "were deleted while fastnotify was not loaded."),
				 errhint("The database's owner can restore the data of table \"%s\", or else "
						 "make any rules again and then run %s.",
						 stored_table_name(TABLE_RULES), OPEN_ALL_COMMAND)));
	ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied to %s on channel \"%.*s\"", privilege_name(privilege),
						   (int) channel.length, channel.data),
					errhint("The database's owner can allow it with fastnotify_grant().")));
}

void
privilege_require_listener(Oid role, Span channel)
{
	if (!privilege_has(role, channel, PRIVILEGE_LISTEN))
		ereport(FATAL, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("terminating connection because it may no longer listen on channel "
							   "\"%.*s\"",
							   (int) channel.length, channel.data)));
}
