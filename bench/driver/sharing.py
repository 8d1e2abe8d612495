"""Finds the cache lines that sends on unrelated channels all write, from trace/writes.c."""

import os
import re
import signal
import struct
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median, mode
from typing import BinaryIO

from . import probes
from .model import BenchError, Sample
from .runner import Runner
from .servers import Server, output_of, wait_until

RECORD = struct.Struct("16Q")
LINE_BYTES = 64
LIBRARY = "fastnotify.so"
WARM_UP_SENDS = 50
SETTLE_SECONDS = 0.003
"""A send is over when nothing has been written for this long."""


@dataclass(frozen=True)
class Write:
    """One instruction's write to shared memory."""

    pid: int
    line: int  # the address of its cache line
    frames: tuple[int, ...]  # innermost first


@dataclass(frozen=True)
class Mapping:
    """A line of /proc/PID/maps."""

    start: int
    end: int
    path: str


@cache
def function_at(path: str, offset: int) -> str:
    """Name the function at an offset in a program, not one that was inlined into it."""
    return output_of(["addr2line", "-fie", path, hex(offset)]).splitlines()[-2]


class Names:
    """Names addresses.  They are the same in all of a server's processes."""

    def __init__(self, server: Server) -> None:
        """Read the server's mappings and its list of shared memory."""
        maps = Path(f"/proc/{server.pid}/maps").read_text()
        found = re.findall(r"^(\w+)-(\w+) (\S+) \S+ \S+ \S+ +(/\S+)", maps, re.MULTILINE)
        self.files = [Mapping(int(start, 16), int(end, 16), path) for start, end, _, path in found]
        self.segment = max(
            (m for m, fields in zip(self.files, found, strict=True) if fields[2] == "rw-s"),
            key=lambda mapping: mapping.end - mapping.start,
        )
        listing = server.sql(
            "SELECT off, allocated_size, name FROM pg_shmem_allocations"
            " WHERE off IS NOT NULL AND name IS NOT NULL"
        )
        self.allocations = [line.split("|") for line in listing.splitlines()]

    def place(self, address: int) -> str:
        """Name a place in shared memory."""
        if not self.segment.start <= address < self.segment.end:
            return f"a mapping of fastnotify's, at {address:#x}"
        offset = address - self.segment.start
        for start, size, name in self.allocations:
            if 0 <= offset - int(start) < int(size):
                return f"{name} + {offset - int(start)}"
        return f"unnamed, at {offset}"

    def file(self, address: int) -> str:
        """Return the program or library that has this code."""
        return next((m.path for m in self.files if m.start <= address < m.end), "")

    def function(self, address: int) -> str:
        """Name the function at an address."""
        if not (path := self.file(address)):
            return "?"
        base = min(mapping.start for mapping in self.files if mapping.path == path)
        return function_at(path, address - base)

    def is_own(self, write: Write) -> bool:
        """Tell whether fastnotify made the write, or called what made it."""
        return any(self.file(frame).endswith(LIBRARY) for frame in write.frames)

    def writer(self, write: Write) -> str:
        """Name the function that wrote, and its nearest callers, in fastnotify if it has some."""
        # A caller's frame holds the address after its call.
        code = [write.frames[0], *(frame - 1 for frame in write.frames[1:] if frame)]
        callers = [a for a in code[1:] if self.file(a).endswith(LIBRARY)] or code[1:]
        return " < ".join(self.function(address) for address in (code[0], *callers[:2]))


def read_until_quiet(trace: BinaryIO) -> list[Write]:
    """Return the writes since the last call, once no more are coming."""
    data = b""
    while True:
        time.sleep(SETTLE_SECONDS)
        more = trace.read()
        data += more
        if not more and len(data) % RECORD.size == 0:
            break
    return [
        Write(pid, address - address % LINE_BYTES, tuple(frames))
        for pid, address, *frames in RECORD.iter_unpack(data)
    ]


def trace_sends(runner: Runner, pids: list[int]) -> list[list[Write]]:
    """Return the writes of each of many sends, which take the channels in turn."""
    path = runner.server.trace
    start = path.stat().st_size
    time.sleep(0.1)
    for pid in pids:
        os.kill(pid, signal.SIGRTMIN)
    with path.open("rb", buffering=0) as trace:
        trace.seek(start)
        silent = set(pids)

        def all_report() -> bool:
            silent.difference_update(write.pid for write in read_until_quiet(trace))
            return not silent

        wait_until(all_report, "the tracer")
        sends = []
        for _ in range(runner.side.count * runner.side.load.channels):
            runner.generator.ask("run", count=1)
            sends.append(read_until_quiet(trace))
    if not all(sends):
        raise BenchError("the tracer missed a send")
    return sends


def sends_by_line(sends: list[list[Write]], channels: int) -> dict[int, Counter[int]]:
    """Count, for each cache line that several processes write, each channel's sends that did."""
    counts: dict[int, Counter[int]] = defaultdict(Counter)
    writers: dict[int, set[int]] = defaultdict(set)
    for index, send in enumerate(sends):
        for line in {write.line for write in send}:
            counts[line][index % channels] += 1
        for write in send:
            writers[write.line].add(write.pid)
    return {line: count for line, count in counts.items() if len(writers[line]) > 1}


def writes(runner: Runner, _seconds: float) -> Sample:
    """Count the cache lines that a send writes, and list fastnotify's that channels share.

    A line is common if on every channel most sends write it.  One that only
    some channels share belongs to a partition.  Rare writes, such as a refill or
    a flush of statistics, are not listed.
    """
    channels = runner.side.load.channels
    runner.generator.ask("run", count=WARM_UP_SENDS * channels)
    roles = {pid: role for role, pids in runner.pids.items() for pid in pids}
    roles.update(dict.fromkeys(probes.workers(runner.server, "courier"), "courier"))
    names = Names(runner.server)
    sends = trace_sends(runner, list(roles))
    is_own = cache(names.is_own)
    own = [[write for write in send if is_own(write)] for send in sends]

    def common(by_line: dict[int, Counter[int]]) -> int:
        return sum(
            len(counts) == channels and min(counts.values()) > runner.side.count / 2
            for counts in by_line.values()
        )

    own_by_line = sends_by_line(own, channels)
    sample: Sample = {
        "written_lines": median(len({write.line for write in send}) for send in sends),
        "common_lines": common(sends_by_line(sends, channels)),
        "own_common_lines": common(own_by_line),
    }
    for line, counts in sorted(own_by_line.items(), key=lambda item: -item[1].total()):
        sharers = sum(count > runner.side.count / 4 for count in counts.values())
        if sharers > 1:
            found = [write for send in own for write in send if write.line == line]
            cells = (
                f"{sharers} of {channels}",
                names.place(line),
                ", ".join(sorted({roles[write.pid] for write in found})),
                names.writer(mode(found)),
            )
            sample["\t".join(("line", *cells))] = counts.total() / len(sends)
    return sample
