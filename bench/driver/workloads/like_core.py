"""Workloads that core can run too."""

from dataclasses import replace

from ..model import Figure, Load, Protocol, Workload
from ..sides import (
    ACCELERATED,
    CEILING,
    CORE,
    FAST,
    FLOOD,
    LOADED,
    PINGPONG,
    REDIS,
    SIMPLE_NOTIFY,
    TRIGGER,
    batches,
    fan_out,
    sides,
)
from .common import CHURN, EIGHT, INSERTS, PACED, SIMPLE, bounded, brief, pgbench, versus

CPU = "cpu_per_delivery_us"
PROTOCOLS: tuple[Protocol, ...] = ("simple", "prepared")

# The main table

PINGPONG_IDLE = Workload(
    "pingpong-idle-1000",
    "ping-pong beside 1,000 idle listeners",
    [*sides(replace(PINGPONG, idle=1000), FAST, CORE), FAST.side(PINGPONG, "alone")],
    [Figure("fastnotify", "core", 1.1, before_19=100), Figure("fastnotify", "alone", 0.9)],
)
SENDERS_64 = Workload(
    "senders-64",
    "64 senders",
    sides(replace(FLOOD, senders=64), FAST, CORE, CEILING),
    [Figure("fastnotify", "core", 3.2, before_19=2.5), Figure("fastnotify", "ceiling", 0.85)],
)
INSERT_64 = Workload(
    "insert",
    "64 clients, an INSERT and a notification",
    sides(INSERTS, FAST, CORE, CEILING),
    [
        Figure("fastnotify", "core", 5.2, before_19=1),
        Figure("fastnotify", "ceiling", 0.9, before_19=0.8),
    ],
)
PINGPONG_ALONE = versus("pingpong", "ping-pong of two connections", PINGPONG, 1.14)
PACED_LATENCY = Workload(
    "paced",
    "5,000 a second over 1,000 channels and listeners",
    sides(PACED, FAST, CORE),
    [
        Figure("fastnotify", "core", at_most=0.86, metric="latency_p50_us"),
        Figure("fastnotify", "core", at_most=1, metric="latency_p99_us"),
    ],
    time_share=2,
    max_rounds=15,
)


def fanning(name: str, title: str, load: Load, floor: float | None) -> Workload:
    """Compare a fan-out's rate and processor time; on a Unix socket, with Redis too."""
    others = [CORE, REDIS] if load.transport == "unix" else [CORE]
    figures = [Figure("fastnotify", "core", floor), Figure("fastnotify", "core", metric=CPU)]
    if REDIS in others:
        figures += [Figure("fastnotify", "redis"), Figure("fastnotify", "redis", None, 1, CPU)]
    return Workload(name, title, sides(load, FAST, *others), figures)


HUNDRED = fan_out(100)
EAGER = replace(HUNDRED, mode="eager")
FAN_OUTS = [
    fanning("fanout-100", "fan-out to 100 listeners", HUNDRED, 4),
    fanning("fanout-1000", "fan-out to 1,000 listeners", fan_out(1000), 8),
    fanning("fanout-100-tcp", "fan-out to 100 over TCP", replace(HUNDRED, transport="tcp"), 2.3),
    fanning("fanout-100-tls", "fan-out to 100 over TLS", replace(HUNDRED, transport="tls"), 1.28),
    fanning(
        "fanout-100-pooled",
        "fan-out to 100 over TLS that PgBouncer ends",
        replace(HUNDRED, transport="pooled"),
        2,
    ),
    fanning("fanout-eager", "fan-out to 100, sender does not wait", EAGER, None),
    fanning(
        "fanout-eager-tls",
        "fan-out to 100 over TLS, sender does not wait",
        replace(EAGER, transport="tls"),
        None,
    ),
]
SENDERS = [
    bounded("senders-1", "1 sender, one listener", FLOOD, 1.3),
    bounded("senders-8", "8 senders", EIGHT, 2.4),
    SENDERS_64,
    bounded("senders-128", "128 senders", replace(FLOOD, senders=128), 3.3, 0.85),
    versus(
        "senders-64-tls", "64 senders over TLS", replace(FLOOD, senders=64, transport="tls"), 2.1
    ),
    bounded(
        "channels-500",
        "500 channels, each with a sender and a listener",
        replace(FLOOD, senders=500, listeners=500, channels=500),
        5,
    ),
]
TABLE = [
    INSERT_64,
    bounded(
        "insert-slow-flush",
        "64 clients, an INSERT and a notification, 1 ms flush",
        replace(INSERTS, settings="-c commit_delay=1000 -c commit_siblings=0"),
        52,
        0.9,
    ),
    *SENDERS,
    *FAN_OUTS,
    PINGPONG_ALONE,
    versus(
        "pingpong-separate",
        "ping-pong, listening and sending on separate connections",
        replace(PINGPONG, mode="lockstep"),
        1.16,
    ),
    PINGPONG_IDLE,
    PACED_LATENCY,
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
            versus(
                "not-accelerated-pingpong",
                "core's path with the library loaded, ping-pong",
                PINGPONG,
                0.9,
                LOADED,
            ),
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
            round_share=4,
        )
        for script in ("select-only", "tpcb-like")
        for protocol in PROTOCOLS
    ),
]

# Sweeps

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
            time_share=2,
            max_rounds=9,
        )
        for n in (1, 4, 16, 64, 128)
    ),
    PACED_LATENCY,
]

# Inputs that the table does not have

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
        *(
            Workload(
                f"listen-{protocol}",
                f"listen and unlisten with no other load, {protocol}",
                sides(
                    replace(CHURN, senders=0, chores=1, protocol=protocol), FAST, ACCELERATED, CORE
                ),
                [
                    Figure("fastnotify", "core", 1, metric="chore_rate"),
                    Figure("accelerated", "core", 0.9, metric="chore_rate"),
                ],
            )
            for protocol in PROTOCOLS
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
            sides(replace(FLOOD, mode="connect", senders=0, listeners=0), FAST, ACCELERATED, CORE),
            [
                Figure(side, "core", 0.9, metric="chore_rate")
                for side in ("fastnotify", "accelerated")
            ],
        ),
    ]
)
