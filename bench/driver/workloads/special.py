"""Workloads for backlog, scaling, and what core does not have."""

from dataclasses import replace

from ..model import Figure, Load, Side, Workload
from ..sides import (
    ACCELERATED,
    CEILING,
    CORE,
    FAST,
    FLOOD,
    INSERT,
    INSERT_AND_NOTIFY,
    SHARED_CHANNEL,
    Api,
    batches,
    fan_out,
    padded,
    sides,
)
from .common import CHURN, EIGHT, INSERTS, PACED

# Backlog


def drain(name: str, title: str, load: Load, transactions: int) -> Workload:
    """Time only the delivery of what was sent while the listener sat in a transaction."""
    both = [replace(side, method="drain", count=transactions) for side in sides(load, FAST, CORE)]
    return Workload(name, title, both, [Figure("fastnotify", "core", 1)], max_rounds=3)


def huge(api: Api, size: int, name: str | None = None) -> Side:
    """Send one transaction in each round."""
    return replace(api.side(batches(size), name), method="counted", count=1)


def space(listeners: int) -> Workload:
    """Weigh 80 MB of broadcasts that wait for listeners with a channel of their own as well."""
    both = f"LISTEN {SHARED_CHANNEL}0; LISTEN $1"
    stalled = Load(senders=0, listeners=listeners, channels=listeners, prefix="user", listen=both)
    side = replace(
        ACCELERATED.side(replace(FLOOD, latency=True)),
        method="stuck",
        count=42,
        stalled=ACCELERATED.side(stalled).load,
    )
    limits = {
        "space_per_byte": None,
        "disk_of_bound": 1,
        "longest_small_ms": 50,
        "longest_broadcast_ms": 50,
    }
    return Workload(
        f"space-{listeners}",
        f"{listeners:,} stuck listeners",
        [side],
        [Figure(side.name, at_most=limit, metric=metric) for metric, limit in limits.items()],
        max_rounds=1,
    )


SPACE = [space(listeners) for listeners in (10, 100, 1000)]
GIGABYTE_BACKLOG = replace(FAST.side(replace(batches(128, 4096), prefix="stuck")), count=2048)
BACKLOG = [
    *SPACE,
    drain("drain", "draining 200 MB, sent 100 to a transaction", batches(100, 1000), 2000),
    drain("drain-singles", "draining 25 MB, sent singly", replace(EIGHT, payload=500), 50_000),
    Workload(
        "stuck",
        "8 senders beside a stuck listener with 1 GB",
        [replace(FAST.side(EIGHT, "stuck"), stuck=GIGABYTE_BACKLOG), FAST.side(EIGHT, "alone")],
        [Figure("stuck", "alone", 0.9)],
    ),
    Workload(
        "huge",
        "5 million notifications in one transaction",
        [huge(FAST, 5_000_000), huge(CORE, 5_000_000), huge(FAST, 500_000, "tenth")],
        [
            Figure("fastnotify", "core", at_most=1, metric="seconds"),
            Figure("fastnotify", "core", at_most=1, metric="sender_memory_mb"),
            Figure("fastnotify", "tenth"),
        ],
        max_rounds=3,
    ),
]

# Beyond core

GROUP = replace(fan_out(100), audience=1, listen="SELECT fastnotify_listen('$1', 'workers')")
FETCHING = replace(EIGHT, fetch_size=1000, fetch_pause_us=1000)
SUBSCRIPTION = replace(
    FETCHING,
    listen="SELECT fastnotify_subscribe('bench', ARRAY['$1'])",
    fetch="SELECT id, channel, payload FROM fastnotify_fetch('bench', $1, 1000)",
)
TABLE_QUEUE = replace(
    FETCHING,
    send=INSERT,
    listen="SELECT 0",
    fetch="DELETE FROM events WHERE id = ANY (ARRAY("
    "SELECT id FROM events ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED))"
    " RETURNING id, channel, payload",
    ordered=False,
)
MEGABYTE = 1 << 20
LARGE = replace(FLOOD, payload=MEGABYTE, pad_in_sql=True)
FEATURES = [
    Workload(
        "worker-group",
        "100 idle workers, one job at a time",
        [FAST.side(GROUP, "group"), CORE.side(fan_out(100))],
        [Figure("group", "core", 10), Figure("group", at_most=1, metric="wakeups_per_send")],
    ),
    Workload(
        "subscription",
        "8 senders, read in batches; only the table is durable",
        [
            replace(
                FAST.side(SUBSCRIPTION, "subscription"),
                setup="SELECT fastnotify_subscribe('bench', ARRAY['c0'])",
            ),
            CORE.side(TABLE_QUEUE, "table"),
        ],
        [Figure("subscription", "table", 5)],
        round_share=3,
    ),
    Workload(
        "megabyte",
        "payloads of 1 MB",
        [
            FAST.side(replace(LARGE, send=f"SELECT {{notify}}($1, {padded('$2', MEGABYTE)})")),
            CORE.side(
                replace(LARGE, send=f"SELECT 0, $1, {padded('$2', MEGABYTE)}", listeners=0),
                "select",
            ),
        ],
        [Figure("fastnotify", "select", 0.5)],
    ),
]

