/*
 * rule_cache.c
 *	  A backend's copy of all rules of its database.
 *
 * Finding a channel's rules takes one probe for its name, and one for each length that
 * protected prefixes have, however many rules there are.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "privilege/rule_cache.h"

typedef struct RuleEntry
{
	Span name; /* points into the rule */
	Rule *rule;
	uint32 hash;
	char status;
} RuleEntry;

#define SH_PREFIX rules
#define SH_ELEMENT_TYPE RuleEntry
#define SH_KEY_TYPE Span
#define SH_KEY name
#define SH_HASH_KEY(tb, key) hash_bytes((const unsigned char *) (key).data, (key).length)
#define SH_EQUAL(tb, a, b) spans_equal(a, b)
#define SH_GET_HASH(tb, entry) (entry)->hash
#define SH_STORE_HASH
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static struct
{
	MemoryContext context;
	rules_hash *channels;
	rules_hash *prefixes;
	bool has_length[MAX_CHANNEL_LENGTH + 1]; /* is there a prefix of this length? */
} cache;

/* The last element also stands for all greater lengths. */
#define has_prefix_of(length) cache.has_length[Min(length, MAX_CHANNEL_LENGTH)]

static Rule *
enter_rule(Span name, bool is_prefix)
{
	bool found;
	RuleEntry *entry = rules_insert(is_prefix ? cache.prefixes : cache.channels, name, &found);

	if (!found)
	{
		entry->rule = palloc0(offsetof(Rule, name) + name.length);
		entry->name.data = memcpy(entry->rule->name, name.data, name.length);
		has_prefix_of(name.length) |= is_prefix;
	}
	return entry->rule;
}

static void
add_row(const RuleRow *row, void *context)
{
	MemoryContext caller = MemoryContextSwitchTo(cache.context);
	Rule *rule = enter_rule(row->name, row->is_prefix);

	if (row->privilege == PRIVILEGE_LISTEN)
		rule->listeners = lappend_oid(rule->listeners, row->grantee);
	else if (row->privilege == PRIVILEGE_NOTIFY)
		rule->notifiers = lappend_oid(rule->notifiers, row->grantee);
	MemoryContextSwitchTo(caller);
}

void
rule_cache_clear(void)
{
	if (cache.context != NULL)
		MemoryContextDelete(cache.context);
	memset(&cache, 0, sizeof(cache));
}

/* Replaces the copy.  If this fails, the copy must not be used until it has succeeded. */
void
rule_cache_load(Relation table)
{
	rule_cache_clear();
	cache.context =
		AllocSetContextCreate(TopMemoryContext, "fastnotify rules", ALLOCSET_START_SMALL_SIZES);
	cache.channels = rules_create(cache.context, 8, NULL);
	cache.prefixes = rules_create(cache.context, 8, NULL);
	rule_table_visit_all(table, add_row, NULL);
}

/*
 * Steps through the rules that apply to a channel, or to all channels that start with a prefix.
 * "step" starts at zero.  Returns NULL at the end.
 */
Rule *
rule_cache_next(Span name, bool is_prefix, size_t *step)
{
	const RuleEntry *entry = NULL;
	size_t length = *step == 0 ? 0 : *step - 1;

	if (*step == 0 && !is_prefix && cache.channels->members > 0)
		entry = rules_lookup(cache.channels, name);
	if (cache.prefixes->members > 0)
		for (; entry == NULL && length <= name.length; length++)
			if (has_prefix_of(length))
				entry = rules_lookup(cache.prefixes, (Span){name.data, length});
	*step = length + 1;
	return entry != NULL ? entry->rule : NULL;
}

uint64
rule_cache_count(void)
{
	return (uint64) cache.channels->members + cache.prefixes->members;
}

void
rule_cache_visit(void (*visit)(Span name, bool is_prefix))
{
	rules_hash *tables[] = {cache.prefixes, cache.channels};

	for (int i = 0; i < lengthof(tables); i++)
	{
		rules_iterator iterator;
		const RuleEntry *entry;

		rules_start_iterate(tables[i], &iterator);
		while ((entry = rules_iterate(tables[i], &iterator)) != NULL)
			visit(entry->name, tables[i] == cache.prefixes);
	}
}
