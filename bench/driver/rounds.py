"""Runs the sides of a workload in turn."""

import math
import os
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import probes
from .generator import Generator
from .model import BenchError, Method, Sample, Side, Workload
from .servers import Server, Servers, output_of
from .sides import EMPTY_TABLES

WARM_UP_SECONDS = 0.25
PGBENCH_SCALE = 4


@dataclass(frozen=True)
class Plan:
    """How long to measure, and with what."""

    generator: Path
    seconds: float
    rounds: int
    during: str | None


class Runner:
    """A side with its server and connections."""

    def __init__(self, side: Side, server: Server, plan: Plan, cleanup: ExitStack) -> None:
        """Start to connect."""
        self.side = side
        self.server = server
        self.script = plan.generator.with_name("pgbench.sql")
        if side.server != "redis":
            server.sql(EMPTY_TABLES)
            server.wait_for_standby()
        self.generator = Generator(plan.generator, side.load, server)
        cleanup.callback(self.generator.kill)
        self.stuck = None
        if side.stuck:
            self.stuck = Generator(plan.generator, side.stuck.load, server)
            cleanup.callback(self.stuck.kill)
        self.pids: dict[str, int] = {}
        self.pgbench_rate = 0.0

    def warm_up(self, seconds: float) -> None:
        """Wait for the connections, and run enough to fill caches and settle plans."""
        self.pids = {
            name.removesuffix("_pid"): int(pid) for name, pid in self.generator.reply().items()
        }
        if self.stuck and self.side.stuck:
            self.stuck.reply()
            self.stuck.ask("hold", count=self.side.stuck.count)
            output_of(["sync", "-f", self.server.log])
        if self.side.method == "pgbench":
            if not self.side.load.send and not self.server.has_pgbench_tables:
                output_of(self.server.client("pgbench", "-iq", f"-s{PGBENCH_SCALE}"))
                self.server.sql("CHECKPOINT")
                self.server.has_pgbench_tables = True
            self.run_pgbench("-T1")
        elif self.side.method != "counted":
            self.generator.ask("run", seconds)

    def finish(self) -> None:
        """Count the stuck listener's backlog too, and make sure that nothing more arrives."""
        if self.stuck:
            self.stuck.ask("drain")
            self.stuck.finish()
        self.generator.finish()
        if self.side.teardown:
            self.server.sql(self.side.teardown)
        if self.side.server != "redis":
            self.server.wait_for_clients_to_leave()

    def run_pgbench(self, duration: str) -> Sample:
        """Run pgbench, and add the time until its last notification has arrived."""
        command = self.server.client("pgbench", "-n", duration, *self.side.pgbench)
        if self.side.load.send:
            self.script.write_text(self.side.load.send)
            command += ["-f", self.script]
        report = output_of(command, self.side.load.settings)
        found = re.search(r"actually processed: (\d+).*tps = ([\d.]+)", report, re.DOTALL)
        if not found:
            raise BenchError(f"pgbench printed no rate: {report}")
        sent, self.pgbench_rate = int(found[1]), float(found[2])
        rest = self.generator.ask("expect", count=sent)["seconds"] if self.side.load.send else 0
        return {"sent": sent, "seconds": sent / self.pgbench_rate + rest}


def timed(runner: Runner, seconds: float) -> Sample:
    """Send for the time of a round, and until all has arrived."""
    return runner.generator.ask("run", seconds)


def counted(runner: Runner, _seconds: float) -> Sample:
    """Send a fixed number of statements, and watch the sender's memory."""
    peak = 0.0
    runner.generator.tell("run", count=runner.side.count)
    while not runner.generator.has_reply(0.005):
        peak = max(peak, probes.private_memory_mb(runner.pids["sender"]))
    return {**runner.generator.reply(), "sender_memory_mb": peak}


def drain(runner: Runner, _seconds: float) -> Sample:
    """Build a backlog, and time its delivery."""
    runner.generator.ask("hold", count=runner.side.count)
    spilled = "SELECT disk_bytes > 0 FROM pg_stat_fastnotify"
    if runner.side.server == "loaded" and runner.server.sql(spilled) != "t":
        raise BenchError("the backlog did not reach the disk")
    return runner.generator.ask("drain")


def pgbench(runner: Runner, seconds: float) -> Sample:
    """Run pgbench.  It takes only whole seconds, so the last rate gives it a count instead."""
    clients = next(int(word[2:]) for word in runner.side.pgbench if word.startswith("-c"))
    return runner.run_pgbench(f"-t{math.ceil(runner.pgbench_rate * seconds / clients)}")


