"""Backlog that is spread over many channels: the cost of sending and reading it."""

from dataclasses import replace

from ..model import ANY_PAYLOAD, Load, Method, Workload
from ..sides import FLOOD, padded
from .common import costing

IN_TURN = "n"
AT_RANDOM = "(hashint4(n) & 2147483647)"


def spread(channels: int, order: str, batch: int, listeners: int = 1) -> Load:
    """Return a load of 100 bytes a notification, whose listeners each have all the channels."""
    notify = f"{{notify}}('c' || {order} % {channels}, {padded('n', 100)})"
    return replace(
        FLOOD,
        send=f"SELECT count({notify})"
        f" FROM (SELECT generate_series($2::int, $2::int + {batch - 1})) AS numbers (n)",
        listen=f"DO 'BEGIN FOR n IN 0..{channels - 1}"
        " LOOP EXECUTE ''LISTEN c'' || n; END LOOP; END'",
        listeners=listeners,
        audience=listeners,
        batch=batch,
        payload=ANY_PAYLOAD,
    )


def counted(
    name: str, title: str, load: Load, method: Method, statements: int, setup: str = ""
) -> Workload:
    """Compare the processor time of so many statements, and of delivering what they send."""
    workload = costing(name, title, load, 1, setup)
    both = [replace(side, method=method, count=statements) for side in workload.sides]
    return replace(workload, sides=both, time_share=1.0, max_rounds=3)


def singly(channels: int) -> Workload:
    """Send a million in transactions of one, from a loop inside the server."""
    procedure = (
        "CREATE PROCEDURE singly(first int) LANGUAGE plpgsql AS $$ BEGIN"
        " FOR n IN first..first + 999 LOOP"
        f" PERFORM pg_notify('c' || {AT_RANDOM} % {channels}, {padded('n', 100)}); COMMIT;"
        " END LOOP; END $$"
    )
    return counted(
        f"spread-{channels}-singly",
        f"a backlog of a million on {channels:,} channels at random, sent singly",
        replace(spread(channels, AT_RANDOM, 1000), send="CALL singly($2::int)"),
        "drain",
        1000,
        procedure,
    )


def overlap(name: str, audience: int, listeners: int) -> Workload:
    """Give each channel some of the listeners: those whose numbers come first in a random order."""
    channels = 20_000
    load = replace(
        spread(channels, AT_RANDOM, 1000, listeners),
        listen=f"DO 'DECLARE me int = nextval(''listeners''); BEGIN FOR n IN 0..{channels - 1} LOOP"
        f" IF me IN (SELECT i FROM generate_series(1, {listeners}) AS i"
        f" ORDER BY hashint4({listeners} * n + i) LIMIT {audience})"
        " THEN EXECUTE ''LISTEN c'' || n; END IF; END LOOP; END'",
        audience=audience,
    )
    return counted(
        name,
        f"a backlog of 500,000 on {channels:,} channels,"
        f" each with a random {audience} of {listeners} listeners",
        load,
        "drain",
        500,
        "CREATE SEQUENCE listeners",
    )


ORDERS = [("", "in turn", IN_TURN), ("-random", "at random", AT_RANDOM)]
MANY_CHANNELS = [
    *(
        counted(
            f"spread-{channels}{suffix}",
            f"a backlog of a million on {channels:,} channels {words}, sent 1,000 at a time",
            spread(channels, order, 1000),
            "drain",
            1000,
        )
        for channels in (300, 50_000)
        for suffix, words, order in ORDERS
    ),
    *(singly(channels) for channels in (300, 50_000)),
    overlap("spread-overlap", 5, 10),
    overlap("spread-sparse", 5, 50),
    overlap("spread-dense", 10, 20),
    *(
        counted(
            f"spread-fanout{suffix}",
            f"one transaction of 4 MB to 80 idle listeners, on 300 channels {words}",
            spread(300, order, 36_000, listeners=80),
            "counted",
            1,
        )
        for suffix, words, order in ORDERS
    ),
]
