"""What the history of a durable subscription costs its senders and its readers."""

from dataclasses import replace

from ..model import Figure, Load, Side, Workload
from ..sides import padded
from .durable import BATCHES, PAYLOAD, durable, in_turn, keyed, pgmq

RETAINED = 5_000_000
CHANNELS = 100_000
READS = 1000
PER_TRANSACTION = 1000


def retaining(side: Side, subscription: str) -> Side:
    """Let a side's subscription keep all that it is sent."""
    configure = f"SELECT fastnotify_configure('{subscription}', retain => '1 day')"
    return replace(side, setup=f"{side.setup}; {configure}")


SUBSCRIBE = (
    "SELECT fastnotify_subscribe('web', prefixes => '{user.,quiet.}', durable => true),"
    " fastnotify_configure('web', retain => '1 day', history_only => true);"
    " CREATE TABLE start AS SELECT fastnotify_position('web') AS id"
)

# The channels come in a scattered order, and each transaction also sends on one of the quiet ones.
FILL = f"""DO $$ BEGIN
    WHILE (SELECT retained FROM pg_stat_fastnotify_subscriptions) < {RETAINED} LOOP
        FOR t IN 0 .. {RETAINED // PER_TRANSACTION - 1} LOOP
            PERFORM fastnotify_notify(
                'user.' || (t * {PER_TRANSACTION} + n) * 7919::bigint % {CHANNELS},
                {padded("n", PAYLOAD)})
            FROM generate_series(1, {PER_TRANSACTION}) AS n;
            PERFORM fastnotify_notify('quiet.' || t % {READS});
            COMMIT;
        END LOOP;
    END LOOP;
END $$"""


def reading(name: str, prefix: str, rows: int, setup: str = "") -> Side:
    """Read each of many channels from the oldest id, and get so many rows for each."""
    return Side(
        name,
        "queues",
        Load(send="SELECT 0", listeners=0, audience=0),
        "in_server",
        setup=setup,
        before_round=FILL,
        query=f"SELECT count(*) FROM start, generate_series(0, {READS - 1}) AS n,"
        f" fastnotify_read('web', start.id, ARRAY['{prefix}' || n])",
        answer=str(READS * rows),
    )


HISTORY = [
    Workload(
        "history-batch",
        "8 clients send 100 a transaction to a subscription that retains them",
        in_turn(
            retaining(durable(BATCHES, "retained"), "bench"),
            retaining(keyed("spread", ordered=False), "spread"),
            keyed("unretained", ordered=False),
            pgmq(BATCHES),
            count=1000,
        ),
        [Figure("retained", "pgmq", 2), Figure("spread", "pgmq", 2), Figure("unretained", "pgmq")],
        max_rounds=7,
        one_server=True,
    ),
    Workload(
        "history-read",
        "1,000 reads of one channel each, among 5 million retained on 100,000 channels",
        [
            reading("quiet", "quiet.", RETAINED // PER_TRANSACTION // READS, SUBSCRIBE),
            reading("usual", "user.", RETAINED // CHANNELS),
        ],
        [Figure(side, at_most=2, metric="seconds") for side in ("quiet", "usual")],
        max_rounds=3,
        one_server=True,
    ),
]
