/*
 * sender.c
 *	  An actor that sends, and ends its transactions in every way.
 */
#include "stress.h"

static void
note_what_it_saw(const Actor *actor, Transaction *transaction)
{
	if (actor->main.answer != NULL)
		transaction->saw = (uint32_t) answer(&actor->main, 0, 0);
}

/* Runs a script that ends in a commit, and records the outcome. */
Status
commit(Actor *actor, Transaction *transaction, Script *script)
{
	Status status;

	count_as_sent(transaction);
	transaction->commit_begin = tick();
	status = run_script(&actor->main, script);
	note_ended(transaction);
	transaction->answered = tick();
	note_what_it_saw(actor, transaction);

	if (status == DONE)
		transaction->outcome = COMMITTED;
	else if (status == LOST && !transaction->writes)
		transaction->outcome = UNKNOWN;
	else if (status == LOST)
	{
		insist(&actor->side, "SELECT newest AS answer FROM stress_progress WHERE actor = %d",
			   actor->id);
		if (answer(&actor->side, 0, 0) == transaction->id)
			transaction->outcome = COMMITTED;
	}
	return status;
}

/*
 * Commits after a rival that makes a write skew with this transaction.  The
 * server finds that out at COMMIT, after the notifications have been queued.
 */
static void
commit_after_rival(Actor *actor, Transaction *transaction, Script *script)
{
	add(script,
		"SELECT n FROM stress_skew WHERE id = %d; UPDATE stress_skew SET n = n + 1 WHERE id = %d;",
		2 * actor->id, 2 * actor->id + 1);
	if (run_script(&actor->main, script) != DONE)
		return;
	run(&actor->side,
		"BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT n FROM stress_skew WHERE id = %d;"
		"UPDATE stress_skew SET n = n + 1 WHERE id = %d; COMMIT",
		2 * actor->id + 1, 2 * actor->id);
	add(script, "COMMIT");
	if (commit(actor, transaction, script) == FAILED && actor->main.sqlstate[0] == '4')
		counters[COUNT_SERIALIZATION_FAILURES]++;
}

/* A COMMIT that is sent by itself has the most exact starting time. */
static void
commit_separately(Actor *actor, Transaction *transaction, Script *script)
{
	if (run_script(&actor->main, script) != DONE)
		return;
	note_what_it_saw(actor, transaction);
	if (one_in(actor, 10))
		nap(actor, 10000);
	add(script, "COMMIT");
	commit(actor, transaction, script);
}

static void
send_transaction(Actor *actor, Transaction *transaction)
{
	Script script = {0};
	uint32_t ending = random_below(actor, 20);

	add(&script, "BEGIN%s;", ending < 3 ? " ISOLATION LEVEL SERIALIZABLE" : "");
	compose_sends(actor, transaction, &script);

	if (ending < 3)
		commit_after_rival(actor, transaction, &script);
	else if (ending < 5)
	{
		add(&script, "%s", ending == 3 ? "ROLLBACK" : "SELECT 1 / 0");
		run_script(&actor->main, &script);
	}
	else if (ending < 12)
		commit_separately(actor, transaction, &script);
	else
	{
		add(&script, "COMMIT");
		commit(actor, transaction, &script);
	}
}

void *
sender_main(void *arg)
{
	Actor *actor = arg;

	for (int i = 0; i < this_round.transactions_per_sender; i++)
	{
		Transaction *transaction = new_transaction(actor);

		if (transaction == NULL)
			break;
		send_transaction(actor, transaction);
	}
	return NULL;
}
