"""The terms in which workloads are written."""

from dataclasses import dataclass, field
from typing import Literal

Sample = dict[str, float]
"""What one round of one side measured, by metric."""

ServerKind = Literal["stock", "loaded", "with_standby", "replicating", "queues", "redis"]
Protocol = Literal["prepared", "simple", "redis"]
Method = Literal[
    "timed",
    "counted",
    "drain",
    "fill_and_take",
    "watching_size",
    "pgbench",
    "calls",
    "writes",
    "stuck",
    "idle_reader",
    "profiled",
    "in_server",
]
"""How a round is measured; methods.py has a function for each."""

COST = "cpu_us"
"""The server's processor time for one send, or where there is none, for one chore."""

ANY_PAYLOAD = -1
"""As a payload's size: the server makes up the payloads, so arrivals are only counted."""


class BenchError(Exception):
    """A run that does not count."""


@dataclass(frozen=True)
class Load:
    """What the load generator does.  In statements, $1 is a channel and $2 a payload."""

    # flood: each sender sends again as soon as it has committed.
    # eager: a flood from one sender, whose replies are read ahead of the listeners' input.
    # lockstep: the next is sent once every listener has the last.
    # pingpong: lockstep between two connections that both listen.
    # paced: `rate` sends a second, whatever the server does.
    # connect: no sends; connect, listen and leave, over and over.
    mode: Literal["flood", "eager", "lockstep", "pingpong", "paced", "connect"] = "flood"
    protocol: Protocol = "prepared"
    # pooled: TLS to a PgBouncer in session mode, which reaches the server by its Unix socket.
    transport: Literal["unix", "tcp", "tls", "pooled"] = "unix"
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
    window: int = 0  # a flood pauses while this many arrivals are due
    latency: bool = False  # time every notification
    fetch: str = ""  # listeners repeat this; $1 is the first column of their latest row
    fetch_size: int = -1  # after this many rows they fetch again at once
    wait: str = ""  # after fewer they run this,
    fetch_pause_us: int = 0  # or else pause
    chores: int = 0  # more connections, which alternate `chore` and `chore_undo`
    chore_setup: str = ""
    chore: str = ""
    chore_undo: str = ""
    fresh_channels: bool = False  # each chore has a channel of its own; for the simple protocol


@dataclass(frozen=True)
class Side:
    """One of the things that a workload compares."""

    name: str
    server: ServerKind
    load: Load
    method: Method = "timed"
    count: int = 0  # statements in a round, for the methods that are not timed
    pgbench: tuple[str, ...] = ()  # its arguments; its script is load.send, if that is set
    setup: str = ""  # runs first; the servers are discarded after such a workload
    before_round: str = ""
    before_taking: str = ""
    query: str = ""  # for "in_server"; it must give the text in `answer`
    answer: str = ""
    tables: str = ""  # a LIKE pattern for those whose size is watched
    old_snapshot: bool = False  # one is held during each round
    stalled: Load | None = None  # the listeners that the method "stuck" sends to
    stuck: "Side | None" = None  # its backlog waits on the same server during all rounds
    other_checkout: bool = False  # its server has the library that --against names


@dataclass(frozen=True)
class Figure:
    """A line of the report: a side's median, divided by that of `over` if given."""

    side: str
    over: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    metric: str = "rate"
    less: str | None = None  # this side's value is first subtracted from both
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
    one_server: bool = False  # otherwise each side has a server to itself
