/*
 * operator.c
 *	  An actor that does to the extension's tables what operators and their tools do.
 *
 * Some of its commands must be refused and some must work, but the real test is that the other
 * actors notice none of them: they miss nothing, get no error, and do not hang.
 */
#include "stress.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

extern char **environ;

typedef struct Command
{
	const char *sql;	  /* "@" stands for one of the tables */
	const char *outcomes; /* the SQLSTATEs that are right */
} Command;

static const char *const tables[] = {"rule", "durable_subscriptions", "durable_channels",
									 "durable_log_0", "durable_log_1"};

static const Command commands[] = {
	{"GRANT ALL ON @ TO pg_monitor", "00000"},
	{"REVOKE ALL ON ALL TABLES IN SCHEMA fastnotify_data FROM pg_monitor", "00000"},
	{"BEGIN; GRANT SELECT ON @ TO pg_monitor; SELECT pg_sleep(0.1); COMMIT", "00000"},
	{"REINDEX TABLE @", "00000"},
	{"REINDEX SCHEMA fastnotify_data", "00000"},
	{"VACUUM (ANALYZE) @", "00000"},
	{"VACUUM FULL @", "00000"},
	{"ALTER TABLE @ DISABLE TRIGGER ALL", "00000"},
	{"ALTER TABLE @ ENABLE TRIGGER ALL", "00000"},
	{"SELECT count(*) FROM pg_stat_fastnotify_subscriptions", "00000"},
	{"SELECT fastnotify_grant('listen', 'stress_other', 'pg_monitor')", "00000"},
	{"SELECT fastnotify_unprotect('stress_other')", "00000"},

	/* Workers see these.  The checker's own connections override them. */
	{"DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET statement_timeout = 1', current_database());"
	 "EXECUTE format('ALTER DATABASE %I SET lock_timeout = 1', current_database()); END$$",
	 "00000"},

	/* These work in a round that has no durable subscription. */
	{"TRUNCATE @", "00000 42501"},
	{"DELETE FROM @", "00000 42501"},

	{"ALTER TABLE @ ADD COLUMN extra int", "55000"},
	{"ALTER TABLE @ RENAME TO other", "55000"},
	{"ALTER TABLE @ SET SCHEMA public", "55000"},
	{"ALTER TABLE @ SET UNLOGGED", "55000"},
	{"DROP INDEX fastnotify_data.fastnotify_durable_log_0_key", "55000"},
};

/* Runs SQL, and fails unless it ends in one of the outcomes. */
static void
expect(PGconn *conn, const char *sql, const char *outcomes)
{
	PGresult *result = PQexec(conn, sql);
	bool failed = PQresultStatus(result) == PGRES_FATAL_ERROR;
	const char *sqlstate = failed ? PQresultErrorField(result, PG_DIAG_SQLSTATE) : "00000";

	if (sqlstate == NULL || strstr(outcomes, sqlstate) == NULL)
		fail("operator", "%s: %s", sql, failed ? PQerrorMessage(conn) : "was not refused");
	PQclear(result);
	if (PQtransactionStatus(conn) != PQTRANS_IDLE)
		PQclear(PQexec(conn, "ROLLBACK"));
}

/* Runs a random command, now and then under a timeout that may cut it off anywhere. */
static void
run_command(Actor *actor)
{
	const Command *command = &commands[random_below(actor, LENGTH(commands))];
	const char *table = tables[random_below(actor, LENGTH(tables))];
	int before = (int) strcspn(command->sql, "@");
	bool is_timed = one_in(actor, 4);
	char outcomes[32];
	char sql[256];

	if (is_timed)
		insist(&actor->main, "SET statement_timeout = %u", 1 + random_below(actor, 20));
	if (command->sql[before] == '\0')
		snprintf(sql, sizeof(sql), "%s", command->sql);
	else
		snprintf(sql, sizeof(sql), "%.*sfastnotify_data.fastnotify_%s%s", before, command->sql,
				 table, command->sql + before + 1);
	snprintf(outcomes, sizeof(outcomes), "%s %s", command->outcomes, is_timed ? "57014" : "");
	expect(actor->main.conn, sql, outcomes);
	insist(&actor->main, "RESET statement_timeout");
}

static void
dump(void)
{
	char *const arguments[] = {"env",	  "PGOPTIONS=-c statement_timeout=0 -c lock_timeout=0",
							   "pg_dump", "--no-sync",
							   "-f",	  "/dev/null",
							   "-d",	  (char *) options.conninfo,
							   NULL};
	pid_t pid;
	int status;

	if (posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ) != 0 ||
		waitpid(pid, &status, 0) != pid || status != 0)
		fail("operator", "pg_dump has failed");
}

void *
operator_main(void *arg)
{
	Actor *actor = arg;

	insist(&actor->main, "SELECT fastnotify_protect('stress_closed')");
	while (!this_round.stopping)
	{
		nap(actor, 60000);
		if (one_in(actor, 40))
			dump();
		else
			run_command(actor);
		counters[COUNT_OPERATOR_COMMANDS]++;

		insist(&actor->main, "SELECT fastnotify_has_privilege('pg_monitor', 'stress_closed',"
							 " 'listen')::int AS answer");
		if (answer(&actor->main, 0, 0) != 0)
			fail("operator", "a protected channel is open");
	}

	/* The next round begins without rules. */
	insist(&actor->main,
		   "SELECT fastnotify_unprotect(channel) FROM fastnotify_privileges;"
		   "DO $$BEGIN EXECUTE format('ALTER DATABASE %%I RESET ALL', current_database()); END$$");
	return NULL;
}
