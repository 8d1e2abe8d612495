"""Scratch servers, started on demand and stopped together."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .model import BenchError, ServerKind, Side
from .sides import SCHEMA

# Durability is left at its defaults.  Vacuums and checkpoints are kept out of
# the way, since those of one side would run during another's turn.
CONFIGURATION = """
listen_addresses = '127.0.0.1'
max_connections = 1100
autovacuum = off
checkpoint_timeout = 1h
max_wal_size = 8GB
ssl = on
"""
PRELOAD = "shared_preload_libraries = 'fastnotify'\n"
KIND_CONFIGURATION = {
    "stock": "",
    "loaded": PRELOAD,
    "with_standby": PRELOAD,
    "replicating": PRELOAD + "fastnotify.replicate_channels = 'c*'\n",
    "queues": PRELOAD + "autovacuum = on\n",  # pgmq depends on it
}
POOLER_CONFIGURATION = """
[databases]
postgres = host={server.socket.parent} port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir = {server.socket.parent}
auth_type = trust
auth_file = {users}
pool_mode = session
max_client_conn = 1000
default_pool_size = 1000
ignore_startup_parameters = options
client_tls_sslmode = require
client_tls_key_file = {server.directory}/server.key
client_tls_cert_file = {server.directory}/server.crt
"""
TOOLS = Path(os.environ.get("FASTNOTIFY_TOOLS", "/opt/fastnotify-tools"))
PGMQ = TOOLS / "pgmq" / "pgmq" / "sql" / "pgmq.sql"
TRACER = Path(__file__).resolve().parent.parent / "trace" / "writes.c"
COMPILE = ("cc", "-O2", "-g", "-Wall", "-Wextra")
START_SECONDS = 60

Command = list[str | Path]


def clean_environment() -> dict[str, str]:
    """Return the environment without what could steer a client to another server."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return {**kept, "PGUSER": "postgres", "PGDATABASE": "postgres", "LC_ALL": "C"}


def output_of(command: Command, settings: str = "") -> str:
    """Run a command, with `settings` as PGOPTIONS, and return what it printed."""
    environment = {**clean_environment(), "PGOPTIONS": settings}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        raise BenchError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def wait_until(condition: Callable[[], bool], what: str) -> None:
    """Poll for a condition."""
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"timed out waiting for {what}")
        time.sleep(0.05)


def free_port() -> int:
    """Return a loopback port that nothing uses now."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Server:
    """A running server."""

    bindir: Path
    socket: Path
    port: int
    pid: int
    log: Path
    standby: "Server | None" = None
    pooler: "Server | None" = None
    has_pgbench_tables: bool = False

    @property
    def directory(self) -> Path:
        """Return the data directory."""
        return self.log.with_suffix("")

    @property
    def trace(self) -> Path:
        """Return the file to which the processes of a traced server report their writes."""
        return self.log.with_suffix(".trace")

    def client(self, program: str, *arguments: str | Path) -> Command:
        """Return the command that runs a client program against this server."""
        return [self.bindir / program, "-h", self.socket.parent, "-p", str(self.port), *arguments]

    def sql(self, statement: str) -> str:
        """Run a statement and return its unaligned result."""
        return output_of(self.client("psql", "-XAtq", "-c", statement))

    def accepts_connections(self) -> bool:
        """Tell whether it has finished starting."""
        return (
            subprocess.run(
                self.client("pg_isready", "-q"), env=clean_environment(), check=False
            ).returncode
            == 0
        )

    def wait_for_standby(self) -> None:
        """Wait until the standby, if there is one, has replayed all that is committed."""
        if (standby := self.standby) is not None:
            flushed = self.sql("SELECT pg_current_wal_flush_lsn()")
            query = f"SELECT pg_last_wal_replay_lsn() >= '{flushed}'"
            wait_until(lambda: standby.sql(query) == "t", "the standby")

    def wait_for_clients_to_leave(self) -> None:
        """Wait until the backends of closed connections have ended."""
        query = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
        wait_until(lambda: self.sql(query) == "1", "backends to end")

    def children(self) -> list[int]:
        """Return the pids of the server's other processes."""
        command = ["pgrep", "--parent", str(self.pid)]
        return list(
            map(int, subprocess.run(command, capture_output=True, check=False).stdout.split())
        )


