"""A job worker.  Start several: a new job wakes only one of them."""

import psycopg
from psycopg.rows import TupleRow

# A worker that dies takes its wakeup with it, so the others look now and then.
SWEEP_SECONDS = 300

CLAIM = """
    DELETE FROM jobs
    WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING task
"""


def run_next_job(connection: psycopg.Connection[TupleRow]) -> bool:
    """Runs a job if there is one.  If that fails, the job stays in the table."""
    with connection.transaction():
        job = connection.execute(CLAIM).fetchone()
        if job is not None:
            print(f"running {job[0]}", flush=True)
        return job is not None


def main() -> None:
    with psycopg.connect(autocommit=True) as connection:
        # Listen before the first look: each job is then either seen or announced.
        connection.execute("SELECT fastnotify_listen('jobs', worker_group => 'workers')")
        while True:
            while run_next_job(connection):
                pass
            list(connection.notifies(timeout=SWEEP_SECONDS, stop_after=1))


if __name__ == "__main__":
    main()
