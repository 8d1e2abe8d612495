"""The workloads, their floors, and the suites that group them."""

from dataclasses import replace

from .model import Figure, Load, Side, Workload
from .sides import (
    ACCELERATED,
    CEILING,
    CORE,
    FAST,
    FLOOD,
    INSERT,
    INSERT_AND_NOTIFY,
    LOADED,
    PINGPONG,
    REDIS,
    SIMPLE_NOTIFY,
    SIMPLE_SELECT,
    TRIGGER,
    Api,
    batches,
    fan_out,
    padded,
    sides,
)

EIGHT = replace(FLOOD, senders=8)
INSERTS = replace(FLOOD, senders=64, send=INSERT_AND_NOTIFY)
SIMPLE = replace(EIGHT, protocol="simple", send=SIMPLE_SELECT)
MEGABYTE = 1 << 20


def versus(name: str, title: str, load: Load, floor: float | None, api: Api = FAST) -> Workload:
    """Compare one API with core."""
    return Workload(name, title, sides(load, api, CORE), [Figure(api.name, "core", floor)])


def bounded(
    name: str, title: str, load: Load, core: float | None, ceiling: float | None = None
) -> Workload:
    """Compare fastnotify with core, and with the same statements without a notification."""
    figures = [Figure("fastnotify", "core", core), Figure("fastnotify", "ceiling", ceiling)]
    return Workload(name, title, sides(load, FAST, CORE, CEILING), figures)


def brief(workloads: list[Workload]) -> list[Workload]:
    """Give half of the time to each round."""
    return [replace(workload, time_share=0.5) for workload in workloads]


def pgbench(api: Api, load: Load, *arguments: str) -> Side:
    """Let pgbench send; the generator only listens."""
    return replace(api.side(replace(load, senders=0)), method="pgbench", pgbench=arguments)


# The main table

PINGPONG_IDLE = Workload(
    "pingpong-idle-1000",
    "ping-pong beside 1,000 idle listeners",
    [*sides(replace(PINGPONG, idle=1000), FAST, CORE), FAST.side(PINGPONG, "alone")],
    [Figure("fastnotify", "core", 1.6, before_19=100), Figure("fastnotify", "alone", 0.9)],
)
SENDERS_64 = Workload(
    "senders-64",
    "64 senders",
    sides(replace(FLOOD, senders=64), FAST, CORE, CEILING),
    [Figure("fastnotify", "core", 3, before_19=2.5), Figure("fastnotify", "ceiling", 0.85)],
)
INSERT_64 = Workload(
    "insert",
    "64 clients, an INSERT and a notification",
    sides(INSERTS, FAST, CORE, CEILING),
    [Figure("fastnotify", "core"), Figure("fastnotify", "ceiling", 0.9, before_19=0.8)],
)
PINGPONG_ALONE = versus("pingpong", "ping-pong of two connections", PINGPONG, 1.4)

TABLE = [
    PINGPONG_ALONE,
    PINGPONG_IDLE,
    versus("senders-1", "1 sender, one listener", FLOOD, 1.3),
    versus("senders-8", "8 senders", EIGHT, 2.3),
    SENDERS_64,
    bounded("senders-128", "128 senders", replace(FLOOD, senders=128), 3, 0.8),
    bounded(
        "channels-500",
        "500 channels, each with a sender and a listener",
        replace(FLOOD, senders=500, listeners=500, channels=500),
        3.5,
    ),
    INSERT_64,
    bounded(
        "insert-slow-flush",
        "the same with a 1 ms flush",
        replace(INSERTS, settings="-c commit_delay=1000 -c commit_siblings=0"),
        20,
        0.9,
    ),
    versus("fanout-100", "fan-out to 100 listeners", fan_out(100), 2),
    versus("fanout-1000", "fan-out to 1,000 listeners", fan_out(1000), 2),
    versus(
        "batch",
        "100,000 notifications in one transaction",
        replace(batches(100_000), mode="lockstep"),
        2,
    ),
]