class Servers(ExitStack):
    """All servers of one benchmark run, under one scratch directory."""

    def __init__(self, bindir: Path, other_bindir: Path, scratch: Path) -> None:
        """Create the data directory that every server copies."""
        super().__init__()
        self.bindir = bindir
        self.other_bindir = other_bindir
        self.scratch = scratch
        self.started: dict[str, Server] = {}
        # PostgreSQL refuses to run as root.
        self.owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self.owner:
            os.chown(scratch, self.owner.pw_uid, self.owner.pw_gid)
        self.template = scratch / "template"
        self._run(
            [bindir / "initdb", "-NA", "trust", "-U", "postgres", "-E", "UTF8", self.template]
        )
        self._run(
            [
                *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
                *("-keyout", self.template / "server.key", "-out", self.template / "server.crt"),
            ]
        )

    def get(self, side: Side, number: int) -> Server:
        """Return a side's server with that number, starting it if need be."""
        traced = side.method == "writes"
        name = f"{side.server}{number}{'-traced' * traced}{'-other' * side.other_checkout}"
        if name not in self.started:
            directory = self.scratch / name
            bindir = self.other_bindir if side.other_checkout else self.bindir
            self.started[name] = (
                self._start_redis(directory)
                if side.server == "redis"
                else self._start_primary(bindir, side.server, directory, traced)
            )
        server = self.started[name]
        if side.load.transport == "pooled" and server.pooler is None:
            server.pooler = self._start_pooler(server)
        return server

    def stop_all(self) -> None:
        """Stop and remove every server, so that later workloads start afresh."""
        self.close()
        self.started.clear()

    def _spawn(self, command: Command, log: Path) -> subprocess.Popen[bytes]:
        with log.open("wb") as output:
            return subprocess.Popen(
                command,
                cwd=self.scratch,
                env=clean_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=self.owner.pw_uid if self.owner else None,
                group=self.owner.pw_gid if self.owner else None,
                extra_groups=[] if self.owner else None,
            )

    def _run(self, command: Command) -> None:
        log = self.scratch / "command.log"
        if self._spawn(command, log).wait() != 0:
            raise BenchError(f"{Path(command[0]).name} failed: {log.read_text()}")

    def _serve(self, command: Command, log: Path, stop: signal.Signals) -> subprocess.Popen[bytes]:
        process = self._spawn(command, log)
        self.callback(process.wait)
        self.callback(process.send_signal, stop)
        return process

    def _start_redis(self, directory: Path) -> Server:
        path, log = directory.with_suffix(".socket"), directory.with_suffix(".log")
        path.unlink(missing_ok=True)
        command: Command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        process = self._serve(command, log, signal.SIGTERM)
        wait_until(path.exists, "Redis")
        return Server(self.bindir, path, 0, process.pid, log)

    def _start_pooler(self, server: Server) -> Server:
        port, log = free_port(), server.log.with_suffix(".pooler")
        users, configuration = log.with_suffix(".users"), log.with_suffix(".ini")
        users.write_text('"postgres" ""\n')
        configuration.write_text(POOLER_CONFIGURATION.format(server=server, port=port, users=users))
        process = self._serve(["/usr/sbin/pgbouncer", configuration], log, signal.SIGQUIT)
        pooler = Server(self.bindir, self.scratch / f".s.PGSQL.{port}", port, process.pid, log)
        wait_until(pooler.socket.exists, "PgBouncer")
        return pooler

    def _tracing(self, trace: Path) -> Command:
        library = self.scratch / "writes.so"
        if not library.exists():
            output_of([*COMPILE, "-shared", "-fPIC", "-Wl,-z,now", TRACER, "-o", library])
        return ["env", f"LD_PRELOAD={library}", f"BENCH_TRACE={trace}"]

    def _start_postgres(self, bindir: Path, directory: Path, traced: bool = False) -> Server:
        port, log = free_port(), directory.with_suffix(".log")
        command: Command = [
            *(self._tracing(directory.with_suffix(".trace")) if traced else []),
            bindir / "postgres",
            "-D",
            directory,
            "-k",
            self.scratch,
            f"-p{port}",
        ]
        process = self._serve(command, log, signal.SIGQUIT)
        server = Server(self.bindir, self.scratch / f".s.PGSQL.{port}", port, process.pid, log)
        wait_until(lambda: process.poll() is not None or server.accepts_connections(), "a server")
        if process.poll() is not None:
            raise BenchError(f"a server did not start: {log.read_text()}")
        return server

    def _start_primary(
        self, bindir: Path, kind: ServerKind, directory: Path, traced: bool
    ) -> Server:
        self.callback(shutil.rmtree, directory, ignore_errors=True)
        self._run(["cp", "-a", self.template, directory])
        with (directory / "postgresql.conf").open("a") as configuration:
            configuration.write(CONFIGURATION + KIND_CONFIGURATION[kind])
        server = self._start_postgres(bindir, directory, traced)
        server.sql(SCHEMA if kind == "stock" else SCHEMA + "CREATE EXTENSION fastnotify")
        if kind == "queues":
            output_of(server.client("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", PGMQ))
        if kind in ("with_standby", "replicating"):
            copy = directory.with_name(f"{directory.name}-standby")
            self.callback(shutil.rmtree, copy, ignore_errors=True)
            self._run(server.client("pg_basebackup", "-RN", "-c", "fast", "-D", copy))
            server.standby = self._start_postgres(bindir, copy)
        # Otherwise the kernel writes the copy out in the middle of a round.
        output_of(["sync", "-f", directory])
        return server
