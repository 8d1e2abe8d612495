"""Unmodified libraries whose LISTEN joins a group, for t/groups/513_group_libraries.pl.

Each case starts four listeners, sends twelve times, and prints how often one was woken.
"""

import asyncio
import contextlib
import logging
import sys

import asyncpg
import procrastinate
import psycopg
from procrastinate.manager import JobManager

LISTENERS = 4
SENDS = 12
HOUR = 3600


async def wait_for(query, expected):
    async with await psycopg.AsyncConnection.connect(autocommit=True) as connection:
        while await (await connection.execute(query)).fetchone() != (expected,):
            await asyncio.sleep(0.01)


async def with_asyncpg():
    heard = []
    connections = [await asyncpg.connect() for _ in range(LISTENERS)]
    for connection in connections:
        await connection.add_listener("jobs", lambda *call: heard.append(call[-1]))
    for number in range(SENDS):
        await connections[0].execute("SELECT pg_notify('jobs', $1)", str(number))
    while len(set(heard)) < SENDS:
        await asyncio.sleep(0.01)
    for connection in connections:
        await connection.execute("SELECT")
    await asyncio.sleep(0)
    return len(heard)


class WatchedManager(JobManager):
    """Counts the notifications that reach the workers, and their searches that find nothing."""

    notifications = 0
    vain_searches = 0

    async def fetch_job(self, *arguments, **options):
        job = await super().fetch_job(*arguments, **options)
        self.vain_searches += job is None
        return job

    async def listen_for_jobs(self, *, on_notification, **options):
        async def count(**notification):
            self.notifications += 1
            await on_notification(**notification)

        await super().listen_for_jobs(on_notification=count, **options)


async def with_procrastinate():
    logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)
    app = procrastinate.App(connector=procrastinate.PsycopgConnector())
    app.job_manager = manager = WatchedManager(app.connector)
    done = asyncio.Queue()

    @app.task(name="job", queue="served")
    async def job():
        done.put_nowait(None)

    async def all_asleep(jobs_done):
        while manager.vain_searches < LISTENERS + max(jobs_done, manager.notifications):
            await asyncio.sleep(0.01)

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        options = {"fetch_job_polling_interval": HOUR, "install_signal_handlers": False}
        workers = [
            asyncio.create_task(app.run_worker_async(queues=["served"], **options))
            for _ in range(LISTENERS)
        ]
        await wait_for("SELECT count(*) FROM pg_stat_fastnotify_listeners", LISTENERS)
        for number in range(SENDS):
            await all_asleep(number)
            await job.defer_async()
            await done.get()
        await all_asleep(SENDS)
        for worker in workers:
            worker.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await worker
    return manager.notifications


case = {"asyncpg": with_asyncpg, "procrastinate": with_procrastinate}[sys.argv[1]]
print(asyncio.run(asyncio.wait_for(case(), 60)))