# Unchanged applications

NO_NOTIFICATIONS = Load(listeners=0)
DROP_IN = [
    *brief(
        [
            Workload(
                "accelerated-pg-notify",
                "accelerated pg_notify(), 8 senders",
                sides(EIGHT, ACCELERATED, FAST, CORE),
                [Figure("accelerated", "fastnotify", 0.95), Figure("accelerated", "core", 1)],
            ),
            Workload(
                "accelerated-notify",
                "accelerated NOTIFY, 8 senders, simple protocol",
                [*sides(replace(SIMPLE, send=SIMPLE_NOTIFY), ACCELERATED, CORE), FAST.side(SIMPLE)],
                [Figure("accelerated", "fastnotify", 0.95), Figure("accelerated", "core", 1)],
            ),
            versus(
                "not-accelerated",
                "core's path with the library loaded, 8 senders",
                EIGHT,
                0.9,
                LOADED,
            ),
            versus("not-accelerated-pingpong", "the same in ping-pong", PINGPONG, 0.9, LOADED),
        ]
    ),
    *(
        Workload(
            f"pgbench-{script}-{protocol}",
            f"pgbench {script}, {protocol}, library loaded",
            [
                pgbench(api, NO_NOTIFICATIONS, "-b", script, "-M", protocol, "-c4")
                for api in (LOADED, CORE)
            ],
            [Figure("loaded", "core", 0.98)],
        )
        for script in ("select-only", "tpcb-like")
        for protocol in ("simple", "prepared")
    ),
]

# Sweeps

PACED = replace(EIGHT, mode="paced", rate=5000, listeners=1000, channels=1000, latency=True)
SWEEPS = [
    PINGPONG_ALONE,
    *brief(
        [
            versus(
                f"pingpong-idle-{n}",
                f"ping-pong beside {n} idle listeners",
                replace(PINGPONG, idle=n),
                1,
            )
            for n in (10, 100)
        ]
    ),
    PINGPONG_IDLE,
    *(
        Workload(
            f"pgbench-notify-{n}",
            f"pgbench -c {n} sending NOTIFY, one listener",
            [
                pgbench(api, replace(FLOOD, send="NOTIFY c0", payload=0), f"-c{n}")
                for api in (ACCELERATED, CORE)
            ],
            [Figure("accelerated", "core", 1)],
            max_rounds=3,
        )
        for n in (1, 4, 16, 64, 128)
    ),
    Workload(
        "paced",
        "5,000 a second over 1,000 channels and listeners",
        sides(PACED, FAST, CORE),
        [Figure("fastnotify", "core", at_most=1, metric=f"latency_{p}_us") for p in ("p50", "p99")],
    ),
]

# Inputs that the table does not have

CHURN = replace(EIGHT, chores=4, chore="{listen}", chore_undo="{unlisten}")
WIDE = brief(
    [
        versus("trigger", "a row trigger, 8 clients", replace(EIGHT, send=TRIGGER), 1, ACCELERATED),
        versus("simple", "the simple protocol, 8 senders", SIMPLE, 1),
        versus("tcp", "TCP, 8 senders", replace(EIGHT, transport="tcp"), 1),
        versus("tls", "TLS, 8 senders", replace(EIGHT, transport="tls"), 1),
        versus("tls-pingpong", "TLS, ping-pong", replace(PINGPONG, transport="tls"), 1),
        *(
            versus(
                f"payload-{n}", f"payloads of {n:,} bytes, 8 senders", replace(EIGHT, payload=n), 1
            )
            for n in (0, 1000, 7999)
        ),
        versus(
            "unheard",
            "a channel with no listener, 8 senders",
            replace(EIGHT, listeners=0, audience=0, idle=10),
            1,
        ),
        Workload(
            "churn",
            "4 connections listen and unlisten beside 8 senders",
            sides(CHURN, FAST, ACCELERATED, CORE),
            [
                Figure("fastnotify", "core", 1),
                Figure("fastnotify", "core", 1, metric="chore_rate"),
                Figure("accelerated", "core", 1),
                Figure("accelerated", "core", 0.9, metric="chore_rate"),
            ],
        ),
        Workload(
            "listen",
            "listen and unlisten with no other load",
            sides(replace(CHURN, senders=0, chores=1), FAST, LOADED, CORE),
            [
                Figure("fastnotify", "core", 1, metric="chore_rate"),
                Figure("loaded", "core", 0.9, metric="chore_rate"),
            ],
        ),
        versus(
            "channels-100000",
            "100,000 channels on 100 listeners, 8 senders",
            replace(EIGHT, listeners=100, channels=100_000),
            1,
        ),
        Workload(
            "connect",
            "connect, listen and leave",
            sides(replace(FLOOD, mode="connect", senders=0, listeners=0), FAST, LOADED, CORE),
            [Figure(side, "core", 0.9, metric="chore_rate") for side in ("fastnotify", "loaded")],
        ),
    ]
)

