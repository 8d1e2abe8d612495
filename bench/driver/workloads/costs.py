"""The fixed costs: the server's processor time, divided by that of a stock server."""

import uuid
from dataclasses import replace

from ..model import ANY_PAYLOAD, Figure, Workload
from ..sides import ACCELERATED, FLOOD
from .common import CHURN, costing

TURNS = 2000
"""Of a loop inside the server, so that a statement's round trip does not count."""

UNHEARD = replace(FLOOD, listeners=0, audience=0, payload=ANY_PAYLOAD)

# The generator expects a channel's name to start with a "c", as these do.
UUIDS = [f"c{str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))[1:]}" for n in range(120)]
TO_UUIDS = replace(
    UNHEARD, send=f"SELECT count({{notify}}(c, $2)) FROM unnest(ARRAY{UUIDS}::text[]) c"
)
LISTEN_TO_UUIDS = ";".join(f'LISTEN "{name}"' for name in UUIDS)


def looping(name: str, title: str, body: str, limit: float, heard: bool = False) -> Workload:
    """Run PL/pgSQL statements over and over.  If they are heard, each turn sends one."""
    load = replace(UNHEARD, send="CALL turns()", batch=TURNS, listeners=heard, audience=heard)
    procedure = (
        "CREATE PROCEDURE turns() LANGUAGE plpgsql"
        f" AS $$ BEGIN FOR i IN 1..{TURNS} LOOP {body}; END LOOP; END $$"
    )
    return costing(name, title, load, limit, procedure)


SELECTS = replace(
    UNHEARD, protocol="simple", send="SELECT payload FROM events WHERE id = $2 % 1000 + 1"
)
NOTIFY = "NOTIFY c0, 'a payload'"
PG_NOTIFY = "PERFORM pg_notify('c0', 'a payload')"

COSTS = [
    Workload(
        "unused-profile",
        "SELECTs of one row, in a session that never notifies",
        [
            replace(
                ACCELERATED.side(SELECTS),
                method="profiled",
                setup="INSERT INTO events (payload) SELECT n FROM generate_series(1, 1000) AS n",
            )
        ],
        [Figure("accelerated", at_most=0.5, metric="library_percent")],
        time_share=5,
        max_rounds=3,
    ),
    looping("empty-commit", "an empty transaction, inside the server", "COMMIT", 1.08),
    looping("notify-commit", "`NOTIFY` and commit, inside the server", f"{NOTIFY}; COMMIT", 0.5),
    looping("notify-commit-heard", "the same with a listener", f"{NOTIFY}; COMMIT", 0.5, True),
    looping(
        "pg-notify-commit",
        "`pg_notify()` and commit, inside the server",
        f"{PG_NOTIFY}; COMMIT",
        0.6,
    ),
    looping("notify-repeated", "a `NOTIFY` that is repeated in one transaction", NOTIFY, 1),
    costing(
        "listen-fresh",
        "`LISTEN` and `UNLISTEN` of a fresh channel for each request",
        replace(CHURN, senders=0, chores=1, protocol="simple", fresh_channels=True),
        1.05,
    ),
    costing("uuid-channels", "one commit on 120 channels with UUIDs for names", TO_UUIDS, 1),
    costing(
        "uuid-channels-heard",
        "the same with a listener on all of them",
        replace(TO_UUIDS, listen=LISTEN_TO_UUIDS, listeners=1, audience=1, batch=len(UUIDS)),
        1,
    ),
]
