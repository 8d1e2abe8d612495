"""Looks at the scratch servers' processes from outside."""

import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .model import BenchError
from .servers import Command, Server, output_of

LOCK_FUNCTIONS = ("LWLockAcquire", "LWLockConditionalAcquire", "LWLockAcquireOrWait")


def private_memory_mb(pid: int) -> float:
    """Return a process's resident memory that is neither shared nor a file's."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def cpu_seconds(pid: int) -> float:
    """Return the time that a process has run, or 0 if it has gone."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    except (FileNotFoundError, ProcessLookupError):
        return 0


def server_cpu_seconds(server: Server) -> float:
    """Return the time that a server and its pooler have run, with the processes that have ended."""
    running = [server.pid, *server.children(), *([server.pooler.pid] if server.pooler else [])]
    # After the program's name, the 14th and 15th fields are the ticks of ended children.
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    ended = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return ended + sum(map(cpu_seconds, running))


def process_title(pid: int) -> str:
    """Return what ps shows for a process, or nothing if it has gone."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def workers(server: Server, kind: str = "") -> list[int]:
    """Return the pids of fastnotify's background workers, or of those of one kind."""
    return [p for p in server.children() if re.search(f": fastnotify.*{kind}", process_title(p))]


def disk_bytes(server: Server) -> int:
    """Return the space that the data directory takes, without the WAL."""
    total = 0
    for directory, subdirectories, files in os.walk(server.directory):
        if "pg_wal" in subdirectories:
            subdirectories.remove("pg_wal")
        for name in files:
            with suppress(FileNotFoundError):
                total += Path(directory, name).stat().st_blocks * 512
    return total


def under_perf(command: Command, work: Callable[[], object]) -> str:
    """Run a command of perf during `work`, and return what it reports."""
    # perf measures while its own command runs: from the echo until the end of input.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*command, "--", "sh", "-c", "echo; cat"], stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as perf:
        assert perf.stdout
        if perf.stdout.readline():
            work()
        return perf.communicate()[1]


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


def library_share(pids: list[int], work: Callable[[], object], data: Path) -> float:
    """Profile processes during `work`, and return the percentage of their time in fastnotify."""
    record: Command = ["perf", "record", "-qNB", "-e", "cpu-clock", "-F", "20000", "-o", data]
    under_perf([*record, "-p", ",".join(map(str, pids))], work)
    files = output_of(["perf", "script", "-i", data, "-F", "ip,dso"]).splitlines()
    if not files:
        raise BenchError("perf took no sample")
    return 100 * sum("fastnotify.so" in file for file in files) / len(files)


def function_addresses(pid: int, names: tuple[str, ...]) -> list[int]:
    """Find functions in a process's program, which must be position-independent."""
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-", 1)[0], 16)
    symbols = (line.split() for line in output_of(["nm", "-D", f"/proc/{pid}/exe"]).splitlines())
    return [base + int(symbol[0], 16) for symbol in symbols if symbol[-1] in names]


def count_lwlocks(pid: int, work: Callable[[], object]) -> int:
    """Count the lightweight locks that a process takes during `work`, by hardware breakpoints."""
    events = ",".join(f"mem:{address:#x}:xu" for address in function_addresses(pid, LOCK_FUNCTIONS))
    report = under_perf(["perf", "stat", "-x,", "-e", events, "-p", str(pid)], work)
    counts = re.findall(r"^(\d+|<not counted>),", report, re.MULTILINE)
    if len(counts) != len(LOCK_FUNCTIONS):
        raise BenchError(f"perf could not count locks: {report.strip()}")
    return sum(int(count) for count in counts if count.isdigit())
