"""A durable subscription against pgmq, on one server, with payloads of 100 bytes."""

from dataclasses import replace

from ..model import Figure, Load, Side, Workload
from ..sides import ACCELERATE_ON, INSERT, batches, padded

PAYLOAD = 100
BATCH = 100

SINGLES = Load(
    settings=ACCELERATE_ON,
    listen="SELECT 0",
    senders=64,
    listeners=4,
    payload=PAYLOAD,
    ordered=False,
    fetch_size=BATCH,
    fetch_pause_us=1000,
)
BATCHES = replace(SINGLES, senders=8, batch=BATCH, pad_in_sql=True)


def durable(load: Load, name: str = "durable") -> Side:
    """Send with pg_notify(), and read with fastnotify_take()."""
    batch = batches(BATCH, PAYLOAD).send.format(notify="pg_notify")
    return Side(
        name,
        "queues",
        replace(
            load,
            send=batch if load.batch > 1 else "SELECT pg_notify($1, $2)",
            fetch=f"SELECT id, channel, payload FROM fastnotify_take('bench', {BATCH})",
        ),
        setup="SELECT fastnotify_subscribe('bench', ARRAY['c0'], durable => true)",
        tables="fastnotify_durable%",
    )


def pgmq(load: Load) -> Side:
    """Send with send() or send_batch(), and read with pop().  Each round has a fresh table."""
    batch = (
        "SELECT count(*) FROM pgmq.send_batch('bench',"
        f" ARRAY(SELECT to_jsonb({padded('n', PAYLOAD)})"
        f" FROM generate_series($2::int, $2::int + {BATCH - 1}) AS n))"
    )
    return Side(
        "pgmq",
        "queues",
        replace(
            load,
            send=batch if load.batch > 1 else "SELECT pgmq.send('bench', to_jsonb($2))",
            fetch=f"SELECT msg_id, 'c0', message #>> '{{}}' FROM pgmq.pop('bench', {BATCH})",
        ),
        setup="SELECT pgmq.create('bench')",
        tables="q_bench",
        before_round="TRUNCATE pgmq.q_bench",
        before_taking="ANALYZE pgmq.q_bench",
    )


def in_turn(*sides: Side, count: int = 0) -> list[Side]:
    """Let each round first send, and then take it all."""
    return [replace(side, method="fill_and_take", count=count) for side in sides]


CHANNELS = 10_000
ANY_CHANNEL = f"'key.' || floor(random() * {CHANNELS})"
NUMBERS = f"generate_series($2::int, $2::int + {BATCH - 1}) AS n"


def keyed(name: str, *, ordered: bool) -> Side:
    """Send each message on a random channel.  The generator is told that it came on its own."""
    return Side(
        name,
        "queues",
        replace(
            BATCHES,
            send=f"SELECT count(pg_notify('{name}.' || {ANY_CHANNEL}, {padded('n', PAYLOAD)}))"
            f" FROM {NUMBERS}",
            fetch=f"SELECT id, 'c0', payload FROM fastnotify_take('{name}', {BATCH})",
        ),
        setup=f"SELECT fastnotify_subscribe('{name}', prefixes => '{{{name}.}}', durable => true),"
        f" fastnotify_configure('{name}', ordered => {ordered})",
    )


# Without the second index, which is not pgmq's own, a read scans the table once for each group.
PGMQ_GROUPED = replace(
    pgmq(BATCHES),
    load=replace(
        BATCHES,
        send="SELECT count(*) FROM pgmq.send_batch('bench',"
        f" ARRAY(SELECT to_jsonb({padded('n', PAYLOAD)}) FROM {NUMBERS}),"
        f" ARRAY(SELECT jsonb_build_object('x-pgmq-group', {ANY_CHANNEL}) FROM {NUMBERS}))",
        fetch=f"WITH m AS MATERIALIZED (SELECT * FROM pgmq.read_grouped('bench', 60, {BATCH}))"
        " SELECT msg_id, 'c0', message #>> '{}' FROM m"
        " WHERE msg_id IN (SELECT pgmq.delete('bench', ARRAY(SELECT msg_id FROM m)))",
    ),
    setup="SELECT pgmq.create('bench'); SELECT pgmq.create_fifo_index('bench');"
    " CREATE INDEX ON pgmq.q_bench"
    " (coalesce(headers ->> 'x-pgmq-group', '_default_fifo_group'), msg_id)",
)

TOGETHER = replace(BATCHES, window=100_000)
WAITING = replace(
    SINGLES,
    mode="paced",
    rate=200,
    senders=1,
    listeners=1,
    latency=True,
    wait="SELECT fastnotify_wait('bench', NULL, '100ms')",
)
PLAIN_INSERT = Side("insert", "queues", replace(SINGLES, send=INSERT, listeners=0, audience=0))

DURABLE = [
    Workload(
        "durable-send",
        "64 clients, one send a transaction",
        [*in_turn(durable(SINGLES), pgmq(SINGLES)), PLAIN_INSERT],
        [Figure("durable", "pgmq", 1.3), Figure("durable", "insert", 0.85)],
        one_server=True,
    ),
    Workload(
        "durable-batch",
        "8 clients send 100 a transaction, and then 4 takers take 100 at a time",
        in_turn(durable(BATCHES), pgmq(BATCHES), count=1000),
        [Figure("durable", "pgmq", 2.5), Figure("durable", "pgmq", 3, metric="take_rate")],
        max_rounds=7,
        one_server=True,
    ),
    Workload(
        "durable-ordered",
        "4 takers take 100 at a time from 10,000 channels, with and without order",
        in_turn(keyed("ordered", ordered=True), keyed("unordered", ordered=False), count=1000),
        [Figure("ordered", "unordered", 0.6, metric="take_rate")],
        one_server=True,
    ),
    Workload(
        "durable-grouped",
        "the same in order, against pgmq's read_grouped() and delete(), with a backlog of 10,000",
        in_turn(keyed("ordered", ordered=True), PGMQ_GROUPED, count=100),
        [Figure("ordered", "pgmq", 3, metric="take_rate")],
        max_rounds=3,
        one_server=True,
    ),
    Workload(
        "durable-together",
        "those senders and takers together, for 300 times --seconds",
        [
            replace(side, method="watching_size")
            for side in (
                durable(TOGETHER),
                replace(durable(TOGETHER, "held"), old_snapshot=True),
                pgmq(TOGETHER),
            )
        ],
        [
            Figure("durable", "pgmq", 2),
            Figure("held", "durable", 0.9),
            *(Figure(side, metric="peak_mb") for side in ("durable", "held", "pgmq")),
        ],
        time_share=300,
        max_rounds=1,
        one_server=True,
    ),
    Workload(
        "durable-latency",
        "from a send to a waiting taker's row, 200 a second",
        [durable(WAITING)],
        [
            Figure("durable", at_most=1000, metric="latency_p50_us"),
            Figure("durable", metric="after_commit_p50_us"),
            Figure("durable", metric="latency_p99_us"),
        ],
        time_share=5,
        max_rounds=3,
    ),
]
