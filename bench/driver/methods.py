"""The ways to measure one round of one side."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from . import probes
from .model import BenchError, Method, Sample
from .runner import Runner
from .sharing import writes
from .sides import ID_DIGITS, SHARED_CHANNEL

MEGABYTE = 1 << 20

# The backlog of stuck listeners grows in cycles: broadcasts, one small
# notification for each of them, and some for a listener that reads.
BROADCASTS_PER_CYCLE = 500
BROADCAST_BYTES = 4000
HEALTHY_PER_CYCLE = 100


def timed(runner: Runner, seconds: float) -> Sample:
    """Send for the time of a round, and until all has arrived."""
    return runner.generator.ask("run", seconds)


def counted(runner: Runner, _seconds: float) -> Sample:
    """Send a fixed number of statements, and watch the sender's memory."""
    peak = 0.0
    runner.generator.tell("run", count=runner.side.count)
    while not runner.generator.has_reply(0.005):
        peak = max(peak, probes.private_memory_mb(runner.pids["sender"][0]))
    return {**runner.generator.reply(), "sender_memory_mb": peak}


def drain(runner: Runner, _seconds: float) -> Sample:
    """Build a backlog, and time its delivery."""
    runner.generator.ask("hold", count=runner.side.count)
    spilled = "SELECT disk_bytes > 0 FROM pg_stat_fastnotify"
    if runner.side.server == "loaded" and runner.server.sql(spilled) != "t":
        raise BenchError("the backlog did not reach the disk")
    return runner.generator.ask("drain")


def fill_and_take(runner: Runner, seconds: float) -> Sample:
    """Time the sends while nobody reads, and then the reading of them all."""
    sample = runner.generator.ask("hold", seconds, runner.side.count)
    if runner.side.before_taking:
        runner.server.sql(runner.side.before_taking)
    return {**sample, "take_rate": sample["sent"] / runner.generator.ask("drain")["seconds"]}


def watching_size(runner: Runner, seconds: float) -> Sample:
    """Run a timed round, and note how large the side's tables get."""
    size = (
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
        f" WHERE relkind = 'r' AND relname LIKE '{runner.side.tables}'"
    )
    runner.server.sql("CHECKPOINT")  # or this side would pay for the last one's writes
    runner.generator.tell("run", seconds)
    sizes = [0]
    while not runner.generator.has_reply(min(1, seconds / 4)):
        sizes.append(int(runner.server.sql(size)))
    return {**runner.generator.reply(), "peak_mb": max(sizes) / MEGABYTE}


def in_server(runner: Runner, _seconds: float) -> Sample:
    """Time one query in a new session, by the server's clock."""
    *answer, seconds = runner.server.sql(
        f"{runner.side.query}; SELECT extract(epoch FROM clock_timestamp() - now())"
    ).splitlines()
    if answer != [runner.side.answer]:
        raise BenchError(f"the query gave {answer}")
    return {"seconds": float(seconds)}


def stuck(runner: Runner, _seconds: float) -> Sample:
    """Send to listeners that sit in a transaction; weigh their backlog, and time every send.

    To deliver it would take its size times their number, so the view counts it instead.
    """
    server, healthy, cycles = runner.server, runner.side.load, runner.side.count
    assert runner.side.stalled
    listeners = runner.side.stalled.listeners
    unread = replace(healthy, listeners=0, audience=0)
    generators = stalled, broadcast, private = (
        runner.start(runner.side.stalled),
        runner.start(replace(unread, prefix=SHARED_CHANNEL, payload=BROADCAST_BYTES)),
        runner.start(
            replace(
                unread, prefix=runner.side.stalled.prefix, channels=listeners, payload=ID_DIGITS
            )
        ),
    )
    for generator in generators:
        generator.backends()
    stalled.ask("hold")

    empty = probes.disk_bytes(server)
    broadcasts, small = [], []
    for _ in range(cycles):
        broadcasts.append(broadcast.ask("run", count=BROADCASTS_PER_CYCLE))
        small.append(private.ask("run", count=listeners))
        small.append(runner.generator.ask("run", count=HEALTHY_PER_CYCLE))
    disk = probes.disk_bytes(server) - empty
    memory = int(server.sql("SELECT memory_bytes FROM pg_stat_fastnotify"))
    due = cycles * (BROADCASTS_PER_CYCLE + 1)
    whole = server.sql(f"SELECT count(*) FROM pg_stat_fastnotify_listeners WHERE pending = {due}")
    if int(whole) != listeners:
        raise BenchError(f"only {whole} of {listeners} listeners have {due} notifications pending")
    for generator in generators:
        generator.kill()

    text = cycles * (BROADCASTS_PER_CYCLE * BROADCAST_BYTES + listeners * ID_DIGITS)
    bound = 2 * (text + 64 * cycles * (BROADCASTS_PER_CYCLE + listeners)) + 16 * MEGABYTE
    return {
        "pending_mb": text / MEGABYTE,
        "memory_mb": memory / MEGABYTE,
        "disk_mb": disk / MEGABYTE,
        "space_per_byte": (memory + disk) / text,
        "disk_of_bound": disk / bound,
        "longest_broadcast_ms": max(sample["commit_max_us"] for sample in broadcasts) / 1000,
        "longest_small_ms": max(sample["commit_max_us"] for sample in small) / 1000,
    }


def pgbench(runner: Runner, seconds: float) -> Sample:
    """Run pgbench.  It takes only whole seconds, so the last rate gives it a count instead."""
    clients = next(int(word[2:]) for word in runner.side.pgbench if word.startswith("-c"))
    return runner.run_pgbench(f"-t{math.ceil(runner.pgbench_rate * seconds / clients)}")


def calls(runner: Runner, _seconds: float) -> Sample:
    """Count what a send costs the sender's backend, and the processes that deliver it."""
    count = runner.side.count

    def send() -> None:
        runner.generator.ask("run", count=count)

    roles = {
        "sender": runner.pids["sender"],
        "delivery": runner.pids["listener"] + probes.workers(runner.server, "courier"),
    }
    return {
        f"{role}_{name}": sum(probe(pid, send) for pid in pids) / count
        for role, pids in roles.items()
        for name, probe in (("syscalls", probes.count_syscalls), ("lwlocks", probes.count_lwlocks))
    }


def profiled(runner: Runner, seconds: float) -> Sample:
    """Run a timed round, and find the library's share of the senders' time."""
    data = runner.server.log.with_suffix(".perf")
    share = probes.library_share(runner.pids["sender"], lambda: timed(runner, seconds), data)
    return {"library_percent": share}


def idle_reader(runner: Runner, seconds: float) -> Sample:
    """Measure the processor time of the standby's workers while a listener waits."""
    assert runner.server.standby
    readers = probes.workers(runner.server.standby)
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
    "fill_and_take": fill_and_take,
    "watching_size": watching_size,
    "stuck": stuck,
    "calls": calls,
    "writes": writes,
    "idle_reader": idle_reader,
    "profiled": profiled,
    "in_server": in_server,
}
