"""The ways to send and listen, and the statements that workloads share."""

from dataclasses import dataclass, replace

from .model import Load, ServerKind, Side

ID_DIGITS = 10
"""The bytes of a payload that its number takes."""

SHARED_CHANNEL = "everyone"
"""With a 0 appended, the channel that stuck listeners share."""

SCHEMA = """
CREATE FUNCTION nothing(text, text) RETURNS boolean VOLATILE LANGUAGE internal AS 'byteaeq';
CREATE TABLE events (id bigserial PRIMARY KEY, channel text, payload text);
CREATE TABLE watched (LIKE events INCLUDING ALL);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_notify(NEW.channel, NEW.payload); RETURN NULL; END';
CREATE TRIGGER announce AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION announce();
"""
EMPTY_TABLES = "TRUNCATE events, watched"

SELECT = "SELECT {notify}($1, $2)"
INSERT = "INSERT INTO events (channel, payload) VALUES ($1, $2)"
INSERT_AND_NOTIFY = INSERT + " RETURNING {notify}(channel, payload)"
TRIGGER = "INSERT INTO watched (channel, payload) VALUES ($1, $2)"
SIMPLE_SELECT = "SELECT {notify}('$1', '$2')"
SIMPLE_NOTIFY = "NOTIFY $1, '$2'"


@dataclass(frozen=True)
class Api:
    """Fills in {notify}, {listen} and {unlisten} in a load's statements."""

    name: str
    server: ServerKind
    notify: str = "pg_notify"
    listen: str = "LISTEN $1"
    unlisten: str = "UNLISTEN $1"
    settings: str = ""

    def side(self, load: Load, name: str | None = None) -> Side:
        """Return the side that runs `load` this way."""

        def fill(statement: str) -> str:
            return statement.format(notify=self.notify, listen=self.listen, unlisten=self.unlisten)

        filled = replace(
            load,
            send=fill(load.send),
            listen=fill(load.listen),
            chore=fill(load.chore),
            chore_undo=fill(load.chore_undo),
            settings=f"{load.settings} {self.settings}".strip(),
            audience=0 if self is CEILING else load.audience,
            protocol="redis" if self is REDIS else load.protocol,
        )
        return Side(name or self.name, self.server, filled)


ACCELERATE_ON = "-c fastnotify.accelerate=on"
FAST = Api(
    "fastnotify",
    "loaded",
    notify="fastnotify_notify",
    listen="SELECT fastnotify_listen('$1')",
    unlisten="SELECT fastnotify_unlisten('$1')",
    settings=ACCELERATE_ON,
)
ACCELERATED = Api("accelerated", "loaded", settings=ACCELERATE_ON)
LOADED = Api("loaded", "loaded", settings="-c fastnotify.accelerate=off")
CORE = Api("core", "stock")
CEILING = Api("ceiling", "stock", notify="nothing")
REDIS = Api("redis", "redis")

FLOOD = Load(send=SELECT, listen="{listen}")
PINGPONG = replace(FLOOD, mode="pingpong", senders=2, listeners=2, channels=2)


def sides(load: Load, *apis: Api) -> list[Side]:
    """Return one side for each API, all with the same load."""
    return [api.side(load) for api in apis]


def padded(number: str, payload: int) -> str:
    """Return SQL for a payload of that many bytes which starts with `number`."""
    if payload == ID_DIGITS:
        return f"{number}::text"
    return f"{number}::text || repeat('x', {payload - ID_DIGITS})"


def batches(size: int, payload: int = ID_DIGITS) -> Load:
    """Return the load of one sender whose transactions each send `size` notifications."""
    send = (
        f"SELECT count({{notify}}($1, {padded('n', payload)}))"
        f" FROM (SELECT generate_series($2::int, $2::int + {size - 1})) AS numbers (n)"
    )
    return replace(FLOOD, send=send, batch=size, payload=payload, pad_in_sql=True)


def fan_out(listeners: int) -> Load:
    """Return the load that sends to all listeners, and again once all have it."""
    return replace(FLOOD, mode="lockstep", listeners=listeners, audience=listeners)