def traced(runner: Runner, _seconds: float) -> Sample:
    """Count what a send costs the sender's backend and the listener's."""
    count = runner.side.count

    def send() -> None:
        runner.generator.ask("run", count=count)

    sample: Sample = {
        "changed_lines": probes.count_changed_lines(
            runner.pids["sender"], lambda: runner.generator.ask("run", count=1)
        )
    }
    for role, pid in runner.pids.items():
        sample[f"{role}_syscalls"] = probes.count_syscalls(pid, send) / count
        sample[f"{role}_lwlocks"] = probes.count_lwlocks(pid, send) / count
    return sample


def idle_reader(runner: Runner, seconds: float) -> Sample:
    """Measure the processor time of the standby's reader while a listener waits."""
    assert runner.server.standby
    children = runner.server.standby.children()
    readers = [pid for pid in children if "fastnotify" in probes.process_title(pid)]
    if not readers:
        raise BenchError("the standby has no fastnotify worker")
    before = sum(map(probes.cpu_seconds, readers))
    time.sleep(seconds)
    return {"reader_cpu_percent": 100 * (sum(map(probes.cpu_seconds, readers)) - before) / seconds}


METHODS: dict[Method, Callable[[Runner, float], Sample]] = {
    "timed": timed,
    "counted": counted,
    "drain": drain,
    "pgbench": pgbench,
    "traced": traced,
    "idle_reader": idle_reader,
}


def take_round(runner: Runner, seconds: float, count_wakeups: bool) -> Sample:
    """Measure a side once, and derive its rates."""
    wakeups = "SELECT wakeups FROM pg_stat_fastnotify"
    before = int(runner.server.sql(wakeups)) if count_wakeups else 0
    sample = METHODS[runner.side.method](runner, seconds)
    if sample.get("sent"):
        sample["rate"] = sample["sent"] / sample["seconds"]
    if sample.get("chores"):
        sample["chore_rate"] = sample["chores"] / sample["chore_seconds"]
        sample["chore_ms"] = 1000 / sample["chore_rate"]
    if count_wakeups:
        sample["wakeups_per_send"] = (int(runner.server.sql(wakeups)) - before) / sample["sent"]
    runner.server.wait_for_standby()
    return sample


@contextmanager
def running(command: str | None, runners: list[Runner]) -> Iterator[None]:
    """Keep the user's command, such as a profiler, running; then interrupt it."""
    if command is None:
        yield
        return
    first = runners[0]
    pids = {
        "SERVER_PIDS": ",".join(map(str, [first.server.pid, *first.server.children()])),
        "GENERATOR_PID": str(first.generator.process.pid),
        **{f"{role.upper()}_PID": str(pid) for role, pid in first.pids.items()},
    }
    with subprocess.Popen(["sh", "-c", f"exec {command}"], env={**os.environ, **pids}) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)


@contextmanager
def on_one_core(servers: list[Server]) -> Iterator[None]:
    """Confine the clients and backends that start from now on to one processor."""
    allowed = os.sched_getaffinity(0)
    parents = [os.getpid(), *(server.pid for server in servers)]
    try:
        for pid in parents:
            os.sched_setaffinity(pid, {max(allowed)})
        yield
    finally:
        for pid in parents:
            os.sched_setaffinity(pid, allowed)


def measure(
    workload: Workload, servers: Servers, plan: Plan, progress: Callable[[str], None]
) -> dict[str, list[Sample]]:
    """Return the samples of each side.  Each round runs the sides in the reverse of the last."""
    seconds = plan.seconds * workload.time_share
    rounds = plan.rounds * workload.round_share
    samples: dict[str, list[Sample]] = {side.name: [] for side in workload.sides}
    needs_wakeups = {f.side for f in workload.figures if f.metric == "wakeups_per_send"}
    with ExitStack() as cleanup:
        taken: Counter[str] = Counter()
        used = []
        for side in workload.sides:
            taken[side.server] += 1
            used.append(servers.get(side.server, taken[side.server]))
        if workload.one_core:
            cleanup.enter_context(on_one_core(used))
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
                    samples[name].append(take_round(runner, seconds, name in needs_wakeups))
                runners.reverse()
                progress(".")
        for runner in runners:
            runner.finish()
    return samples