BESIDE_REDIS = brief(
    [
        Workload(
            f"redis-{name}",
            f"{title}; Redis is not transactional",
            sides(load, FAST, REDIS),
            [Figure("fastnotify", "redis")],
        )
        for name, title, load in (
            ("senders-64", "64 senders", replace(FLOOD, senders=64)),
            ("fanout-100", "fan-out to 100 listeners", fan_out(100)),
            ("fanout-1000", "fan-out to 1,000 listeners", fan_out(1000)),
        )
    ]
)

# Backlog


def drain(name: str, title: str, load: Load, transactions: int) -> Workload:
    """Time only the delivery of what was sent while the listener sat in a transaction."""
    both = [replace(side, method="drain", count=transactions) for side in sides(load, FAST, CORE)]
    return Workload(name, title, both, [Figure("fastnotify", "core", 1)], max_rounds=3)


def huge(api: Api, size: int, name: str | None = None) -> Side:
    """Send one transaction in each round."""
    return replace(api.side(batches(size), name), method="counted", count=1)


GIGABYTE_BACKLOG = replace(FAST.side(replace(batches(128, 4096), prefix="stuck")), count=2048)
BACKLOG = [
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
FETCHING = replace(EIGHT, fetch_pause_us=1000)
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
        [FAST.side(SUBSCRIPTION, "subscription"), CORE.side(TABLE_QUEUE, "table")],
        [Figure("subscription", "table", 5)],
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

READ_VIEWS = "; ".join(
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
    Workload(
        "per-send",
        "one send beside 1,000 unrelated listeners and 100,000 channels, and beside none",
        [
            replace(side, method="traced", count=500)
            for side in (
                FAST.side(
                    replace(ONE_BY_ONE, idle=1000, chores=1, chore_setup=MANY_CHANNELS.chore_setup),
                    "many",
                ),
                FAST.side(ONE_BY_ONE, "few"),
                CORE.side(ONE_BY_ONE),
                CEILING.side(ONE_BY_ONE),
            )
        ],
        [
            Figure("many", over, at_most=limit, metric=f"{role}_{what}")
            for role in ("sender", "listener")
            for what in ("syscalls", "lwlocks")
            for over, limit in (("few", 1.1), ("core", None))
        ]
        + [Figure("many", "ceiling", metric=f"sender_{what}") for what in ("syscalls", "lwlocks")],
        max_rounds=1,
    ),
]

# Standbys

REPLICATED = replace(FAST, name="replicated", server="replicating")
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
        max_rounds=3,
    ),
]

SUITES = {
    "table": TABLE,
    "engine": [PINGPONG_IDLE, SENDERS_64, INSERT_64],
    "drop-in": DROP_IN,
    "sweeps": SWEEPS,
    "wide": WIDE,
    "redis": BESIDE_REDIS,
    "backlog": BACKLOG,
    "features": FEATURES,
    "scaling": SCALING,
    "standby": STANDBY,
}
WORKLOADS = {workload.name: workload for suite in SUITES.values() for workload in suite}
