"""The tables of docs/performance.md."""

from dataclasses import dataclass

from .model import COST, Figure
from .workloads import SUITES


@dataclass(frozen=True)
class Cell:
    """A figure, and a format with {value}, {percent} or {spread}."""

    figure: Figure
    form: str = "{value}"


@dataclass(frozen=True)
class Line:
    """A line of a table.  Without a label it takes the workload's title."""

    workload: str
    cells: list[Cell]
    label: str = ""


@dataclass(frozen=True)
class Table:
    """A block of the page."""

    header: tuple[str, ...]
    lines: list[Line]
    older: bool = False  # from the run on a server before 19


def value(side: str, metric: str = "rate", unit: str = "") -> Cell:
    """Show a side's median."""
    return Cell(Figure(side, metric=metric), f"{{value}} {unit}".strip())


def ratio(side: str, over: str, metric: str = "rate") -> Cell:
    """Show a ratio with its spread."""
    return Cell(Figure(side, over, metric=metric), "{value}x ({spread})")


def share(side: str, over: str, metric: str = "rate", less: str | None = None) -> Cell:
    """Show a ratio as a percentage."""
    return Cell(Figure(side, over, metric=metric, less=less), "{percent}")


def cost(side: str, over: str = "core") -> Cell:
    """Show the ratio of the servers' processor times."""
    return Cell(Figure(side, over, metric=COST))


def against_core(side: str, metric: str = "rate") -> list[Cell]:
    """Show a side's ratio to core, and its cost."""
    return [ratio(side, "core", metric), cost(side)]


def pair(side: str, over: str, metric: str = "rate", unit: str = "a second") -> list[Cell]:
    """Show two sides and their ratio."""
    return [value(side, metric, unit), value(over, metric, unit), ratio(side, over, metric)]


FAST = "fastnotify"
CPU = "cpu_per_delivery_us"
FAN_OUTS = [workload.name for workload in SUITES["fanouts"]]
RATES = [w.name for w in SUITES["table"] if w.name not in (*FAN_OUTS, "paced")]
AGAINST_19 = RATES + FAN_OUTS
BOUNDED = [value(FAST), *against_core(FAST), share(FAST, "ceiling")]
COSTING = [Cell(Figure("accelerated", "core", metric=COST), "{value} ({spread})")]

