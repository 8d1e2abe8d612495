"""Shows a notification reaching an idle psycopg connection.  Run by scripts/demo."""

import select
import sys
import time

import psycopg

TIMEOUT_SECONDS = 30


def wait_until_idle(observer: psycopg.Connection[tuple[object, ...]], pid: int) -> None:
    query = "SELECT state, wait_event FROM pg_stat_activity WHERE pid = %s"
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while observer.execute(query, [pid]).fetchone() != ("idle", "ClientRead"):
        if time.monotonic() > deadline:
            sys.exit("the listener did not become idle")
        time.sleep(0.01)


def main() -> None:
    with psycopg.connect(autocommit=True) as sender, psycopg.connect(autocommit=True) as listener:
        sender.execute("CREATE EXTENSION fastnotify")

        listen = "SELECT fastnotify_listen('orders')"
        print(f"listener> {listen}")
        listener.execute(listen)
        wait_until_idle(sender, listener.info.backend_pid)
        print("listener: idle, and sends nothing more")

        notify = "SELECT fastnotify_notify('orders', 'order 42 has shipped')"
        print(f"sender>   {notify}")
        sender.execute(notify)

        if not select.select([listener], [], [], TIMEOUT_SECONDS)[0]:
            sys.exit("no notification arrived")
        received = next(listener.notifies())
        print(f'listener: got "{received.payload}" on "{received.channel}" from PID {received.pid}')


if __name__ == "__main__":
    main()
