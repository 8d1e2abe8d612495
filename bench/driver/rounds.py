"""Runs the sides of a workload in turn."""

import os
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from . import probes
from .methods import METHODS
from .model import COST, BenchError, Sample, Workload
from .runner import Plan, Runner
from .servers import Server, Servers, clean_environment

WARM_UP_SECONDS = 0.25


@contextmanager
def old_snapshot(server: Server) -> Iterator[None]:
    """Keep a REPEATABLE READ transaction open."""
    with subprocess.Popen(
        server.client("psql", "-XAtq", "-v", "ON_ERROR_STOP=1"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=clean_environment(),
    ) as psql:
        assert psql.stdin and psql.stdout
        print("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1;", file=psql.stdin, flush=True)
        if not psql.stdout.readline():
            raise BenchError("could not take a snapshot")
        yield


def take_round(runner: Runner, seconds: float, metrics: set[str]) -> Sample:
    """Measure a side once, and derive its rates.  What takes a probe is done only for `metrics`."""
    side, server = runner.side, runner.server
    if side.before_round:
        server.sql(side.before_round)
    wakeups = "SELECT wakeups FROM pg_stat_fastnotify"
    wakeups_before = int(server.sql(wakeups)) if "wakeups_per_send" in metrics else None
    cpu_before = probes.server_cpu_seconds(server)

    with old_snapshot(server) if side.old_snapshot else ExitStack():
        sample = METHODS[side.method](runner, seconds)

    if work := sample.get("sent") or sample.get("chores"):
        sample[COST] = 1e6 * (probes.server_cpu_seconds(server) - cpu_before) / work
        if side.load.audience:
            sample["cpu_per_delivery_us"] = sample[COST] / side.load.audience
    if wakeups_before is not None:
        sample["wakeups_per_send"] = (int(server.sql(wakeups)) - wakeups_before) / sample["sent"]
    if sample.get("sent"):
        sample["rate"] = sample["sent"] / sample["seconds"]
    if sample.get("chores"):
        sample["chore_rate"] = sample["chores"] / sample["chore_seconds"]
        sample["chore_ms"] = 1000 / sample["chore_rate"]
    if "commit_p50_us" in sample:
        sample["statement_ms"] = sample["commit_p50_us"] / 1000
    server.wait_for_standby()
    return sample


@contextmanager
def running(command: str | None, runners: list[Runner]) -> Iterator[None]:
    """Keep the user's command, such as a profiler, running; then interrupt it."""
    if command is None:
        yield
        return
    first = runners[0]
    variables = {
        "SERVER_PIDS": ",".join(map(str, [first.server.pid, *first.server.children()])),
        "GENERATOR_PID": str(first.generator.process.pid),
        **{f"{role.upper()}_PID": str(pids[0]) for role, pids in first.pids.items() if pids},
    }
    with subprocess.Popen(
        ["sh", "-c", f"exec {command}"], env={**os.environ, **variables}
    ) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)


def measure(
    workload: Workload, servers: Servers, plan: Plan, progress: Callable[[str], None]
) -> dict[str, list[Sample]]:
    """Return the samples of each side.  Each round runs the sides in the reverse of the last."""
    seconds = plan.seconds * workload.time_share
    rounds = plan.rounds * workload.round_share
    samples: dict[str, list[Sample]] = {side.name: [] for side in workload.sides}
    metrics = {
        name: {f.metric for f in workload.figures if name in (f.side, f.over)} for name in samples
    }
    with ExitStack() as cleanup:
        taken: Counter[str] = Counter()
        used = []
        for side in workload.sides:
            taken[side.server] += 1
            number = 1 if workload.one_server else taken[side.server]
            used.append(servers.get(side, number))
        runners = [
            Runner(side, server, plan, cleanup)
            for side, server in zip(workload.sides, used, strict=True)
        ]
        for runner in runners:
            runner.warm_up(min(seconds, WARM_UP_SECONDS))
        with running(plan.during, runners):
            for _ in range(min(rounds, workload.max_rounds or rounds)):
                for runner in runners:
                    name = runner.side.name
                    samples[name].append(take_round(runner, seconds, metrics[name]))
                runners.reverse()
                progress(".")
        for runner in runners:
            runner.finish()
    if any(side.setup or side.method in ("stuck", "writes") for side in workload.sides) or any(
        server.pooler for server in used
    ):
        servers.stop_all()
    else:
        for side, server in zip(workload.sides, used, strict=True):
            if side.server != "redis":
                server.wait_for_clients_to_leave()
    return samples