# Costs that must not grow

READ_VIEWS = " UNION ALL ".join(
    f"SELECT count(v.*) FROM pg_stat_fastnotify{view} AS v"
    for view in ("", "_listeners", "_channels", "_latency")
)
CROWDED = replace(PACED, rate=1000, channels=100_000)
LISTENS = replace(CHURN, senders=0, listeners=0, chores=1)
LISTEN_TO_MANY = "SELECT count(fastnotify_listen('held' || n)) FROM generate_series(1, {}) AS n"
ONE_BY_ONE = replace(FLOOD, mode="lockstep")
MANY_CHANNELS = replace(LISTENS, chore_setup=LISTEN_TO_MANY.format(100_000))
SCALING = [
    Workload(
        "views",
        "reading the views with 1,000 listeners and 100,000 channels",
        [
            FAST.side(replace(CROWDED, chores=1, chore=READ_VIEWS), "reading"),
            FAST.side(CROWDED, "quiet"),
        ],
        [
            Figure("reading", at_most=1000, metric="chore_ms"),
            *(Figure("reading", "quiet", metric=f"latency_{p}_us") for p in ("p99", "max")),
        ],
        time_share=5,
        max_rounds=3,
    ),
    Workload(
        "listen-cost",
        "listen and unlisten beside 100,000 channels, and beside 10",
        [
            FAST.side(MANY_CHANNELS, "many"),
            FAST.side(replace(LISTENS, chore_setup=LISTEN_TO_MANY.format(10)), "few"),
        ],
        [Figure("many", "few", 0.9, metric="chore_rate")],
        time_share=0.5,
    ),
]

REPLICATED = replace(FAST, name="replicated", server="replicating")
CROWD = replace(ONE_BY_ONE, idle=1000, chores=1, chore_setup=MANY_CHANNELS.chore_setup)
PAIRS = replace(ONE_BY_ONE, senders=8, listeners=8, channels=8)
PER_SEND = [
    Workload(
        "per-send-calls",
        "one send beside 1,000 unrelated listeners and 100,000 channels, and beside none",
        [
            replace(side, method="calls", count=500)
            for side in (FAST.side(CROWD, "crowded"), *sides(ONE_BY_ONE, FAST, CORE, CEILING))
        ],
        [
            Figure("crowded", over, at_most=limit, metric=f"{role}_{what}")
            for role in ("sender", "delivery")
            for what in ("syscalls", "lwlocks")
            for over, limit in (("fastnotify", 1.1 if role == "sender" else None), ("core", None))
        ],
        max_rounds=1,
    ),
    Workload(
        "per-send-lines",
        "what a send writes, on 8 channels with a sender and a listener each",
        [
            replace(side, method="writes", count=16)
            for side in (
                *sides(PAIRS, FAST, CORE, CEILING),
                # A commit that writes, on a channel that is not replicated.
                REPLICATED.side(replace(PAIRS, send=INSERT_AND_NOTIFY, prefix="local"), "writing"),
            )
        ],
        [
            *(
                Figure(side, metric=metric)
                for metric in ("written_lines", "common_lines")
                for side in ("fastnotify", "core", "ceiling")
            ),
            *(Figure(s, at_most=0, metric="own_common_lines") for s in ("fastnotify", "writing")),
        ],
        max_rounds=1,
    ),
]

# Standbys

UNREPLICATED = replace(FAST, name="unreplicated", server="with_standby")
TO_STANDBY = replace(INSERTS, mode="paced", senders=1, rate=100, on_standby=True, latency=True)
POLL_STANDBY = replace(
    TO_STANDBY,
    send=INSERT,
    listen="SELECT 0",
    fetch="SELECT id, channel, payload FROM events WHERE id > $1::bigint ORDER BY id",
)
STANDBY = [
    Workload(
        "standby-latency",
        "from the start of an INSERT to the standby, against polling for its row",
        [REPLICATED.side(TO_STANDBY), UNREPLICATED.side(POLL_STANDBY, "polling")],
        [
            Figure("replicated", at_most=2000, metric="latency_p50_us"),
            Figure("replicated", metric="after_commit_p50_us"),
            Figure("replicated", "polling", metric="latency_p50_us"),
        ],
        time_share=5,
        max_rounds=5,
    ),
    Workload(
        "standby-primary",
        "64 clients, an INSERT and a notification, with a standby",
        sides(INSERTS, REPLICATED, UNREPLICATED),
        [Figure("replicated", "unreplicated", 0.85)],
    ),
    Workload(
        "standby-idle",
        "the standby's reader when nothing happens",
        [replace(REPLICATED.side(TO_STANDBY), method="idle_reader")],
        [Figure("replicated", at_most=0.1, metric="reader_cpu_percent")],
        time_share=15,
        max_rounds=3,
    ),
]
