"""The command line."""

import argparse
import json
import os
import platform
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from .chart import chart
from .generator import build_generator
from .model import BenchError, Workload
from .report import Results, by_suite, markdown, number, rows
from .rounds import measure
from .runner import Plan
from .servers import Servers, output_of
from .workloads import SUITES, WORKLOADS, against_other

BENCH = Path(__file__).resolve().parent.parent
LOG_TAIL_LINES = 5


def positive(text: str) -> float:
    """Parse a number above zero."""
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    """Describe the command line."""
    parser = argparse.ArgumentParser(
        prog="bench/run", description="Benchmark fastnotify against core."
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help='suites, workloads or "all" (default: table)')
    add("--pg-config", default="pg_config", help="a pg_config, or a version from 15 to 18")
    add("--seconds", type=positive, default=0.2, help="length of a round (default: 0.2)")
    add("--rounds", type=int, default=25, help="rounds of each side (default: 25)")
    add("--side", action="append", help="run only this side; may be repeated")
    add("--against", type=Path, metavar="CHECKOUT", help="compare with another checkout instead")
    add("--during", metavar="COMMAND", help="run this, such as perf, during the rounds")
    add("--output", type=Path, help="directory for the results (default: under bench/results)")
    add("--report", type=Path, metavar="JSON", help="only report again on saved results")
    add("--list", action="store_true", help="list suites, workloads and sides")
    return parser


def select_workloads(names: list[str], only_sides: list[str] | None) -> list[Workload]:
    """Expand names into workloads, each once."""
    known = {**{name: [w] for name, w in WORKLOADS.items()}, **SUITES, "all": [*WORKLOADS.values()]}
    chosen = {}
    for name in names or ["table"]:
        if name not in known:
            raise BenchError(f'no suite or workload is called "{name}"; see --list')
        for workload in known[name]:
            kept = [side for side in workload.sides if not only_sides or side.name in only_sides]
            if kept:
                chosen[workload.name] = replace(workload, sides=kept)
    if not chosen:
        raise BenchError("none of these workloads has such a side; see --list")
    return list(chosen.values())


def progress(message: str) -> None:
    """Show progress, apart from the report."""
    print(message, end="", file=sys.stderr, flush=True)


def describe(pg_config: str, scratch: Path, plan: Plan) -> Results:
    """Start the results with what a reader needs to repeat them."""
    version = output_of([pg_config, "--version"])
    assertions = "--enable-cassert" in output_of([pg_config, "--configure"])
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    setup = {
        "server": version + (", with assertions" if assertions else ""),
        "machine": f"{cores} cores, {model[1] if model else platform.machine()}",
        "client": "libpq " + output_of(["pkg-config", "--modversion", "libpq"]),
        "kernel": f"{platform.system()} {platform.release()}",
        "file system": output_of(["df", "--output=fstype", scratch]).split()[-1],
        "load average at the start": f"{os.getloadavg()[0]:.2f}",
        "rounds": f"{plan.rounds} of {plan.seconds:g} s",
    }
    return Results(setup, int(re.findall(r"\d+", version)[0]))


def save(results: Results, directory: Path) -> None:
    """Write the samples, the report and a chart for each suite."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "results.json").write_text(json.dumps(asdict(results), indent=1) + "\n")
    (directory / "report.md").write_text(markdown(results), encoding="utf-8")
    for suite, found in by_suite(results).items():
        if drawing := chart(f"fastnotify on {results.setup['server']}", found):
            (directory / f"{suite}.svg").write_text(drawing, encoding="utf-8")


def run_workload(workload: Workload, servers: Servers, plan: Plan, results: Results) -> None:
    """Measure one workload.  A failure is recorded, and leaves nothing for the next to inherit."""
    start = time.monotonic()
    try:
        results.samples[workload.name] = measure(workload, servers, plan, progress)
    except (BenchError, OSError) as error:
        results.failures[workload.name] = str(error)
        progress(f" FAILED: {error}\n")
        for server in servers.started.values():
            lines = server.log.read_text(errors="replace").splitlines()
            for line in [x for x in lines if re.search("ERROR|PANIC|TRAP|terminated by", x)][
                -LOG_TAIL_LINES:
            ]:
                progress(f"    {server.log.name}: {line}\n")
        servers.stop_all()
        return
    shown = (
        f"{row.label} {row.show(row.value)}{'' if row.meets(row.value) else ' (missed)'}"
        + ("" if row.cost is None else f" at a cost of {number(row.cost)}")
        for row in rows(workload.name, results)
    )
    progress(f" {', '.join(shown)} [{time.monotonic() - start:.0f} s]\n")


def stage(checkout: Path, server: str) -> str:
    """Build a checkout into a private copy of an installation, and return its pg_config."""
    command = checkout / "scripts" / "stage"
    return output_of([command, shutil.which(server) or server]).splitlines()[-1]


def benchmark(args: argparse.Namespace, output: Path) -> Results:
    """Stage the extension and run the chosen workloads."""
    workloads = select_workloads(args.names, args.side)
    if args.against:
        workloads = [against_other(WORKLOADS[workload.name]) for workload in workloads]
    if args.rounds < 1:
        raise BenchError("--rounds must be at least 1")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    progress("building\n")
    pg_config = stage(BENCH.parent, args.pg_config)
    other_pg_config = stage(args.against.resolve(), args.pg_config) if args.against else pg_config
    bindir, other_bindir = (Path(output_of([p, "--bindir"])) for p in (pg_config, other_pg_config))
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        scratch = Path(name)
        plan = Plan(build_generator(scratch), args.seconds, args.rounds, args.during)
        results = describe(pg_config, scratch, plan)
        if args.against:
            results.setup["against"] = str(args.against)
        with Servers(bindir, other_bindir, scratch) as servers:
            for index, workload in enumerate(workloads, 1):
                progress(f"[{index}/{len(workloads)}] {workload.name} ")
                run_workload(workload, servers, plan, results)
                save(results, output)
    return results


def main() -> int:
    """Return 0 if every workload ran and counted right, whether or not it met its targets."""
    args = make_parser().parse_intermixed_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if args.list:
        for suite, workloads in SUITES.items():
            print(suite)
            for w in workloads:
                print(f"  {w.name:30}{w.title} [{', '.join(side.name for side in w.sides)}]")
        return 0
    try:
        if args.report:
            output = args.output or args.report.parent
            results = Results.read(args.report)
            save(results, output)
        else:
            output = args.output or BENCH / "results" / time.strftime("%Y%m%d-%H%M%S")
            results = benchmark(args, output)
    except (BenchError, OSError) as error:
        progress(f"bench/run: {error}\n")
        return 1
    except KeyboardInterrupt:
        progress("\ninterrupted\n")
        return 130
    print(markdown(results))
    progress(f"saved in {output}\n")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
