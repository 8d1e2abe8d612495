"""Looks at the scratch servers' processes from outside."""

import re
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from .model import BenchError
from .servers import output_of

LINE_BYTES = 64
PIECE_BYTES = 1 << 16
LOCK_FUNCTIONS = ("LWLockAcquire", "LWLockConditionalAcquire", "LWLockAcquireOrWait")


def private_memory_mb(pid: int) -> float:
    """Return a process's resident memory that is neither shared nor a file's."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def cpu_seconds(pid: int) -> float:
    """Return the time that a process has run."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def process_title(pid: int) -> str:
    """Return what ps shows for a process, or nothing if it has gone."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def shared_memory(pid: int) -> list[bytes]:
    """Return a copy of a process's writable shared memory, in pieces."""
    pieces = []
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for mapping in re.findall(
            r"^(\w+)-(\w+) rw-s", Path(f"/proc/{pid}/maps").read_text(), re.M
        ):
            start, end = (int(address, 16) for address in mapping)
            for offset in range(start, end, PIECE_BYTES):
                memory.seek(offset)
                pieces.append(memory.read(min(PIECE_BYTES, end - offset)))
    return pieces


def count_changed_lines(pid: int, work: Callable[[], object]) -> int:
    """Count the cache lines of shared memory that `work` leaves changed.

    A lock that was taken and released leaves no change.  Background processes
    add changes of their own, so this is the least of a few tries.
    """
    counts = []
    after = shared_memory(pid)
    for _ in range(3):
        work()
        before, after = after, shared_memory(pid)
        counts.append(
            sum(
                old[i : i + LINE_BYTES] != new[i : i + LINE_BYTES]
                for old, new in zip(before, after, strict=True)
                if old != new
                for i in range(0, len(old), LINE_BYTES)
            )
        )
    return min(counts)


def count_syscalls(pid: int, work: Callable[[], object]) -> int:
    """Count the system calls of a process during `work`, with strace."""
    command = ["strace", "-c", "-U", "calls,name", "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert strace.stderr
        try:
            if "attached" not in (greeting := strace.stderr.readline()):
                raise BenchError(greeting.strip())
            work()
        finally:
            strace.send_signal(signal.SIGINT)
        total = re.search(r"(\d+) total", strace.stderr.read())
    return int(total[1]) if total else 0


def function_addresses(pid: int, names: tuple[str, ...]) -> list[int]:
    """Find functions in a process's program, which must be position-independent."""
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-", 1)[0], 16)
    symbols = (line.split() for line in output_of(["nm", "-D", f"/proc/{pid}/exe"]).splitlines())
    return [base + int(symbol[0], 16) for symbol in symbols if symbol[-1] in names]


def count_lwlocks(pid: int, work: Callable[[], object]) -> int:
    """Count the lightweight locks that a process takes during `work`, by hardware breakpoints."""
    events = ",".join(f"mem:{address:#x}:xu" for address in function_addresses(pid, LOCK_FUNCTIONS))
    # perf counts while its command runs: from the echo until the end of input.
    command = ["perf", "stat", "-x,", "-e", events, "-p", str(pid), "--", "sh", "-c", "echo; cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as perf:
        assert perf.stdout
        if perf.stdout.readline():
            work()
        _, report = perf.communicate()
    counts = re.findall(r"^(\d+|<not counted>),", report, re.MULTILINE)
    if len(counts) != len(LOCK_FUNCTIONS):
        raise BenchError(f"perf could not count locks: {report.strip()}")
    return sum(int(count) for count in counts if count.isdigit())
