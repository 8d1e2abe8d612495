"""The terms in which workloads are written."""

from dataclasses import dataclass, field
from typing import Literal

Sample = dict[str, float]
"""What one round of one side measured, by metric."""

ServerKind = Literal["stock", "loaded", "with_standby", "replicating", "redis"]
Protocol = Literal["prepared", "simple", "redis"]
Method = Literal["timed", "counted", "drain", "pgbench", "traced", "idle_reader"]


class BenchError(Exception):
    """A run that does not count."""


@dataclass(frozen=True)
class Load:
    """What the load generator does.  In statements, $1 is a channel and $2 a payload."""

    # flood: each sender sends again as soon as it has committed.
    # lockstep: the next is sent once every listener has the last.
    # pingpong: lockstep between two connections that both listen.
    # paced: `rate` sends a second, whatever the server does.
    # connect: no sends; connect, listen and leave, over and over.
    mode: Literal["flood", "lockstep", "pingpong", "paced", "connect"] = "flood"
    protocol: Protocol = "prepared"
    transport: Literal["unix", "tcp", "tls"] = "unix"
    settings: str = ""  # for every connection, as in PGOPTIONS
    send: str = ""
    listen: str = ""
    senders: int = 1
    listeners: int = 1
    on_standby: bool = False  # where the listeners connect
    idle: int = 0  # more listeners, each on a channel of its own that stays silent
    channels: int = 1
    prefix: str = "c"  # channels are this and a number
    audience: int = 1  # arrivals due for each notification
    batch: int = 1  # notifications that one statement sends, numbered from $2
    payload: int = 32  # bytes
    pad_in_sql: bool = False  # $2 is only the number, and the statement pads it
    ordered: bool = True  # each sender's notifications must arrive in order
    rate: int = 0
    latency: bool = False  # time every notification
    fetch: str = ""  # the listener repeats this; $1 is the first column of its latest row
    fetch_pause_us: int = 0
    chores: int = 0  # more connections, which alternate `chore` and `chore_undo`
    chore_setup: str = ""
    chore: str = ""
    chore_undo: str = ""


@dataclass(frozen=True)
class Side:
    """One of the things that a workload compares.  Each has a server to itself."""

    name: str
    server: ServerKind
    load: Load
    method: Method = "timed"
    count: int = 0  # statements in a round, for the methods that are not timed
    pgbench: tuple[str, ...] = ()  # its arguments; its script is load.send, if that is set
    teardown: str = ""  # removes what would outlive its connections
    stuck: "Side | None" = None  # its backlog waits on the same server during all rounds

    @property
    def is_serial(self) -> bool:
        """Tell whether one client exchanges single notifications or statements with the server."""
        load = self.load
        if self.method == "pgbench":
            return "-c1" in self.pgbench
        return load.mode == "pingpong" or (
            load.mode == "flood"
            and self.method == "timed"
            and load.senders + load.chores == load.batch == 1
            and load.listeners <= 1
            and not load.pad_in_sql
        )


@dataclass(frozen=True)
class Figure:
    """A line of the report: a side's median, divided by that of `over` if given."""

    side: str
    over: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    metric: str = "rate"
    before_19: float | None = None  # replaces at_least on servers 15 to 18


@dataclass(frozen=True)
class Workload:
    """Sides that run in turn, and the figures that compare them."""

    name: str
    title: str
    sides: list[Side]
    figures: list[Figure] = field(default_factory=list)
    time_share: float = 1.0  # of --seconds
    round_share: int = 1  # of --rounds, for a target that is close to the noise
    max_rounds: int | None = None

    @property
    def one_core(self) -> bool:
        """Tell whether only one statement is ever under way, so that a second core adds nothing."""
        return all(side.is_serial for side in self.sides)