TABLES = {
    "rates": Table(
        ("Workload", "Sends a second", "Against 19", "Cost", "Of the ceiling"),
        [Line(name, BOUNDED) for name in RATES],
    ),
    "fan-outs": Table(
        ("Workload", "Sends a second", "Against 19", "Cost", "Of Redis", "CPU", "Redis's CPU"),
        [
            Line(
                name,
                [value(FAST), *against_core(FAST), share(FAST, "redis")]
                + [value(side, CPU, "µs") for side in (FAST, "redis")],
            )
            for name in FAN_OUTS
        ],
    ),
    "latency": Table(
        ("From a send to its arrival", "Median", "99th percentile"),
        [
            Line("paced", [value(side, f"latency_{p}_us", "µs") for p in ("p50", "p99")], label)
            for side, label in ((FAST, "With fastnotify"), ("core", "PostgreSQL 19"))
        ],
    ),
    "inputs": Table(
        ("Workload", "Against 19", "Cost"),
        [
            Line("accelerated-pg-notify", against_core("accelerated")),
            Line("accelerated-notify", against_core("accelerated")),
            Line("trigger", against_core("accelerated")),
            *(
                Line(name, against_core(FAST))
                for name in ("tcp", "tls-pingpong", "payload-7999", "unheard", "channels-100000")
            ),
            Line(
                "listen-simple",
                against_core("accelerated", "chore_rate"),
                "`LISTEN` and `UNLISTEN` with no other load",
            ),
            Line("connect", against_core("accelerated", "chore_rate")),
            Line("not-accelerated", against_core("loaded"), "8 senders with acceleration off"),
            Line(
                "pgbench-select-only-simple",
                against_core("loaded"),
                "no notifications: pgbench select-only with the library loaded",
            ),
        ],
    ),
    "costs": Table(
        ("Work", "Cost"),
        [Line(w.name, COSTING) for w in SUITES["costs"] if w.name != "unused-profile"],
    ),
    "spread": Table(
        ("Sending and reading", "Cost"),
        [
            Line(f"spread-{name}", COSTING)
            for name in ("300", "50000-random", "fanout", "overlap", "sparse", "dense")
        ],
    ),
    "unused": Table(
        ("Work", "The library's share of the backend's time"),
        [
            Line(
                "unused-profile",
                [Cell(Figure("accelerated", metric="library_percent"), "{value}%")],
            )
        ],
    ),
    "older": Table(
        ("Workload", "Sends a second", "Against core", "Cost", "Of the ceiling"),
        [Line(workload.name, BOUNDED) for workload in SUITES["engine"]],
        older=True,
    ),
    "space": Table(
        ("Waiting", "Payloads", "Memory", "Disk", "Space per byte")
        + ("Longest small send", "Longest broadcast"),
        [
            Line(
                workload.name,
                [value("accelerated", f"{what}_mb", "MB") for what in ("pending", "memory", "disk")]
                + [value("accelerated", "space_per_byte")]
                + [value("accelerated", f"longest_{s}_ms", "ms") for s in ("small", "broadcast")],
            )
            for workload in SUITES["space"]
        ],
    ),
    "backlog": Table(
        ("Work", "fastnotify", "PostgreSQL 19", "Ratio"),
        [
            Line("drain", pair(FAST, "core")),
            Line("huge", pair(FAST, "core", "seconds", "s")),
            Line("huge", pair(FAST, "core", "sender_memory_mb", "MB"), "its sender's memory"),
        ],
    ),
    "durable": Table(
        ("Work", "fastnotify", "Other", "Ratio"),
        [
            Line(name, pair("durable", over, metric), label)
            for name, over, metric, label in (
                ("durable-send", "pgmq", "rate", "64 clients, one send a transaction; `send`"),
                ("durable-send", "insert", "rate", "the same; a plain one-row INSERT"),
                ("durable-batch", "pgmq", "rate", "8 clients, 100 a transaction; `send_batch`"),
                ("durable-batch", "pgmq", "take_rate", "4 takers, 100 at a time; `pop`"),
            )
        ],
    ),
    "ordered": Table(
        ("Against", "Ordered", "Other", "Ratio"),
        [
            Line(name, pair("ordered", over, "take_rate"), label)
            for name, over, label in (
                ("durable-ordered", "unordered", "the same without order; a backlog of 100,000"),
                ("durable-grouped", "pgmq", "`read_grouped` and `delete`; a backlog of 10,000"),
            )
        ],
    ),
    "history-batch": Table(
        ("Channels", "fastnotify", "pgmq", "Ratio"),
        [
            Line("history-batch", pair("retained", "pgmq"), "one"),
            Line("history-batch", pair("spread", "pgmq"), "10,000, at random"),
            Line("history-batch", pair("unretained", "pgmq"), "the same without `retain`"),
        ],
    ),
    "history-read": Table(
        ("Each read gets", "1,000 reads take"),
        [
            Line("history-read", [value("quiet", "seconds", "s")], "5 notifications"),
            Line("history-read", [value("usual", "seconds", "s")], "50 notifications"),
        ],
    ),
    "together": Table(
        ("Queue", "Messages a second", "Against pgmq", "Tables at their largest"),
        [
            Line(
                "durable-together",
                [value(side), Cell(Figure(side, "pgmq"), "{value}x"), value(side, "peak_mb", "MB")],
                label,
            )
            for side, label in (
                ("durable", "a durable subscription"),
                ("held", "the same while an old snapshot is held"),
                ("pgmq", "a pgmq queue"),
            )
        ],
    ),
    "readers": Table(
        ("Reader", "Median", "99th percentile", "Median after COMMIT has returned"),
        [
            Line(
                name,
                [
                    value(side, f"{span}_us", "µs")
                    for span in ("latency_p50", "latency_p99", "after_commit_p50")
                ],
                label,
            )
            for name, side, label in (
                ("durable-latency", "durable", "a waiting taker of a durable subscription"),
                ("standby-latency", "replicated", "a listener on a standby, on loopback"),
            )
        ],
    ),
    "features": Table(
        ("Work; what it is compared with", "fastnotify", "Other", "Ratio"),
        [
            Line(name, pair(side, over), label)
            for name, side, over, label in (
                ("worker-group", "group", "core", "jobs for a group of 100; core's broadcast"),
                (
                    "subscription",
                    "subscription",
                    "table",
                    "a subscription that is not durable; a table with `SKIP LOCKED`, which is",
                ),
                ("megabyte", FAST, "select", "payloads of 1 MB; selecting the same bytes"),
                (
                    "standby-primary",
                    "replicated",
                    "unreplicated",
                    "INSERT and notify on a replicated channel; on a local one",
                ),
            )
        ],
    ),
    "rules": Table(
        ("10,000 rules", "Sends a second", "Against no rule"),
        [
            Line("rules", [value(side), ratio(side, "none")], label)
            for side, label in (
                ("exact", "on the channels in use"),
                ("prefixes", "on prefixes of them"),
                ("elsewhere", "on other channels"),
            )
        ],
    ),
    "watch": Table(
        ("Table", "UPDATE and commit", "Time added, of the trigger's"),
        [
            Line(
                "watch",
                [
                    value(side, "statement_ms", "ms"),
                    share(side, "trigger", "statement_ms", less="plain"),
                ],
                label,
            )
            for side, label in (
                ("plain", "plain"),
                ("trigger", "with a PL/pgSQL trigger"),
                ("watch", "with `fastnotify_watch()`"),
            )
        ],
    ),
    "per-send": Table(
        ("For one send", "fastnotify", "PostgreSQL 19", "Ceiling"),
        [
            Line(name, [value(side, metric) for side in (FAST, "core", "ceiling")], label)
            for name, metric, label in (
                ("per-send-calls", "sender_syscalls", "the sender's system calls"),
                ("per-send-calls", "sender_lwlocks", "the sender's LWLocks"),
                ("per-send-calls", "delivery_syscalls", "system calls to deliver"),
                ("per-send-calls", "delivery_lwlocks", "LWLocks to deliver"),
                ("per-send-lines", "written_lines", "shared cache lines written"),
                ("per-send-lines", "common_lines", "of those, written on every channel"),
                ("per-send-lines", "own_common_lines", "of those, written by fastnotify"),
            )
        ],
    ),
}
