"""Shows an unchanged LISTEN and NOTIFY taking the fast path.  Run by scripts/demo."""

import select
import sys
import time

import psycopg

TIMEOUT_SECONDS = 30

Connection = psycopg.Connection[tuple[object, ...]]


def wait_for_row(connection: Connection, query: str, expected: tuple[object, ...]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (row := connection.execute(query).fetchone()) != expected:
        if time.monotonic() > deadline:
            sys.exit(f"{query} gave {row}, not {expected}")
        time.sleep(0.01)


def show(name: str, connection: Connection, statement: str) -> None:
    print(f"{name + '>':9} {statement}")
    connection.execute(statement)


def main() -> None:
    with psycopg.connect(autocommit=True) as sender, psycopg.connect(autocommit=True) as listener:
        show("sender", sender, "CREATE EXTENSION fastnotify")
        show("listener", listener, "LISTEN orders")
        activity = f"pg_stat_activity WHERE pid = {listener.info.backend_pid}"
        wait_for_row(sender, f"SELECT state, wait_event FROM {activity}", ("idle", "ClientRead"))
        print("listener: idle, and sends nothing more")

        show("sender", sender, "NOTIFY orders, 'order 42 has shipped'")
        if not select.select([listener], [], [], TIMEOUT_SECONDS)[0]:
            sys.exit("no notification arrived")
        received = next(listener.notifies())
        print(f'listener: got "{received.payload}" on "{received.channel}" from PID {received.pid}')

        # A delivery is counted just after the write, so the client can be ahead of the view.
        counts = "SELECT sent, delivered, sent_through_core FROM pg_stat_fastnotify"
        print(f"sender>   {counts}")
        wait_for_row(sender, counts, (1, 1, 0))
        print("sender:   1 sent, 1 delivered by the fast path, 0 through core's queue")


if __name__ == "__main__":
    main()
