"""Measures procrastinate, unmodified, with fastnotify.accelerate off and on.

It connects as the PG* variables say, to a scratch database that has the extension.
The worker polls once an hour, so only a notification can wake it.
"""

import argparse
import asyncio
import contextlib
import logging
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import dataclass

import procrastinate
import psycopg
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from procrastinate.tasks import Task

HOUR = 3600
PATIENCE = 60

NoteStart = Task[[], Awaitable[None], []]


@dataclass
class Result:
    """What one run measured."""

    jobs_per_second: float
    latencies: list[float]


class WatchedManager(JobManager):
    """Tells when the worker has found no job, and so goes to sleep.

    A job that came sooner could be found without a notification.  It could also be
    left for the next poll, since the worker ignores what it hears during a search.
    """

    def __init__(self, app: procrastinate.App) -> None:
        """Use the application's connections."""
        super().__init__(app.connector)
        self.asleep = asyncio.Event()

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """Look for a job as usual."""
        job = await super().fetch_job(queues, worker_id)
        if job is None:
            self.asleep.set()
        return job


def make_app(setting: str, connections: int) -> procrastinate.App:
    """Return an application whose connections have this setting."""
    return procrastinate.App(
        connector=procrastinate.PsycopgConnector(
            kwargs={"options": f"-c fastnotify.accelerate={setting}"},
            min_size=connections,
            max_size=connections,
        )
    )


async def wait_for_listeners(count: int) -> None:
    """Wait until the server has so many listeners."""
    with psycopg.connect(autocommit=True) as connection:
        query = "SELECT count(*) FROM pg_stat_fastnotify_listeners"
        async with asyncio.timeout(PATIENCE):
            while connection.execute(query).fetchone() != (count,):
                await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def running_worker(app: procrastinate.App, queue: str) -> AsyncIterator[None]:
    """Run a worker for one queue."""
    await wait_for_listeners(0)
    worker = asyncio.create_task(
        app.run_worker_async(
            queues=[queue],
            fetch_job_polling_interval=HOUR,
            abort_job_polling_interval=HOUR,
            install_signal_handlers=False,
        )
    )
    try:
        await wait_for_listeners(1)
        yield
    finally:
        worker.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await worker


async def pick_up_latencies(
    task: NoteStart, starts: asyncio.Queue[float], asleep: asyncio.Event, count: int
) -> list[float]:
    """Return the seconds from enqueuing a job to its start, for one job at a time."""
    latencies = []
    for _ in range(count):
        await asyncio.wait_for(asleep.wait(), PATIENCE)
        asleep.clear()
        enqueued = time.perf_counter()
        await task.defer_async()
        latencies.append(await asyncio.wait_for(starts.get(), PATIENCE) - enqueued)
    return latencies


async def enqueue_rate(task: NoteStart, producers: int, seconds: float) -> float:
    """Return how many jobs a second get into a queue that no worker serves."""
    deferrer = task.configure(queue="unserved")
    start = time.perf_counter()

    async def produce() -> int:
        count = 0
        while time.perf_counter() < start + seconds:
            await deferrer.defer_async()
            count += 1
        return count

    counts = await asyncio.gather(*(produce() for _ in range(producers)))
    return sum(counts) / (time.perf_counter() - start)


async def run(setting: str, options: argparse.Namespace) -> Result:
    """Measure once, on fresh tables."""
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("TRUNCATE procrastinate_jobs CASCADE")

    app = make_app(setting, options.producers)
    app.job_manager = manager = WatchedManager(app)
    starts: asyncio.Queue[float] = asyncio.Queue()

    async def note_start() -> None:
        starts.put_nowait(time.perf_counter())

    task: NoteStart = app.task(name="note_start", queue="served")(note_start)
    async with app.open_async(), running_worker(app, "served"):
        latencies = await pick_up_latencies(task, starts, manager.asleep, options.jobs)
        return Result(await enqueue_rate(task, options.producers, options.seconds), latencies)


def report(setting: str, results: list[Result]) -> None:
    """Print a row of the table."""
    rates = [result.jobs_per_second for result in results]
    milliseconds = [1000 * latency for result in results for latency in result.latencies]
    print(
        f"| {setting} | {statistics.median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f}) "
        f"| {len(milliseconds)} | {statistics.median(milliseconds):.2f} "
        f"| {statistics.quantiles(milliseconds, n=20)[-1]:.2f} |"
    )


async def main() -> None:
    """Take turns between the settings, and print the table."""
    parser = argparse.ArgumentParser(prog="bench/jobqueue PG", description=__doc__)
    parser.add_argument("--rounds", type=int, default=6, help="runs with each setting")
    parser.add_argument("--jobs", type=int, default=50, help="pick-ups timed in a run")
    parser.add_argument("--seconds", type=float, default=2, help="of enqueuing in a run")
    parser.add_argument("--producers", type=int, default=16, help="connections that enqueue")
    parser.add_argument("--settings", nargs="+", choices=["off", "on"], default=["off", "on"])
    options = parser.parse_args()

    # It warns that other processes could not import these tasks.
    logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)

    async with make_app("off", 1).open_async() as app:
        await app.schema_manager.apply_schema_async()

    results: dict[str, list[Result]] = {setting: [] for setting in options.settings}
    for number in range(options.rounds):
        for setting in reversed(results) if number % 2 else results:
            results[setting].append(await run(setting, options))

    print("| accelerate | enqueued a second | pick-ups | median, ms | 95th percentile, ms |")
    print("|---|---|---|---|---|")
    for setting, runs in results.items():
        report(setting, runs)


if __name__ == "__main__":
    asyncio.run(main())
