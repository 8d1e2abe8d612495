"""What privileges on channels cost a sender, and what a watch costs a writer."""

from dataclasses import replace

from ..model import ANY_PAYLOAD, Figure, Side, Workload
from ..sides import ACCELERATED, FLOOD
from .common import EIGHT

# Superusers pass every check, so an ordinary role sends, on every channel in turn.
CHANNELS = 5000
AS_TENANT = replace(EIGHT, listeners=10, channels=CHANNELS, settings="-c role=tenant")


def with_rules(name: str, stem: str | None, prefix: bool = False) -> Side:
    """Grant both privileges on each channel that starts with `stem`, if there is one."""
    grants = (
        f"SELECT count(fastnotify_grant(privilege, '{stem}' || n, 'tenant', {prefix}))"
        f" FROM generate_series(0, {CHANNELS - 1}) AS n,"
        " unnest(ARRAY['listen', 'notify']) AS privilege"
    )
    return replace(
        ACCELERATED.side(AS_TENANT, name), setup=f"CREATE ROLE tenant; {grants if stem else ''}"
    )


RULES = Workload(
    "rules",
    "8 senders on 5,000 channels, with 10,000 rules and with none",
    [
        with_rules("none", None),
        with_rules("exact", "c"),
        with_rules("prefixes", "c", prefix=True),
        with_rules("elsewhere", "other"),
    ],
    [Figure(side, "none", 0.95) for side in ("exact", "prefixes", "elsewhere")],
    round_share=2,
)

ROWS = 200_000
ORDERS = f"""
CREATE TABLE orders (id integer PRIMARY KEY, state text NOT NULL);
INSERT INTO orders SELECT n, 'open' FROM generate_series(1, {ROWS}) AS n;
"""
TRIGGER = """
CREATE FUNCTION announce_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('c0', json_build_object(
        'op', TG_OP, 'table', TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME,
        'key', json_build_object('id', NEW.id),
        'row', json_build_object('state', NEW.state))::text);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION announce_order();
"""
UPDATE = replace(
    FLOOD, send="UPDATE orders SET state = $2", batch=ROWS, payload=ANY_PAYLOAD, latency=True
)


def updating(name: str, announcer: str) -> Side:
    """Change every row once a round, in a table that is free of dead rows."""
    return replace(
        ACCELERATED.side(replace(UPDATE, audience=1 if announcer else 0), name),
        method="counted",
        count=1,
        setup=ORDERS + announcer,
        before_round="VACUUM FULL orders",
    )


WATCH = Workload(
    "watch",
    "an UPDATE of 200,000 rows",
    [
        updating("plain", ""),
        updating("trigger", TRIGGER),
        updating("watch", "SELECT fastnotify_watch('orders', 'c0', ARRAY['state'])"),
    ],
    [
        Figure("watch", "trigger", at_most=0.25, metric="statement_ms", less="plain"),
        *(Figure(side, metric="statement_ms") for side in ("plain", "trigger", "watch")),
    ],
    max_rounds=7,
)

TENANTS = [RULES, WATCH]
